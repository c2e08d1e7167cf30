"""Finding a pretrained model, on the Hugging Face hub or in a folder, and reading its files."""

import json
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors
from huggingface_hub.errors import EntryNotFoundError as NoSuchFile
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.models.bert import Architecture

# GluonNLP's own weights. The hub has only their architecture and tokenizer.
NOT_ON_THE_HUB = "openwebtext_book_corpus_wiki_en_uncased"
_GLUONNLP_MODELS = {
    ("bert_12_768_12", "book_corpus_wiki_en_uncased"): "google-bert/bert-base-uncased",
    ("bert_12_768_12", "book_corpus_wiki_en_cased"): "google-bert/bert-base-cased",
    ("bert_12_768_12", "wiki_multilingual_uncased"): "google-bert/bert-base-multilingual-uncased",
    ("bert_12_768_12", "wiki_multilingual_cased"): "google-bert/bert-base-multilingual-cased",
    ("bert_12_768_12", "wiki_cn_cased"): "google-bert/bert-base-chinese",
    ("bert_12_768_12", NOT_ON_THE_HUB): "google-bert/bert-base-uncased",
    ("bert_24_1024_16", "book_corpus_wiki_en_uncased"): "google-bert/bert-large-uncased",
    ("bert_24_1024_16", "book_corpus_wiki_en_cased"): "google-bert/bert-large-cased",
    ("roberta_12_768_12", "openwebtext_ccnews_stories_books_cased"): "FacebookAI/roberta-base",
    ("roberta_24_1024_16", "openwebtext_ccnews_stories_books_cased"): "FacebookAI/roberta-large",
}


def gluonnlp_dataset(model: str, dataset: str | None) -> str | None:
    """The corpus of a GluonNLP model name. None for any other name."""
    datasets = [corpus for name, corpus in _GLUONNLP_MODELS if name == model]
    if datasets and dataset and dataset not in datasets:
        raise UserError(
            f"The hub has no {model} of --bert_dataset {dataset}. It has {', '.join(datasets)}."
        )
    return (dataset or datasets[0]) if datasets else None


def hub_name(model: str, dataset: str | None) -> str:
    corpus = gluonnlp_dataset(model, dataset)
    return _GLUONNLP_MODELS[model, corpus] if corpus else model


class Pretrained:
    def __init__(self, name: str) -> None:
        self.name = name

    def find(self, file: str) -> Path | None:
        """The file, downloaded if need be. None if the model has no such file."""
        if Path(self.name).is_dir():
            return path if (path := Path(self.name, file)).is_file() else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, file))
        except LocalEntryNotFoundError as error:
            if file not in ("config.json", "model.safetensors"):
                return None  # Offline, with the model cached: it has no such file.
            raise UserError(
                f"{file} of {self.name} is not cached, and the Hugging Face hub did not give it "
                f"({error.__cause__ or 'no network'}). Check the name and the network, or give "
                "--bert_model a folder with config.json, model.safetensors and the tokenizer."
            ) from error
        except NoSuchFile:
            return None
        except (HfHubHTTPError, HFValidationError) as error:
            raise UserError(
                f"--bert_model {self.name} is not a folder, a GluonNLP name, or a model that the "
                f"Hugging Face hub gives: {str(error).strip().splitlines()[0]}"
            ) from error

    def json(self, file: str) -> dict[str, Any]:
        path = self.find(file)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is not a JSON object: {error}.") from error

    def config(self) -> dict[str, Any]:
        config = self.json("config.json")
        if not config:
            raise UserError(f"{self.name} has no config.json.")
        config.setdefault("model_type", "bert")  # The first BERT files had none.
        supported = {
            "model_type": ("bert", "roberta"),
            "hidden_act": ("gelu",),
            "position_embedding_type": ("absolute",),
            "is_decoder": (False,),
        }
        for key, values in supported.items():
            if config.get(key, values[0]) not in values:
                raise UserError(
                    f"{self.name} has the {key} {config[key]}. Only "
                    f"{' and '.join(map(str, values))} can be fine-tuned."
                )
        return config

    def weights(self) -> Tensors:
        paths = [self.find("model.safetensors")]
        if paths == [None]:
            shards = self.json("model.safetensors.index.json").get("weight_map", {}).values()
            paths = [self.find(shard) for shard in sorted(set(shards))]
        if not paths or None in paths:
            raise UserError(
                f"{self.name} has no model.safetensors. A pytorch_model.bin is a pickle, which is "
                "never opened: save the model again with Transformers' save_pretrained."
            )
        return {name: array for path in paths if path for name, array in _read(path).items()}


def architecture(config: dict[str, Any]) -> Architecture:
    try:
        return Architecture(
            family=config["model_type"],
            words=config["vocab_size"],
            positions=config["max_position_embeddings"],
            token_types=config.get("type_vocab_size", 2),
            units=config["hidden_size"],
            hidden_units=config["intermediate_size"],
            layers=config["num_hidden_layers"],
            heads=config["num_attention_heads"],
            epsilon=config.get("layer_norm_eps", 1e-12),
            pad_id=config.get("pad_token_id", int(config["model_type"] == "roberta")),
        )
    except KeyError as error:
        raise UserError(f"The model's config.json lacks {error}.") from error


def _read(path: Path) -> Tensors:
    try:
        stored = safetensors.deserialize(path.read_bytes())
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}.") from error
    weights = {}
    for name, tensor in stored:
        if tensor["dtype"] == "BF16":  # NumPy lacks it. It is the upper half of a float32.
            values = (np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16).view("<f4")
        elif tensor["dtype"] in ("F16", "F32", "F64"):
            values = np.frombuffer(tensor["data"], f"<f{int(tensor['dtype'][1:]) // 8}")
        else:
            continue
        weights[name] = values.astype(np.float32, copy=False).reshape(tensor["shape"])
    return weights
