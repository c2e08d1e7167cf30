"""A translation model in its run folder: the record in run.json, the vocabularies, the weights."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from gluon_mp.base.errors import UserError
from gluon_mp.base.storage import Tensors, read_tensors
from gluon_mp.models import gnmt, transformer
from gluon_mp.ops.kernels import Kernels
from gluon_mp.tasks.translation.beam_search import Search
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
    languages: tuple[str, str],
) -> tuple[dict[str, Any], dict[str, bytes]]:
    """The record and the files that `StoredModel` reads."""
    sides = zip(("src", "tgt"), vocabularies)
    named = {f"vocab.{side}.{words.suffix}": words for side, words in sides}
    record = {
        "architecture": dataclasses.asdict(net.shape),
        "search": dataclasses.asdict(search),
        "languages": languages,
        "vocabularies": list(named),
        "checksums": {name: checksum_of(words) for name, words in named.items()},
    }
    return record, {name: words.data for name, words in named.items()}


def run_around(path: Path) -> Path | None:
    """The run folder that `path` is, or that holds it as a weights file."""
    near = [path.parent, path.parent / ".."] if path.is_file() else [path]
    is_checkpoint = path.suffix == ".safetensors" and path.resolve().parent.name == "checkpoints"
    return next((f for f in near[: 1 + is_checkpoint] if (f / RUN_FILE).is_file()), None)


def is_translation_model(path: Path) -> bool:
    folder = run_around(path)
    return folder is not None and read_run(folder)["command"] in COMMANDS


class StoredModel:
    def __init__(self, path: Path) -> None:
        """`path` is a run folder, or a .safetensors file in one."""
        self.folder = run_around(path) or path
        self._run = read_run(self.folder)
        self.command: str = self._run["command"]
        if self.command not in COMMANDS:
            raise UserError(
                f"{self.folder} is a run of {self.command}; this needs one of "
                f"{' or '.join(COMMANDS)}."
            )
        self.weights_file = path if path.is_file() else self.folder / MODEL_FILE
        self._record = self._run["model"]
        self.settings: dict[str, Any] = self._run["settings"]
        self.architecture: dict[str, Any] = self._record["architecture"]
        self.search = Search(**self._record["search"])
        self.languages: list[str] | None = self._record["languages"]  # Early runs kept none.

    def network(self, kernels: Kernels) -> Network:
        if self.command == "train_gnmt":
            return gnmt.GNMT(kernels, gnmt.Architecture(**self.architecture))
        return transformer.Transformer(kernels, transformer.Architecture(**self.architecture))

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
        """The model's, or the mean of those of some checkpoints."""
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
