"""The losses of a whole update, from the cosines of its texts' vectors."""

import mxnet as mx
import numpy as np
from mxnet.ndarray import NDArray

from gluon_mp.models.bert_heads import cross_entropy
from gluon_mp.ops.kernels import Kernels

SCALE = 20.0  # Cosines times this are logits.
_LOWEST = -1e9


def take(vectors: NDArray, places: np.ndarray) -> NDArray:
    return mx.nd.take(vectors, mx.nd.array(places, vectors.context, "int32"))


def cosines(ops: Kernels, queries: NDArray, passages: NDArray) -> NDArray:
    """(queries, passages), of unit vectors."""
    return ops.dense(queries, passages, None, outputs=len(passages))


def ranking_losses(
    ops: Kernels, cosines: NDArray, positives: np.ndarray, excluded: np.ndarray
) -> NDArray:
    """For each query, the cross-entropy of its positive among the passages that are not excluded.

    It is InfoNCE, or the multiple negatives ranking loss (Henderson et al. 2017).
    """
    hidden = excluded * np.float32(_LOWEST)
    hidden[np.arange(len(positives)), positives] = 0
    logits = cosines * SCALE + mx.nd.array(hidden, cosines.context)
    return cross_entropy(ops, logits, mx.nd.array(positives, cosines.context, "int32"))


def cosent_loss(ops: Kernels, cosines: NDArray, scores: np.ndarray) -> NDArray:
    """log(1 + the sum of exp(SCALE x (cos j - cos i)) where pair i has a higher score than j).

    It is CoSENT (Su 2022). Only the order of the scores counts, so they may have any scale.
    """
    context, logits = cosines.context, cosines * SCALE
    excess = mx.nd.broadcast_sub(logits.reshape(1, -1), logits.reshape(-1, 1))
    hidden = mx.nd.array((scores[:, None] <= scores) * np.float32(_LOWEST), context)
    terms = mx.nd.concat(mx.nd.zeros((1, 1), context), (excess + hidden).reshape(1, -1), dim=1)
    return cross_entropy(ops, terms, mx.nd.zeros(1, context, "int32"))
