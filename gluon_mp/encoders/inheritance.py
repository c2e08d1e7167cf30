"""What a new run keeps of the head that its model came with."""

from gluon_mp.base.console import log
from gluon_mp.base.formats import Tensors
from gluon_mp.encoders.card import Card, match_labels
from gluon_mp.encoders.source import Stored

_PURPOSES = {
    "classes": "one class per row",
    "multi": "several labels per row",
    "score": "a score",
    "tags": "tags",
    "answers": "answers",
    "words": "masked words",
}


def inherit(stored: Stored, ours: Card) -> Tensors:
    """The stored weights, without a last layer that was trained for something else."""
    name, theirs = stored.name, stored.card
    last = {key: values for key, values in stored.weights.items() if key.startswith("head.")}
    below = {key: values for key, values in stored.weights.items() if key not in last}
    if theirs is None or theirs.new_head or (theirs.head == "words" and ours.head != "words"):
        reason = f"{name} has no trained head for this task"
    elif theirs.head != ours.head:
        reason = f"{name} gives {_PURPOSES[theirs.head]}, not {_PURPOSES[ours.head]}"
    elif not (ours.classes and theirs.classes):
        log.info(f"The trained head of {name} is kept.")
        return stored.weights
    elif rows := match_labels(ours.classes, theirs.classes):
        pairs = [(label, theirs.classes[row]) for label, row in zip(ours.classes, rows)]
        renamed = [f"{label} is its {old}" for label, old in pairs if label != old]
        unused = [label for row, label in enumerate(theirs.classes) if row not in rows]
        log.info(
            f"The trained head of {name} is kept"
            + f", without {_some(unused)}" * bool(unused)
            + f": {_some(renamed)}" * bool(renamed)
            + "."
        )
        return below | {key: values[rows] for key, values in last.items()}
    else:
        reason = f"{name} has the labels {_some(theirs.classes)}, not {_some(ours.classes)}"
    log.info(f"The head is new, and starts at random: {reason}.")
    return below


def _some(names: list[str]) -> str:
    return ", ".join(names[:9]) + f" and {len(names) - 9:,} more" * (len(names) > 9)
