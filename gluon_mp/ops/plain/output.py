"""The layer onto the vocabulary, together with what is done with its (tokens, words) matrix."""

from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.plain.dense import dense


def output_loss(
    hidden: Array,
    weight: Array,
    bias: Array,
    labels: Array,
    *,
    words: int,
    smoothing: float = 0.0,
    half: bool = False,
) -> Array:
    """Each token's cross-entropy with its int32 label, `smoothing` of which is on all words."""
    F = namespace(hidden)
    log_p = F.log_softmax(dense(hidden, weight, bias, outputs=words, half=half))
    losses = -F.pick(log_p, labels)
    return (1 - smoothing) * losses - smoothing * F.mean(log_p, axis=1) if smoothing else losses


def best_words(
    hidden: Array, weight: Array, bias: Array, *, words: int, count: int, half: bool = False
) -> tuple[Array, Array]:
    """The log-probabilities and int32 ids of each token's likeliest words, the best first."""
    F = namespace(hidden)
    log_p = F.log_softmax(dense(hidden, weight, bias, outputs=words, half=half))
    best, ids = F.topk(log_p, k=count, ret_typ="both", dtype="int32")
    return best, ids
