"""From the data flags to rows. A text is tokenised whole, so its end is held out."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from gluon_mp.tasks.pretraining.demo import demo_file
from gluon_mp.tasks.pretraining.documents import Documents, find_files
from gluon_mp.tasks.pretraining.examples import ExampleForm, Examples
from gluon_mp.tasks.pretraining.flags import DataFlags
from gluon_mp.tasks.pretraining.masking import Vocabulary
from gluon_mp.tasks.pretraining.rows import Lines
from gluon_mp.tasks.pretraining.stream import cached_stream
from gluon_mp.training.flags import SplitFlags
from gluon_mp.training.splits import Reader, SplitRule, Splits, read_splits


class TextReader(Reader):
    unit = "line"
    whole: Documents  # All the training files.

    def __init__(
        self, data: DataFlags, form: ExampleForm, vocabulary_for: Callable[[Documents], Vocabulary]
    ) -> None:
        self._data, self._form, self._vocabulary_for = data, form, vocabulary_for
        # The training files are one text, unless they have weights.
        groups = data.train if data.train_weights else [sum(data.train, ()) or (demo_file(),)]
        # One path stands for the patterns of each text.
        self._train = {Path(f"--train {number}"): group for number, group in enumerate(groups)}
        self._patterns = self._train | {group[0]: group for group in data.valid}

    def splits(self, rule: SplitRule) -> Splits:
        data = self._data
        valid = tuple(group[0] for group in data.valid)
        named = SplitFlags(tuple(self._train), data.train_weights, valid=valid)
        # The demonstration has few different sentences.
        return read_splits(self, named, rule._replace(by_text=rule.by_text and not data.is_demo))

    def files(self, path: Path) -> list[Path]:
        flag = "--train" if path in self._train else "--valid"
        return find_files(flag, list(map(str, self._patterns[path])))

    def training(self, path: Path) -> Documents:
        return Documents("--train", [path], self._data.encoding, self._data.text_field)

    def scored(self, path: Path, is_test: bool) -> Documents:
        return replace(self.training(path), flag="--valid")

    def joined(self, parts: list[Documents], pattern: Path = Path()) -> Documents:
        return replace(parts[0], files=[path for part in parts for path in part.files])

    def learn_from(self, train: list[Documents]) -> None:
        self.whole, self._first = self.joined(train), train[0]
        self._vocabulary = self._vocabulary_for(self.whole)

    def as_rows(self, read: Documents) -> Examples:
        stream = cached_stream(read, self._vocabulary)
        return Examples.of(stream, self._vocabulary, self._form, read.flag)

    def keys(self, rows: Examples) -> Iterator[bytes]:
        return Lines.of(rows.rows.stream).texts()

    def digest(self, rows: Examples) -> str:
        return rows.rows.stream.digest

    def hold_out(self, train: list[Examples], rule: SplitRule) -> tuple[list[Examples], Examples]:
        rest, held = train[0].split(rule.by_text) or map(self.as_rows, self._first.split())
        return [rest, *train[1:]], held

    def overlap(self, train: list[Examples], scored: list[Examples]) -> list[tuple[int, int]]:
        trained = [Lines.of(text.rows.stream) for text in train]
        sizes = [len(set(self.keys(text))) for text in scored]
        new = [Lines.of(text.rows.stream).not_among(trained) for text in scored]
        return [(size - len(own), size) for size, own in zip(sizes, new)]
