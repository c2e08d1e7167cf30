"""Dense layers and embeddings, and the layer onto the vocabulary with what is done with it."""

from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.plain.precision import Precision

_FEW = 8  # Rows of a table, or outputs of a layer: token types, and most heads.


def embed(precision: Precision, ids: Array, table: Array, *, words: int, units: int) -> Array:
    """The table's row for each int32 id."""
    F = namespace(ids)
    if words > _FEW:
        return precision.lower(F.Embedding(ids, table, input_dim=words, output_dim=units))
    # On GPUs, `Embedding` sorts the ids and then adds each row's gradients one after another.
    return precision.lower(F.dot(F.stop_gradient(F.one_hot(ids, depth=words)), table))


def dense(
    precision: Precision,
    inputs: Array,
    weight: Array,
    bias: Array | None,
    *,
    outputs: int,
    activation: str | None = None,
) -> Array:
    """On the last axis. `weight` is (outputs, inputs). It may end in gelu, relu, swish or tanh."""
    F, extra = namespace(inputs), -outputs % precision.multiple if outputs > _FEW else 0
    weights = [precision.weight(part) for part in (weight, bias) if part is not None]
    result = F.FullyConnected(
        inputs,
        *(_with_zero_rows(part, extra) for part in weights),
        num_hidden=outputs + extra,
        no_bias=bias is None,
        flatten=False,
    )
    if extra:
        result = F.slice_axis(result, axis=-1, begin=0, end=outputs)
    if activation == "swish":
        return F.elemwise_mul(result, F.sigmoid(result))
    if activation == "gelu":
        return F.LeakyReLU(result, act_type="gelu")
    return F.Activation(result, act_type=activation) if activation else result


def output_loss(
    precision: Precision,
    hidden: Array,
    weight: Array,
    bias: Array,
    labels: Array,
    *,
    words: int,
    smoothing: float = 0.0,
) -> Array:
    """Each token's float32 cross-entropy with its int32 label, `smoothing` of it on all words.

    The (tokens, words) matrix is most of the memory, so it stays in the precision. That rounds the
    log-probabilities about as much as the logits are rounded already.
    """
    F = namespace(hidden)
    log_p = F.log_softmax(dense(precision, hidden, weight, bias, outputs=words))
    losses = -precision.widen(F.pick(log_p, labels))
    if not smoothing:
        return losses
    return (1 - smoothing) * losses - smoothing / words * precision.row_sums(log_p)


def best_words(
    precision: Precision, hidden: Array, weight: Array, bias: Array, *, words: int, count: int
) -> tuple[Array, Array]:
    """The float32 log-probabilities and int32 ids of each token's likeliest words, best first.

    The tokens are (tokens, units), or in a search (rows, 1, units).
    """
    F = namespace(hidden)
    hidden = F.flatten(hidden)
    log_p = F.log_softmax(precision.widen(dense(precision, hidden, weight, bias, outputs=words)))
    best, ids = F.topk(log_p, k=count, ret_typ="both", dtype="int32")
    return best, ids


def _with_zero_rows(weight: Array, count: int) -> Array:
    if not count:
        return weight
    F = namespace(weight)
    zeros = F.zeros_like(F.slice_axis(weight, axis=0, begin=0, end=1))
    return F.concat(weight, F.stop_gradient(F.repeat(zeros, repeats=count, axis=0)), dim=0)
