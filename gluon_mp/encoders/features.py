"""Passes over some training rows with no update: for a linear probe, and for a temperature."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.base.console import Progress
from gluon_mp.encoders.model import Model
from gluon_mp.encoders.probe import FOLDS, Loss, Targets, fit_probe
from gluon_mp.models.graph import Graph
from gluon_mp.ops.arrays import Array, on_host
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.training.task import Batch, Scored

Collate = Callable[[np.ndarray, int], Batch]
_ROWS_AT_ONCE = 32
_MOST_VECTORS, _MOST_LOGITS = 2**15, 2**20  # They bound the probe's memory and time.


class Labelled(NamedTuple):
    """What a batch's head reads, and should give."""

    places: np.ndarray  # (rows, time): a mask of the tokens. A row's one vector has the time 1.
    values: np.ndarray  # (the places that are true, outputs)
    weights: np.ndarray | float = 1.0  # In the loss, broadcast to the values.


class Probing(NamedTuple):
    """What a probe needs from a task."""

    loss: Loss
    labelled: Callable[[Batch], Labelled]
    score: Callable[[np.ndarray, Targets], Scored]  # From the logits.
    suits: bool = True  # This data, and so is the default.


class Probed(NamedTuple):
    estimate: Scored
    unexplained: float
    gain: float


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
        yield some, batch, on_host(graph(model.job.contexts[0], **inputs)["values"])


def start_from_probe(
    model: Model,
    collate: Collate,
    probing: Probing,
    lengths: np.ndarray,
    row_weights: np.ndarray,
    seed: int,
) -> Probed:
    """Sets this worker's head. A large set is sampled."""
    sizes = lengths if model.config.head.is_per_token else np.ones_like(lengths)
    rows = sample(sizes, min(_MOST_VECTORS, _MOST_LOGITS // model.config.outputs), seed)
    parts, texts = [], dict[bytes, int]()
    with Progress("Linear probe", "rows", len(rows)) as progress:
        for some, batch, features in forward(model, model.net.features, collate, rows, lengths):
            places, values, weights = probing.labelled(batch)
            own = np.nonzero(places)[0]
            unpadded = (ids[:n].tobytes() for ids, n in zip(batch.inputs["ids"], lengths[some]))
            numbers = np.array([texts.setdefault(ids, len(texts)) for ids in unpadded])
            weights = np.broadcast_to(weights * row_weights[some[own], None], values.shape)
            parts.append(
                (features[places].astype(np.float32), values, weights, some[own], numbers[own])
            )
            progress.advance(len(some))
    features, values, weights, row_of, text_of = map(np.concatenate, zip(*parts))
    targets, folds = Targets(values, weights, row_of), _folds(text_of, values)
    if not folds.any():  # There is one text, and so nothing to tell apart or to hold out.
        return Probed(Scored({}), 1.0, 0.0)
    kernels = choose_kernels("auto" if model.job.kernels.exact else "plain", mx.cpu())
    probe = fit_probe(kernels, features, targets, folds, probing.loss)
    model.net.head.weight.set_data(mx.nd.array(probe.weight))
    model.net.head.bias.set_data(mx.nd.array(probe.bias))
    estimate = probing.score(probe.logits, targets.only(probe.held_out))
    return Probed(estimate, probe.unexplained, probe.gain)


def _folds(text_of: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Copies of a text share a fold, and each class is spread evenly over the folds."""
    _, firsts, texts = np.unique(text_of, return_index=True, return_inverse=True)
    order = np.argsort(values[firsts].argmax(1), kind="stable")
    return np.argsort(order, kind="stable")[texts] % FOLDS
