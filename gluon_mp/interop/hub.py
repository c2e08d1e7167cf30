"""Finding a pretrained model, on the Hugging Face hub or in a folder, and reading its files."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import huggingface_hub
import numpy as np
import safetensors
from huggingface_hub.errors import EntryNotFoundError as NoSuchFile
from huggingface_hub.errors import HfHubHTTPError, HFValidationError, LocalEntryNotFoundError

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.interop.bert_config import Config, checked
from gluon_mp.interop.torch_file import read_torch_file
from gluon_mp.models.weights import read_params

WEIGHTS_FILE, TORCH_FILE = "model.safetensors", "pytorch_model.bin"
PARAMS_FILE = "model-0000.params"  # In its place, in a folder that was exported for MXNet.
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
    """A model in Transformers' layout."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.unreached: dict[str, str] = {}  # Files that may exist, and why they did not come.

    def find(self, file: str) -> Path | None:
        """The file, downloaded if need be. None if the model has none, or if it is `unreached`."""
        if Path(self.name).is_dir():
            return path if (path := Path(self.name, file)).is_file() else None
        try:
            return Path(huggingface_hub.hf_hub_download(self.name, file))
        except LocalEntryNotFoundError as error:
            # A mirror's plain 404 comes here too. The cache notes those of the hub itself.
            status = getattr(getattr(error.__cause__, "response", None), "status_code", None)
            if status != 404 and huggingface_hub.try_to_load_from_cache(self.name, file) is None:
                self.unreached[file] = str(error.__cause__ or "no network").partition("\n")[0]
            return None
        except NoSuchFile:
            return None
        except (HfHubHTTPError, HFValidationError) as error:
            raise UserError(
                f"{self.name} is not a folder, a GluonNLP name, or a model that the Hugging Face "
                f"hub gives: {str(error).strip().splitlines()[0]}"
            ) from error

    def need(self, file: str) -> Path:
        if path := self.find(file):
            return path
        self.refuse_unreached(file)
        raise UserError(f"{self.name} has no {file}.")

    def refuse_unreached(self, *files: str) -> None:
        for file in files:
            if file in self.unreached:
                raise UserError(
                    f"{file} of {self.name} is not cached, and the Hugging Face hub did not give "
                    f"it ({self.unreached[file]}). Check the name and the network, or give a "
                    "folder with config.json, model.safetensors and the tokenizer."
                )

    def json(self, file: str) -> dict[str, Any]:
        path = self.find(file)
        try:
            return dict(json.loads(path.read_bytes())) if path else {}
        except (ValueError, TypeError) as error:
            raise UserError(f"{path} is not a JSON object: {error}.") from error

    def config(self) -> Config:
        if not (config := self.json("config.json")):
            self.refuse_unreached("config.json")
            raise UserError(
                f"{self.name} is not a run folder or a model: it has no run.json or config.json."
                if Path(self.name).is_dir()
                else f"There is no folder {self.name}, and no such model on the Hugging Face hub."
            )
        return checked(config, self.name)

    def weights(self) -> Tensors:
        folder = Path(self.name)
        if (folder / PARAMS_FILE).is_file() and not (folder / WEIGHTS_FILE).exists():
            saved = read_params(folder / PARAMS_FILE)
            return {name.removeprefix("arg:"): array for name, array in saved.items()}
        for file, read in ((WEIGHTS_FILE, _read), (TORCH_FILE, read_torch_file)):
            if paths := self._weight_files(file):
                return {name: array for path in paths for name, array in read(path).items()}
        self.refuse_unreached(WEIGHTS_FILE, TORCH_FILE)
        raise UserError(f"{self.name} has no {WEIGHTS_FILE} and no {TORCH_FILE}.")

    def _weight_files(self, file: str) -> list[Path]:
        """That file, or its shards."""
        if path := self.find(file):
            return [path]
        shards = self.json(f"{file}.index.json").get("weight_map") or {}
        return [self.need(shard) for shard in sorted(set(shards.values()))]


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with safetensors.safe_open(path, framework="numpy") as file:
            yield file
    except safetensors.SafetensorError as error:
        raise UserError(f"{path} is damaged: {error}.") from error


def _read(path: Path) -> Tensors:
    """In float32."""
    weights = {}
    with _opened(path) as file:
        kinds = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118
    for name in (name for name in kinds if kinds[name] in ("F16", "F32", "F64")):
        with _opened(path) as file:  # Anew, as what was read counts as our memory while it is open.
            weights[name] = file.get_tensor(name).astype(np.float32, copy=False)
    if "BF16" in kinds.values():  # NumPy lacks it. It is the upper half of a float32.
        for name, tensor in safetensors.deserialize(path.read_bytes()):
            if kinds[name] == "BF16":
                bits = np.frombuffer(tensor["data"], "<u2").astype("<u4") << 16
                weights[name] = bits.view("<f4").reshape(tensor["shape"])
    return weights
