"""Token ids on disk, which all workers of a machine share through a memory map."""

import contextlib
import itertools
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from gluon_mp.base.console import Progress
from gluon_mp.data.account import Account
from gluon_mp.data.cache import cached_folder

T = TypeVar("T")
Ids = Sequence[Sequence[int]]
_SAMPLE_CHARACTERS = 20_000_000


class Sequences:
    """Rows of ids, end to end."""

    def __init__(self, ids: np.ndarray, lengths: np.ndarray) -> None:
        self._ids, self.lengths = ids, lengths
        self._ends = np.cumsum(lengths, dtype=np.int64)

    @classmethod
    def of(cls, rows: Ids) -> "Sequences":
        return cls(*_flatten(rows))

    def count(self, token: int) -> int:
        return np.count_nonzero(self._ids == token)

    def padded(self, rows: np.ndarray, multiple: int = 1) -> tuple[np.ndarray, np.ndarray]:
        """The ids of some rows, with zeros after each row's end, and their lengths."""
        lengths = self.lengths[rows]
        steps = np.arange(-(-lengths.max() // multiple) * multiple)
        real = steps < lengths[:, None]
        ids = np.zeros(real.shape, np.int32)
        ids[real] = self._ids[((self._ends[rows] - lengths)[:, None] + steps)[real]]
        return ids, lengths


class Corpus(NamedTuple):
    first: Sequences
    second: Sequences
    account: Account
    sizes: list[int]  # The rows of each source.


Tokenise = Callable[[Any, Account], Iterable[tuple[Ids, Ids]]]


def cached_corpus(key: Any, sources: Sequence[Any], tokenise: Tokenise) -> Corpus:
    """Two sequences per row. `tokenise` yields a source's in chunks, and runs if `key` is new."""

    def build(folder: Path) -> None:
        account, sizes = Account(), [0] * len(sources)
        with contextlib.ExitStack() as stack:
            progress = stack.enter_context(Progress("Tokenising", "rows"))
            files = [stack.enter_context((folder / name).open("wb")) for name in _FILES]
            for at, source in enumerate(sources):
                for first, second in tokenise(source, account):
                    for file, array in zip(files, (*_flatten(first), *_flatten(second))):
                        file.write(array.tobytes())
                    sizes[at] += len(first)
                    progress.advance(len(first))
        (folder / "counts.json").write_text(json.dumps([account.record(), sizes]))

    folder = cached_folder("ids", key, build)
    arrays = [mapped(folder / name) for name in _FILES]
    counts, sizes = json.loads((folder / "counts.json").read_text())
    return Corpus(
        Sequences(*arrays[:2]), Sequences(*arrays[2:]), Account.from_record(counts), sizes
    )


def chunks(items: Iterable[T], size: int = 4096) -> Iterator[list[T]]:
    iterator = iter(items)
    while chunk := list(itertools.islice(iterator, size)):
        yield chunk


def even_sample(texts: Iterable[str]) -> list[str]:
    """Enough to learn a vocabulary from, spread over all of them."""
    sample, characters, stride = [], 0, 1
    for number, text in enumerate(texts):
        if number % stride == 0:
            sample.append(text)
            characters += len(text)
            if characters > _SAMPLE_CHARACTERS:
                sample, stride = sample[::2], stride * 2
                characters = sum(map(len, sample))
    return sample


_FILES = ("first.ids", "first.lengths", "second.ids", "second.lengths")


def _flatten(rows: Ids) -> tuple[np.ndarray, np.ndarray]:
    ids = np.fromiter(itertools.chain.from_iterable(rows), np.int32)
    return ids, np.fromiter(map(len, rows), np.int32)


def mapped(path: Path, dtype: type = np.int32) -> np.ndarray:
    if not path.stat().st_size:  # An empty file cannot be mapped.
        return np.zeros(0, dtype)
    return np.asarray(np.memmap(path, dtype, "r"))
