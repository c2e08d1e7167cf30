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
_DELETED = ("x-sdl-deleted", "x-sdl-feedback-deleted")  # Tracked changes.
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
                        units = [_tmx(element)] if root == "tmx" else _xliff(element)
                        yield from ((element.sourceline, unit) for unit in units)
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


def _xliff(unit: Any) -> Iterator[Plain]:
    """Each segment, in version 1 or 2. A target whose language is not stated has an empty one."""
    stated = {key: value for outer in unit.iterancestors() for key, value in outer.items()}
    target = unit.find("{*}target")
    about = {} if target is None else target.attrib
    source_language = stated.get("source-language") or stated.get("srcLang", "")
    target_language = stated.get("target-language") or stated.get("trgLang", "")
    target_language = about.get(_LANGUAGE, target_language)
    is_rejected = about.get("state-qualifier", "").startswith("rejected")
    is_open = about.get("state", unit.get("state")) in ("new", "needs-translation", "initial")
    is_kept = unit.get("translate", stated.get("translate")) == "no"
    reason = "rejected" if is_rejected else "not translated" if is_open or is_kept else None

    sources, targets = _segments(unit.find("{*}seg-source")), _segments(target)
    if not sources or not targets:
        sources, targets = {"": unit.find("{*}source")}, {"": target}
    # SDLXLIFF keeps each segment's state apart from it.
    states = {seg.get("id"): seg.get("conf", "") for seg in unit.iterfind("{*}seg-defs/{*}seg")}
    for mid, source in sources.items():
        texts = {target_language: _text(targets.get(mid)), source_language: _text(source)}
        state = states.get(mid.replace("_x0020_", " "), "")  # A split segment is "1 a".
        yield texts, "rejected" if state.startswith("Rejected") else reason


def _segments(paragraph: Any) -> dict[str, Any]:
    """Those that version 1 marks in it, by their `mid`."""
    marks = [] if paragraph is None else paragraph.iterfind(".//{*}mrk[@mtype='seg']")
    return {mark.get("mid", ""): mark for mark in marks}


def _text(element: Any) -> str:
    """On one line."""
    return "" if element is None else " ".join(filter(None, _inline(element).split(" ")))


def _inline(element: Any) -> str:
    parts = [element.text or ""]
    for child in element:
        name = _name(child)
        has_text = name in _HOLD_TEXT and child.get("mtype") not in _DELETED
        parts += [_inline(child) if has_text else " " * (name in _STAND_ALONE)]
        parts += [child.tail or ""]
    return "".join(parts).translate({9: " ", 10: " ", 13: " "})


def _name(element: Any) -> str:
    return str(element.tag).rpartition("}")[2]
