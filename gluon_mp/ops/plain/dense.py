"""Dense layers and embeddings."""

from gluon_mp.ops.arrays import Array, namespace
from gluon_mp.ops.plain.precision import HALF_MULTIPLE, in_precision


def dense(
    inputs: Array,
    weight: Array,
    bias: Array | None,
    *,
    outputs: int,
    activation: str | None = None,
    half: bool = False,
) -> Array:
    """On the last axis. `weight` is (outputs, inputs). It may end in gelu, relu, swish or tanh."""
    F = namespace(inputs)
    extra = -outputs % HALF_MULTIPLE if half else 0
    weights = [_with_zero_rows(part, extra) for part in (weight, bias) if part is not None]

    def product(*arrays: Array) -> Array:
        return F.FullyConnected(
            *arrays, num_hidden=outputs + extra, no_bias=bias is None, flatten=False
        )

    (result,) = in_precision(half, product, inputs, *weights)
    if extra:
        result = F.slice_axis(result, axis=-1, begin=0, end=outputs)
    if activation == "swish":
        return F.elemwise_mul(result, F.sigmoid(result))
    if activation == "gelu":
        return F.LeakyReLU(result, act_type="gelu")
    return F.Activation(result, act_type=activation) if activation else result


def embed(ids: Array, table: Array, *, words: int, units: int) -> Array:
    """The table's row for each int32 id."""
    return namespace(ids).Embedding(ids, table, input_dim=words, output_dim=units)


def _with_zero_rows(weight: Array, count: int) -> Array:
    if not count:
        return weight
    F = namespace(weight)
    zeros = F.zeros_like(F.slice_axis(weight, axis=0, begin=0, end=1))
    return F.concat(weight, F.repeat(zeros, repeats=count, axis=0), dim=0)
