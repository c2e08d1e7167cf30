"""Texts whose labels are in no column: fastText's lines, and a folder for each class."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from gluon_mp.base.errors import UserError
from gluon_mp.data.records import Chosen, Record
from gluon_mp.data.text import MAX_CHARACTERS, look_ahead, read_fragments

_LABEL = re.compile(r"(?<!\S)__label__(\S+)\s*")


def read_fasttext(lines: Iterable[str], name: str) -> Iterator[Record]:
    """A label may stand anywhere in its line."""
    for number, line in enumerate(lines, 1):
        labels = Chosen(list(dict.fromkeys(_LABEL.findall(line))))
        yield Record(name, "line", number, {"text": _LABEL.sub("", line).strip(), "label": labels})


def class_files(folder: Path) -> dict[Path, str | None]:
    """Each file with the subfolder that it is in. Files beside subfolders are about the data."""
    classes = [path for path in _visible(folder, "*") if path.is_dir()]
    if not classes:
        return dict.fromkeys(loose_files(folder))
    return {path: one.name for one in classes for path in _visible(one, "**/*") if path.is_file()}


def loose_files(folder: Path) -> list[Path]:
    return [path for path in _visible(folder, "*") if not path.is_dir()]


def read_class_files(folder: Path, encoding: str) -> Iterator[Record]:
    """A file is one text, and its path in the folder is its id."""
    for number, (path, label) in enumerate(class_files(folder).items(), 1):
        fragments = look_ahead(read_fragments(path, encoding), MAX_CHARACTERS + 1, len)
        if len(text := "".join(fragments)) > MAX_CHARACTERS:
            raise UserError(
                f"{path} is longer than {MAX_CHARACTERS:,} characters, which is the limit of one "
                "text. In a folder of classes, each file is one text."
            )
        fields = {"id": str(path.relative_to(folder)), "text": text.replace("\r\n", "\n")}
        labels = {"label": Chosen([label])} if label else {}
        yield Record(str(folder), "file", number, fields | labels)


def _visible(folder: Path, pattern: str) -> list[Path]:
    """Without what file managers and notebooks leave."""
    hidden = re.compile(r"(^|/)(\.|(__MACOSX|Thumbs\.db|desktop\.ini)$)")
    return sorted(x for x in folder.glob(pattern) if not hidden.search(str(x.relative_to(folder))))
