"""The units of a translation memory in TMX or XLIFF, each as its text by language."""

import gzip
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from lxml import etree

from gluon_mp.base.errors import UserError
from gluon_mp.data.annotations import Plain

_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_UNITS = ("tu", "trans-unit", "segment")
_HOLD_TEXT = ("hi", "g", "mrk", "pc")  # Other inline elements hold the original file's markup.
_STAND_ALONE = ("ph", "x")  # Such as a line break or a variable, which keeps words apart.


def read_units(path: Path) -> Iterator[tuple[int, Plain]]:
    """With their lines. The parser follows the declared encoding, and limits entities."""
    with (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rb") as file:
        parser = etree.iterparse(
            file, ("start", "end"), resolve_entities="internal", no_network=True, remove_pis=True,
            remove_comments=True,
        )  # fmt: skip
        try:
            if (root := _name(next(parser)[1])) not in ("tmx", "xliff"):
                raise UserError(f"{path} is XML of <{root}>, and neither TMX nor XLIFF.")
            open_units = 0
            for event, element in parser:
                if is_unit := _name(element) in _UNITS:
                    open_units += 1 if event == "start" else -1
                if event == "end" and not open_units:
                    if is_unit:
                        yield element.sourceline, (_tmx if root == "tmx" else _xliff)(element)
                    element.clear()
                    while element.getprevious() is not None:
                        del element.getparent()[0]
        except (etree.XMLSyntaxError, gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise UserError(
                f"{path} cannot be read as XML: {error}. Entities from other files, and those "
                "that grow very large, are refused too."
            ) from error


def _tmx(unit: Any) -> Plain:
    texts = {
        variant.get(_LANGUAGE) or variant.get("lang", ""): _text(variant.find("{*}seg"))
        for variant in unit.iterfind("{*}tuv")
    }
    return texts, None


def _xliff(unit: Any) -> Plain:
    """Of version 1 or 2. A target whose language is not stated has an empty one."""
    stated = {key: value for outer in unit.iterancestors() for key, value in outer.items()}
    source, target = unit.find("{*}source"), unit.find("{*}target")
    about = {} if target is None else target.attrib
    source_language = stated.get("source-language") or stated.get("srcLang", "")
    target_language = stated.get("target-language") or stated.get("trgLang", "")
    texts = {about.get(_LANGUAGE, target_language): _text(target), source_language: _text(source)}
    if about.get("state-qualifier", "").startswith("rejected"):
        return texts, "rejected"
    is_open = about.get("state", unit.get("state")) in ("new", "needs-translation", "initial")
    is_kept = unit.get("translate", stated.get("translate")) == "no"
    return texts, "not translated" if is_open or is_kept else None


def _text(element: Any) -> str:
    """On one line."""
    return "" if element is None else " ".join(filter(None, _inline(element).split(" ")))


def _inline(element: Any) -> str:
    parts = [element.text or ""]
    for child in element:
        name = _name(child)
        parts += [_inline(child) if name in _HOLD_TEXT else " " * (name in _STAND_ALONE)]
        parts += [child.tail or ""]
    return "".join(parts).translate({9: " ", 10: " ", 13: " "})


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]
