"""A trained translation model: in its run folder, or Marian's in Transformers' layout."""

import dataclasses
import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors, read_tensors
from gluon_mp.interop.marian import Marian, is_marian
from gluon_mp.models import gnmt, transformer
from gluon_mp.ops.kernels import Kernels
from gluon_mp.tasks.translation.beam_search import Search
from gluon_mp.tasks.translation.text_form import TextForm
from gluon_mp.tasks.translation.vocabulary import Vocabulary, checksum_of, open_vocabulary
from gluon_mp.training.checkpoints import Checkpoints, checkpoint_weights, mean_weights
from gluon_mp.training.formats import model_format
from gluon_mp.training.saved_model import MODEL_FILE, RUN_FILE, read_best, read_run

COMMANDS = ("train_gnmt", "train_transformer")
Network = gnmt.GNMT | transformer.Transformer


def describe(
    net: Network,
    vocabularies: tuple[Vocabulary, Vocabulary],
    search: Search,
    form: TextForm,
    languages: Sequence[str],
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The record and the files that `StoredModel` reads."""
    sides = zip(("src", "tgt"), vocabularies)
    named = {f"vocab.{side}.{words.suffix}": words for side, words in sides}
    record = {
        "architecture": dataclasses.asdict(net.shape),
        "search": dataclasses.asdict(search),
        "form": dataclasses.asdict(form),
        "languages": languages,
        "vocabularies": list(named),
        "checksums": {name: checksum_of(words) for name, words in named.items()},
    }
    return record, {name: words.data for name, words in named.items()}


def network_of(
    command: str, architecture: dict[str, Any], kernels: Kernels, dropout: float = 0.0
) -> Network:
    if command == "train_gnmt":
        return gnmt.GNMT(kernels, gnmt.Architecture(**architecture), dropout)
    return transformer.Transformer(kernels, transformer.Architecture(**architecture), dropout)


def run_around(path: Path) -> Path | None:
    """The run folder that `path` is, or that holds it as a weights file."""
    near = [path.parent, path.parent / ".."] if path.is_file() else [path]
    is_checkpoint = path.suffix == ".safetensors" and path.resolve().parent.name == "checkpoints"
    return next((f for f in near[: 1 + is_checkpoint] if (f / RUN_FILE).is_file()), None)


def may_be_on_the_hub(path: Path) -> bool:
    """OWNER/NAME, perhaps with a revision, which may have slashes: `@refs/pr/3`."""
    is_id = re.fullmatch(r"\w[\w.-]*/[^/@]+(@.+)?", str(path))
    return bool(is_id) and not Path(path.parts[0]).exists()


def is_translation_model(path: Path) -> bool:
    if folder := run_around(path):
        return read_run(folder)["command"] in COMMANDS
    return (path.is_dir() or may_be_on_the_hub(path)) and is_marian(str(path))


def open_model(path: Path) -> "Trained":
    return StoredModel(path) if run_around(path) else open_marian(path, "--model")


def open_marian(path: Path, flag: str) -> "MarianModel":
    if is_translation_model(path):
        return MarianModel(path)
    raise UserError(
        f"{flag} {path} is not a run folder, which holds run.json and the vocabularies, nor a "
        "Marian model in a folder or on the Hugging Face hub."
    )


class Trained(ABC):
    command: str
    settings: dict[str, Any]  # The flags that it was trained with, as far as they are known.
    architecture: dict[str, Any]
    search: Search
    form: TextForm
    languages: list[str] | None

    def network(self, kernels: Kernels) -> Network:
        return network_of(self.command, self.architecture, kernels)

    @abstractmethod
    def vocabulary(self, side: int) -> Vocabulary: ...

    @abstractmethod
    def weights(self, checkpoints: Sequence[str] = ()) -> Tensors:
        """The model's, or the mean of those of some checkpoints."""


class MarianModel(Trained):
    command, form = "train_transformer", TextForm()

    def __init__(self, path: Path) -> None:
        self._path, self._marian = path, Marian(str(path))
        shape, self.languages = self._marian.architecture, self._marian.languages
        self.architecture = dataclasses.asdict(shape)
        self.settings = {"subwords": shape.target_words}
        self.search = Search(self._marian.beams, 1.0, 0.0, 3, 10)  # Over the length, as Marian's.

    def vocabulary(self, side: int) -> Vocabulary:
        return open_vocabulary(self._marian.subwords(side), f"A vocabulary of {self._path}")

    def weights(self, checkpoints: Sequence[str] = ()) -> Tensors:
        if checkpoints:
            raise UserError(f"--checkpoint is for a run folder, and {self._path} is none.")
        return self._marian.weights()


class StoredModel(Trained):
    def __init__(self, path: Path) -> None:
        """`path` is a run folder, or a .safetensors file in one."""
        self.folder = run_around(path) or path
        self._run = read_run(self.folder)
        self.command = self._run["command"]
        if self.command not in COMMANDS:
            raise UserError(
                f"{self.folder} is a run of {self.command}; this needs one of "
                f"{' or '.join(COMMANDS)}."
            )
        self.weights_file = path if path.is_file() else self.folder / MODEL_FILE
        self._record = self._run["model"]
        self.settings, self.architecture = self._run["settings"], self._record["architecture"]
        self.search, self.form = Search(**self._record["search"]), TextForm(**self._record["form"])
        self.languages = self._record["languages"]  # Early runs kept none.

    def vocabulary(self, side: int) -> Vocabulary:
        path = self.folder / self._record["vocabularies"][side]
        changed = UserError(
            f"{path} is damaged, or is not the vocabulary that this run trained with. Restore it "
            "from a copy."
        )
        try:
            words = open_vocabulary(path.read_bytes())
        except UserError as error:
            raise changed from error
        size = self.architecture[("source_words", "target_words")[side]]
        checksum = checksum_of(words)
        if words.size != size or self._record["checksums"].get(path.name, checksum) != checksum:
            raise changed
        return words

    def weights(self, checkpoints: Sequence[str] = ()) -> Tensors:
        if checkpoints:
            return mean_weights(map(self._read, [self._find(name) for name in checkpoints]))
        return self._read(self.weights_file)

    def _read(self, path: Path) -> Tensors:
        if path == self.folder / MODEL_FILE:
            return read_best(self.folder, self._run)[0]
        if path.resolve().parent.name == "checkpoints" or path.name.startswith("update-"):
            return checkpoint_weights(path, self._run)
        return read_tensors(path, model_format(self._run))[0]

    def _find(self, name: str) -> Path:
        stored = Checkpoints(self.folder)
        named = {str(update): stored.path(update) for update in reversed(stored.updates())}
        numbers = ", ".join(named)
        if named:
            named["last"] = stored.paths()[0]
        for path in (named.get(name), stored.folder / name, Path(name)):
            if path and path.is_file():
                return path
        raise UserError(
            f"--checkpoint {name} is no checkpoint of {self.folder}, which has those of the "
            f"updates {numbers or '(none)'}. Give one of these numbers, last, or a file."
        )
