"""Passes over some training rows with no update: for a linear probe, and for a temperature."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from gluon_mp.encoders.model import Model
from gluon_mp.encoders.probe import FOLDS, Targets
from gluon_mp.models.graph import Graph
from gluon_mp.ops.arrays import Array
from gluon_mp.training.task import Batch

Collate = Callable[[np.ndarray, int], Batch]
_ROWS_AT_ONCE = 32


class Labelled(NamedTuple):
    """What a batch's head reads, and should give."""

    places: np.ndarray  # A mask of the rows, or of their tokens.
    values: np.ndarray  # (the places that are true, outputs)
    weights: np.ndarray | float = 1.0  # In the loss, broadcast to the values.


def sample(sizes: np.ndarray, most: int, seed: int) -> np.ndarray:
    """Random rows whose sizes add up to `most` or less, or else two rows."""
    order = np.random.default_rng(seed).permutation(len(sizes))
    return order[: max(2, np.searchsorted(sizes[order].cumsum(), most, side="right"))]


def forward(
    model: Model,
    function: Callable[..., Array],
    collate: Collate,
    rows: np.ndarray,
    lengths: np.ndarray,
) -> Iterator[tuple[np.ndarray, Batch, np.ndarray]]:
    """Some of the rows, their batch and the function's values, on this worker's first device."""
    graph = Graph(model.net, lambda **inputs: {"values": function(*inputs.values())})
    rows = rows[np.argsort(lengths[rows], kind="stable")]
    for some in np.split(rows, range(_ROWS_AT_ONCE, len(rows), _ROWS_AT_ONCE)):
        batch = collate(some, 0)
        inputs = {name: batch.inputs[name] for name in ("ids", "types", "lengths")}
        yield some, batch, graph(model.job.contexts[0], **inputs)["values"].asnumpy()


def frozen_features(
    model: Model,
    collate: Collate,
    labelled: Callable[[Batch], Labelled],
    rows: np.ndarray,
    lengths: np.ndarray,
) -> tuple[np.ndarray, Targets, np.ndarray]:
    """What the head reads, what it should give, and each vector's fold."""
    parts, texts = [], dict[bytes, int]()
    for some, batch, features in forward(model, model.net.features, collate, rows, lengths):
        places, values, weights = labelled(batch)
        own = np.nonzero(places)[0]
        unpadded = (ids[:n].tobytes() for ids, n in zip(batch.inputs["ids"], lengths[some]))
        numbers = np.array([texts.setdefault(ids, len(texts)) for ids in unpadded])
        weights = np.broadcast_to(weights, values.shape)
        parts.append((features[places], values, weights, some[own], numbers[own]))
    features, values, weights, row_of, text_of = map(np.concatenate, zip(*parts))
    return features, Targets(values, weights, row_of), _folds(text_of, values)


def _folds(text_of: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Copies of a text share a fold, and each class is spread evenly over the folds."""
    _, firsts, texts = np.unique(text_of, return_index=True, return_inverse=True)
    order = np.argsort(values[firsts].argmax(1), kind="stable")
    return np.argsort(order, kind="stable")[texts] % FOLDS
