"""Sentence pairs as a translation model takes them, and its losses on them."""

import numpy as np

from gluon_mp.data.corpus import Sequences
from gluon_mp.models.seq2seq import Seq2Seq
from gluon_mp.ops.arrays import Array
from gluon_mp.ops.dropout import Noise
from gluon_mp.training.task import Batch, real_places


def collate(sources: Sequences, targets: Sequences, rows: np.ndarray, multiple: int = 1) -> Batch:
    """There is a loss for each target word after the first, row by row, and none for padding.

    Only their number is filled up to a multiple. Short sentences would grow by a quarter.
    """
    source, lengths = sources.padded(rows)
    whole, ends = targets.padded(rows)
    target, following = whole[:, :-1], whole[:, 1:]
    places, mask = real_places(np.arange(target.shape[1]) < ends[:, None] - 1, multiple)
    inputs = {"source": source, "lengths": lengths, "target": target, "places": places}
    return Batch(inputs | {"labels": following.ravel()[places]}, {"words": mask})


def word_losses(
    net: Seq2Seq, smoothing: float, noise: Noise, labels: Array, **inputs: Array
) -> dict[str, Array]:
    hidden = net(inputs["source"], inputs["lengths"], inputs["target"], inputs["places"], noise)
    return {"words": net.output.losses(hidden, labels, smoothing)}
