"""The tags that a model has, and what becomes of a file's other ones."""

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from gluon_mp.base.console import log
from gluon_mp.base.errors import UserError
from gluon_mp.data.text import excerpt
from gluon_mp.tasks.tagging.entities import OUTSIDE, is_prefixed, marks_entities, split_tag
from gluon_mp.tasks.tagging.sentences import Sentences

MAX_TAGS = 10_000
_LISTED = 60  # Tags, in a message.


def find_tags(train: Sentences, named: Sequence[str]) -> list[str]:
    """Those of --tag_names keep their numbers. Then O, and the others by their entity's type."""
    counts = train.tag_counts()
    if len(counts) < 2:
        raise UserError(
            f"Every word of {train.name} has the tag {counted(counts)}, so there is nothing to "
            f"learn. It was read as {train.layout}; see --tag_column."
        )
    if len(counts.keys() | named) > MAX_TAGS:
        raise UserError(
            f"{train.name} has {len(counts.keys() | named):,} different tags, and {MAX_TAGS:,} is "
            f"the limit. It was read as {train.layout}; see --tag_column."
        )
    if len(set(named)) < len(named) or "" in named:
        raise UserError("--tag_names must give each number a name of its own.")
    if all(tag.isdecimal() for tag in counts):
        log.warning(
            f"The tags of {train.name} are numbers, so entities cannot be scored. Name them with "
            "--tag_names, as in O,B-PER,I-PER."
        )
    spellings = Counter(map(_bare, counts))
    if twins := {tag: count for tag, count in counts.items() if spellings[_bare(tag)] > 1}:
        log.warning(
            f"{train.name} has tags that differ only in case or form, and each is learnt as a tag "
            f"of its own: {counted(Counter(twins))}."
        )
    strays = {tag: n for tag, n in counts.items() if tag.upper() != OUTSIDE and not split_tag(tag)}
    if strays and marks_entities(counts):
        log.warning(
            f"{train.name} has tags with no B- or I-, which are learnt, and are not scored as "
            f"entities: {counted(Counter(strays))}."
        )
    elif strays and OUTSIDE in counts:
        log.warning(
            f"{train.name} has the tag O, and no B- or I- before its others, so no entities are "
            "found or scored. To read each run of one tag as an entity, give --tag_scheme io."
        )

    def order(tag: str) -> tuple[bool, str, str]:
        kind = tag[2:] if is_prefixed(tag) else tag.zfill(9) if tag.isdecimal() else tag
        return tag != OUTSIDE, kind, tag

    return [*named, *sorted(counts.keys() - set(named), key=order)]


def fit_tags(given: Sentences, tags: Sequence[str], *, optional: bool = False) -> Sentences:
    """In the model's spelling. With `optional`, a file with none of its tags has no tags."""
    spelling = {_bare(tag): tag for tag in tags} | {tag: tag for tag in tags}
    counts = given.tag_counts()
    ours = {tag: spelling.get(tag) or spelling.get(_bare(tag)) for tag in counts}
    unknown = Counter({tag: count for tag, count in counts.items() if not ours[tag]})
    if len(unknown) == len(counts):
        fault = (
            f"{given.name} has the tags {counted(unknown)}, and the model has none of them, but "
            f"{excerpt(', '.join(tags), 300)}. It was read as {given.layout}"
        )
        if not optional:
            raise UserError(f"{fault}. See --tag_column, and for numbers --tag_names.")
        if given.are_tagged:
            log.warning(f"{fault}. It gets predictions and no score.")
        return replace(given, rows=[row._replace(tags=[]) for row in given.rows])
    if unknown:
        log.warning(
            f"{given.name} has tags that the model lacks: {counted(unknown)}. Their words count "
            f"as wrong, and are not in the loss. The model has {excerpt(', '.join(tags), 300)}."
        )
    rows = [row._replace(tags=[ours.get(tag) or tag for tag in row.tags]) for row in given.rows]
    return replace(given, rows=rows)


def counted(counts: Counter[str]) -> str:
    """
    >>> counted(Counter(["B-PER", "O", "O"]))
    'O (2), B-PER (1)'
    """
    named = [f"{excerpt(tag, 40)} ({count:,})" for tag, count in counts.most_common(_LISTED)]
    return ", ".join(named) + f" and {len(counts) - _LISTED:,} more" * (len(counts) > _LISTED)


def _bare(tag: str) -> str:
    return unicodedata.normalize("NFKC", tag).casefold()
