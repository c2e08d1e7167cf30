"""Set-ups that would train a wrong model in silence."""

import warnings
from collections.abc import Sequence
from typing import Any

import mxnet as mx
from mxnet.gluon import Parameter, Trainer

from gluon_mp.base import launched, mxnet_private

# These keep state, or draw noise, once per call and not per replica.
DIVERGING = (mx.optimizer.Nadam, mx.optimizer.SGLD, mx.optimizer.LBSGD)


def check_array_mode() -> None:
    if mx.util.is_np_array():
        raise ValueError(
            "gluon_mp works on mx.nd arrays, as GluonNLP 0.10 does, and not under npx.set_np(). "
            "Remove that call, or call npx.reset_np() before you build the model."
        )


def check_initialized(params: Sequence[Parameter]) -> None:
    check_array_mode()
    deferred = [param.name for param in params if not mxnet_private.has_values(param)]
    if deferred or not params:
        raise ValueError(
            f"{', '.join(deferred) or 'The parameters'} have no values yet. "
            "Call gluon_mp.initialize(net, contexts, sample=...) first."
        )


def check_trainer(trainer: Trainer, params: Sequence[Parameter]) -> None:
    if mxnet_private.reduces_by_itself(trainer):
        raise ValueError(
            f"{type(trainer).__name__} hides its other workers, so their tokens cannot be "
            'counted. Use TrainStep(..., kvstore="horovod").'
        )
    if mxnet_private.updates_on_kvstore(trainer):
        raise ValueError(
            "Create the Trainer with update_on_kvstore=False. Otherwise it reduces and updates "
            "in one call, and nothing can be rescaled or clipped in between."
        )
    check_initialized(params)


def check_devices(optimizer: Any, store: Any, contexts: int, workers: int) -> None:
    if store is None and contexts > 1:
        raise ValueError('With kvstore=None nothing is reduced. Use kvstore="device".')
    if contexts * workers > 1 and isinstance(optimizer, DIVERGING):
        raise ValueError(
            f"MXNet's {type(optimizer).__name__} gives each replica another update, so they "
            "drift apart. Use another optimizer, such as Adam."
        )


def check_joins_launched_job(workers: int) -> None:
    if workers < launched.workers():
        raise ValueError(
            f"gluon-mp launch started {launched.workers()} processes, and this kvstore joins none "
            'of the others, so each would train a model of its own. Use kvstore="mpi", or '
            '"dist_sync" in a Trainer of your own.'
        )


def warn_of_batch_norm(name: str) -> None:
    warnings.warn(
        f"BatchNorm ({name}) sees only its own shard, so the result depends on how the batch is "
        "cut. TrainStep(..., shards=N) fixes the cut. LayerNorm and use_global_stats ignore it.",
        stacklevel=3,
    )
