"""The seam between what a model computes and how. Models call operators only through this."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

from gluon_mp.ops.plain import attention, dense, lstm, output, residual
from gluon_mp.ops.plain.precision import HALF_MULTIPLE

Operator = Callable[..., Any]


class Kernels(NamedTuple):
    """One form of each operator. The plain forms say what each does."""

    name: str = "plain"
    multiple: int = 1  # Batches are padded to a multiple of this many tokens.
    exact: bool = False  # The bits depend on no threads, and a gradient is whole when it is added.
    embed: Operator = dense.embed
    dense: Operator = dense.dense
    drop_and_add: Operator = residual.drop_and_add
    add_and_norm: Operator = residual.add_and_norm
    attention_at: Operator = attention.attention_at
    attention: Operator = attention.attention
    encoder_lstm: Operator = lstm.encoder_lstm
    decoder_lstm: Operator = lstm.decoder_lstm
    attention_lstm: Operator = lstm.attention_lstm
    output_loss: Operator = output.output_loss
    best_words: Operator = output.best_words
    # For float32 arrays. Their plain forms are in core/, which must serve any arrays.
    adam: Operator | None = None
    sum_of_squares: Operator | None = None


PLAIN = Kernels()
_PRODUCTS = ("dense", "encoder_lstm", "decoder_lstm", "attention_lstm", "output_loss", "best_words")
_IN_HALF: dict[str, Any] = {
    name: functools.partial(getattr(PLAIN, name), half=True) for name in _PRODUCTS
}
HALF = PLAIN._replace(name="plain, in float16", multiple=HALF_MULTIPLE, **_IN_HALF)
