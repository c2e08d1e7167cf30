"""The seam between what a model computes and how. Models call operators only through this."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from gluon_mp.ops.plain import attention, dense, lstm, positions, residual
from gluon_mp.ops.plain.precision import FLOAT16, FLOAT32, Precision

Operator = Callable[..., Any]


class Kernels(NamedTuple):
    """One form of each operator. The plain forms say what each does."""

    name: str
    precision: Precision  # Of the activations that operators take and give.
    embed: Operator
    add_positions: Operator
    dense: Operator
    drop_and_add: Operator
    add_and_norm: Operator
    attention: Operator
    attention_at: Operator
    encoder_lstm: Operator
    decoder_lstm: Operator
    attention_lstm: Operator
    output_loss: Operator
    best_words: Operator
    self_attention: Operator | None  # Without it, layers call `dense` and `attention`.
    exact: bool = False  # The bits depend on no threads, and a gradient is whole when it is added.
    # For float32 arrays. Its plain form is in optimizers/, which must serve any arrays.
    adam: Operator | None = None

    @property
    def multiple(self) -> int:
        """Batches are padded to a multiple of this many tokens."""
        return self.precision.multiple

    @property
    def time_axis(self) -> int:
        """Of the tokens between an encoder's layers."""
        return 0 if self.self_attention else 1


def _plain(precision: Precision) -> Kernels:
    return Kernels(
        "plain" if precision is FLOAT32 else f"plain, in {precision.dtype}",
        precision,
        embed=partial(dense.embed, precision),
        add_positions=partial(positions.add_positions, precision),
        dense=partial(dense.dense, precision),
        drop_and_add=partial(residual.drop_and_add, precision),
        add_and_norm=partial(residual.add_and_norm, precision),
        attention=partial(attention.attention, precision),
        attention_at=partial(attention.attention_at, precision),
        encoder_lstm=partial(lstm.encoder_lstm, precision),
        decoder_lstm=partial(lstm.decoder_lstm, precision),
        attention_lstm=partial(lstm.attention_lstm, precision),
        output_loss=partial(dense.output_loss, precision),
        best_words=partial(dense.best_words, precision),
        self_attention=partial(attention.self_attention, precision),
    )


PLAIN, HALF = _plain(FLOAT32), _plain(FLOAT16)
