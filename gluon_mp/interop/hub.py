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
from huggingface_hub.errors import HFValidationError, LocalEntryNotFoundError, RevisionNotFoundError

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors
from gluon_mp.interop.bert_config import Config, checked
from gluon_mp.interop.torch_file import in_float32, read_torch_file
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
    name, at, revision = model.partition("@")
    corpus = gluonnlp_dataset(name, dataset)
    return _GLUONNLP_MODELS[name, corpus] + at + revision if corpus else model


class Pretrained:
    """A model in Transformers' layout: a folder, or `NAME` or `NAME@REVISION` on the hub."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._repository, _, revision = name.partition("@")
        self._revision = revision or None
        self.commit: str | None = None  # Of the hub's files, once one has come.
        self.unreached: dict[str, str] = {}  # Files that may exist, and why they did not come.
        self._outage: str | None = None  # Each further request would wait for its retries too.

    @property
    def pinned(self) -> str | None:
        """The name under which the hub gives these very files."""
        return self.commit and f"{self._repository}@{self.commit}"

    def find(self, file: str) -> Path | None:
        """The file, downloaded if need be. None if the model has none, or if it is `unreached`."""
        if Path(self.name).is_dir():
            return own if (own := Path(self.name, file)).is_file() else None
        if path := self._download(file):
            commit = path.parents[len(Path(file).parts) - 1].name  # The cache's snapshots/COMMIT.
            if (self.commit or commit) != commit:
                raise UserError(f"{self.name} changed on the hub while it was read. Try again.")
            self.commit = commit
        return path

    def need(self, file: str) -> Path:
        if path := self.find(file):
            return path
        self.refuse_unreached(file)
        raise UserError(f"{self.name} has no {file}.")

    def refuse_unreached(self, *files: str) -> None:
        for file in files:
            if file in self.unreached:
                raise UserError(f"{file} of {self.name} is not cached, and {self.unreached[file]}")

    def _download(self, file: str) -> Path | None:
        place: dict[str, Any] = {"repo_id": self._repository, "revision": self._revision}
        try:
            found = huggingface_hub.hf_hub_download(
                **place, filename=file, local_files_only=bool(self._outage)
            )
            return Path(found)
        except LocalEntryNotFoundError as error:
            # A mirror's plain 404 comes here too. The cache notes those of the hub itself.
            status = _status(error.__cause__)
            if status != 404 and not huggingface_hub.try_to_load_from_cache(**place, filename=file):
                self.unreached[file] = self._outage or _cause_and_cure(error.__cause__)
                self._outage = None if status == 403 else self.unreached[file]
            return None
        except NoSuchFile:
            return None
        except RevisionNotFoundError as error:
            raise UserError(
                f"{self._repository} has no branch, tag or commit {self._revision} on the Hugging "
                "Face hub."
            ) from error
        except HFValidationError as error:
            raise self._no_such_model() from error
        except Exception as error:  # Each release of the library has another HTTP client's errors.
            if isinstance(error, OSError) and error.errno:  # Of the cache's disk.
                raise
            if _status(error) == 404:
                raise self._no_such_model() from error
            if _status(error):
                raise UserError(
                    f"{self.name} is not a folder, and {_cause_and_cure(error)}"
                ) from error
            raise UserError(
                f"The download of {file} of {self.name} was cut off ({_first_line(error)}). Check "
                "the network, and try again. The files that came whole are cached."
            ) from error

    def _no_such_model(self) -> UserError:
        return UserError(
            f"There is no folder {self.name}, and no such model on the Hugging Face hub."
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
            if not Path(self.name).is_dir():
                raise self._no_such_model()
            raise UserError(
                f"{self.name} is not a run folder or a model: it has no run.json or config.json."
            )
        return checked(config, self.name)

    def weights(self, within: str = "") -> Tensors:
        """`within` is a subfolder, with its slash."""
        folder = Path(self.name, within)
        if (folder / PARAMS_FILE).is_file() and not (folder / WEIGHTS_FILE).exists():
            saved = read_params(folder / PARAMS_FILE)
            return {name.removeprefix("arg:"): array for name, array in saved.items()}
        for file, read in ((WEIGHTS_FILE, _read), (TORCH_FILE, read_torch_file)):
            if paths := self._weight_files(within + file):
                return {name: array for path in paths for name, array in read(path).items()}
        self.refuse_unreached(within + WEIGHTS_FILE, within + TORCH_FILE)
        raise UserError(f"{self.name} has no {within}{WEIGHTS_FILE} and no {TORCH_FILE}.")

    def _weight_files(self, file: str) -> list[Path]:
        """That file, or its shards."""
        if path := self.find(file):
            return [path]
        shards = self.json(f"{file}.index.json").get("weight_map") or {}
        return [self.need(shard) for shard in sorted(set(shards.values()))]


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


def _first_line(error: BaseException | None) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _cause_and_cure(error: BaseException | None) -> str:
    status = _status(error)
    if status == 401:
        return (
            "the Hugging Face hub asks for a login (status 401). It does so for a private or gated "
            "model, a misspelt name, and an expired token. Set HF_TOKEN to one that may read it."
        )
    if status == 403:
        return (
            "the Hugging Face hub forbids it (status 403). Accept the model's terms on its page, "
            "and set HF_TOKEN to a token of that account."
        )
    if status:
        return (
            f"the Hugging Face hub is down or busy (status {status}). Try again later, or name a "
            "mirror in HF_ENDPOINT."
        )
    if huggingface_hub.constants.HF_HUB_OFFLINE:
        return "HF_HUB_OFFLINE is set. Unset it for one run, or give a folder that has the model."
    return (
        f"the Hugging Face hub was not reached ({_first_line(error)}). Check the network and "
        "HF_ENDPOINT, or give a folder that has the model."
    )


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
    if "BF16" in kinds.values():
        for name, tensor in safetensors.deserialize(path.read_bytes()):
            if kinds[name] == "BF16":
                weights[name] = in_float32(np.ndarray(tensor["shape"], "<u2", tensor["data"]))
    return weights
