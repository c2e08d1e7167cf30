"""What a new run keeps of the head that its model came with."""

from collections.abc import Sequence

from gluon_mp.base.console import log
from gluon_mp.base.storage import Tensors
from gluon_mp.encoders.model_config import ModelConfig, known_rows
from gluon_mp.encoders.source import Stored
from gluon_mp.interop.heads import MASKED_LM, Head


def with_known(ours: Sequence[str], known: Sequence[str]) -> list[str]:
    """The known labels in their places, in our spelling, and then our new ones.

    >>> with_known(["cat", "eel"], ["DOG", "CAT"])
    ['DOG', 'cat', 'eel']
    """
    rows = known_rows(ours, known)
    spelling = dict(zip(rows, ours))
    new = [label for label, row in zip(ours, rows) if row is None]
    return [spelling.get(row, label) for row, label in enumerate(known)] + new


def inherited_classes(stored: Stored, head: Head, ours: Sequence[str]) -> list[str]:
    """A head that knows none of our labels was trained for something else."""
    theirs = stored.config
    known = theirs.classes if theirs and theirs.head == head and not theirs.new_head else None
    return with_known(ours, known) if known and set(known_rows(ours, known)) - {None} else [*ours]


def why_new(stored: Stored, ours: ModelConfig) -> str | None:
    """Why nothing of the stored head can be kept, or else None."""
    name, theirs = stored.name, stored.config
    if (
        theirs is None
        or theirs.new_head
        or (theirs.head is MASKED_LM and ours.head is not MASKED_LM)
    ):
        return f"{name} has no trained head for this task"
    if theirs.head != ours.head:
        return f"{name} gives {theirs.head.purpose}, not {ours.head.purpose}"
    if ours.classes and theirs.classes and set(known_rows(ours.classes, theirs.classes)) == {None}:
        return f"{name} has the labels {_some(theirs.classes)}, not {_some(ours.classes)}"
    return None


def inherit(
    stored: Stored, ours: ModelConfig, drawn: Tensors, probes: bool
) -> tuple[Tensors, bool]:
    """The stored weights over those `drawn`, and whether any of the head will still be random."""
    name, theirs = stored.name, stored.config
    if not drawn:  # A head of no weights, such as a mean.
        return stored.weights, False
    for layer in ("pooler", "next_sentence"):
        if f"{layer}.bias" in drawn.keys() - stored.weights.keys():
            log.info(f"{name} has no {layer} layer, so that starts at random.")
    last = {key: values for key, values in stored.weights.items() if key.startswith("head.")}
    weights = drawn | {key: values for key, values in stored.weights.items() if key not in last}
    reason = why_new(stored, ours)
    if probes:
        log.info(f"The head is new: {reason or '--linear_probe replaces the trained one'}.")
        return weights, False
    if reason or theirs is None:
        log.info(f"The head is new, and starts at random: {reason}.")
        return weights, True
    if not (ours.classes and theirs.classes):
        log.info(f"The trained head of {name} is kept.")
        return weights | last, False
    rows = known_rows(ours.classes, theirs.classes)
    kept = {place: row for place, row in enumerate(rows) if row is not None}
    for key, values in last.items():
        weights[key][list(kept)] = values[list(kept.values())]
    log.info(f"The trained head of {name} is kept{_changes(ours.classes, theirs.classes, kept)}.")
    return weights, None in rows


def _changes(ours: list[str], theirs: list[str], kept: dict[int, int]) -> str:
    renamed = [
        f"{ours[at]} is its {theirs[row]}" for at, row in kept.items() if ours[at] != theirs[row]
    ]
    dropped = [theirs[row] for row in sorted(set(range(len(theirs))) - set(kept.values()))]
    new = [label for at, label in enumerate(ours) if at not in kept]
    return (
        f", without {_some(dropped)}" * bool(dropped)
        + f": {_some(renamed)}" * bool(renamed)
        + f". New, and so random at first: {_some(new)}" * bool(new)
    )


def _some(names: list[str]) -> str:
    return ", ".join(names[:9]) + f" and {len(names) - 9:,} more" * (len(names) > 9)
