"""Identical replicas of a network on every context."""

import warnings
from collections.abc import Sequence
from typing import Any

import mxnet as mx
import numpy as np

from gluon_mp.base import mxnet_private
from gluon_mp.core.refusals import check_array_mode
from gluon_mp.core.sharding import Batch, as_contexts
from gluon_mp.replicas.random_numbers import seed_mxnet


def initialize(
    net: mx.gluon.Block,
    contexts: mx.Context | Sequence[mx.Context],
    *,
    init: mx.init.Initializer | str | None = None,
    seed: int | None = None,
    sample: Any = None,
    force_reinit: bool = False,
) -> None:
    """Put the same weights on every context. Call it before you create the Trainer.

    Parameters that have values keep them and are moved, unless `force_reinit`. The others are drawn
    from their own initializer, or else from `init`; one `seed` gives the same weights on any
    contexts. If some shapes are deferred, `sample` is needed: an input of `net`, or a tuple of
    inputs.

    >>> net = mx.gluon.nn.Dense(2)
    >>> initialize(net, [mx.cpu(1), mx.cpu(2)], seed=0, sample=np.ones((1, 3), "float32"))
    >>> net.weight.shape, net.weight.list_ctx()
    ((2, 3), [cpu(1), cpu(2)])
    """
    check_array_mode()
    contexts = as_contexts(contexts)
    params = mxnet_private.named_parameters(net)
    kept = {
        param
        for param in params.values()
        if not force_reinit
        and (mxnet_private.has_values(param) or mxnet_private.is_deferred(param))
    }
    if init is not None and all(p in kept or p.init is not None for p in params.values()):
        warnings.warn(
            "No parameter takes init: each was initialized or loaded before, or has an initializer "
            "of its own. To draw all weights anew, pass force_reinit=True.",
            stacklevel=2,
        )
    numpy_state = np.random.get_state()
    if seed is not None:
        seed_mxnet(seed)
        np.random.seed(seed % 2**32)  # Orthogonal draws from NumPy.
    try:
        for param in params.values():
            if param not in kept:
                param.initialize(None, contexts, init or mx.init.Uniform(), force_reinit)
            elif mxnet_private.has_values(param):
                mxnet_private.replicate(param, contexts)
            else:
                param.reset_ctx(contexts)
        if sample is not None and not all(map(mxnet_private.has_values, params.values())):
            inputs = sample if isinstance(sample, tuple | list) else [sample]
            # In predict mode, dropout draws no numbers between one layer's weights and the next's.
            with mx.autograd.pause(train_mode=False):
                net(*Batch(tuple(inputs), axis=None).on(contexts[0]))
    finally:
        if seed is not None:
            np.random.set_state(numpy_state)
    if deferred := [name for name, param in params.items() if not mxnet_private.has_values(param)]:
        raise ValueError(
            f"The shapes of {', '.join(deferred)} are deferred. Pass sample=, an input that "
            "reaches these layers, or give them in_units."
        )
