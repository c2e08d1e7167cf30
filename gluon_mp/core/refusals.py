"""Set-ups that would train a wrong model in silence."""

import contextlib
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import mxnet as mx
import numpy as np
from mxnet.gluon import Parameter, Trainer

from gluon_mp.base import launched, mxnet_private
from gluon_mp.comm.kvstores import workers_behind
from gluon_mp.comm.workers import Workers
from gluon_mp.optimizers.choice import DIVERGING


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


def check_trainers(trainers: Sequence[Trainer]) -> None:
    if not trainers or not all(isinstance(trainer, Trainer) for trainer in trainers):
        raise ValueError("Pass a gluon.Trainer, or a list of them.")
    groups = [set(mxnet_private.trainer_parameters(trainer)) for trainer in trainers]
    if sum(map(len, groups)) > len(set.union(*groups)):
        raise ValueError("Two of the Trainers share a parameter. Give each parameter to one.")
    for trainer in trainers:
        _check_trainer(trainer, mxnet_private.trainer_parameters(trainer))
    if len({tuple(param.list_ctx()) for group in groups for param in group}) > 1:
        raise ValueError("The Trainers' parameters must all be on the same contexts.")


def _check_trainer(trainer: Trainer, params: Sequence[Parameter]) -> None:
    if mxnet_private.reduces_by_itself(trainer):
        raise ValueError(
            f"{type(trainer).__name__} hides its other workers, so their tokens cannot be "
            'counted. Use a gluon.Trainer, and give the LossRescaler kvstore="horovod".'
        )
    if mxnet_private.updates_on_kvstore(trainer):
        raise ValueError(
            "Create the Trainer with update_on_kvstore=False. Otherwise it reduces and updates "
            "in one call, and nothing can be rescaled or clipped in between."
        )
    if (scale := mxnet_private.gradient_scale(trainer)) != 1:
        raise ValueError(
            f"The optimizer has a rescale_grad of {scale:g}. Remove it: the rescaler divides "
            "the gradient by the update's real tokens, and by its loss_scale."
        )
    check_initialized(params)
    check_optimizer(trainer.optimizer, params)


def check_optimizer(optimizer: Any, params: Sequence[Parameter]) -> None:
    """A Trainer tells its optimizer its parameters, and a second Trainer overwrites that."""
    if optimizer.param_dict and list(optimizer.param_dict.values()) != list(params):
        raise ValueError(
            f"This {type(optimizer).__name__} object also serves other parameters, so their step "
            "counts, lr_mult and wd_mult would be mixed up. Create an optimizer for each Trainer "
            "or TrainStep."
        )
    epsilon = getattr(optimizer, "epsilon", None)
    if epsilon is not None and not optimizer.multi_precision and np.float16(epsilon) == 0:
        for param in params:
            if param.grad_req != "null" and np.dtype(param.dtype) == np.float16:
                raise ValueError(
                    f"{param.name} is float16, in which {type(optimizer).__name__}'s epsilon is 0, "
                    "so a weight with no gradient would become NaN. Create the optimizer with "
                    "multi_precision=True."
                )


def check_optimizer_state(trainer: Trainer) -> None:
    check_optimizer(trainer.optimizer, mxnet_private.trainer_parameters(trainer))
    if not mxnet_private.update_counts_agree(trainer):
        raise RuntimeError(
            "The optimizer has counted other steps on each context, so the replicas would drift "
            "apart. Trainer.load_states does that on other contexts than it saved on. Load those "
            "states on the one context that saved them, and call rescaler.save. From then on, use "
            "the rescaler's save and load, on any contexts."
        )


def check_devices(optimizer: Any, store: Any, contexts: int, workers: Workers) -> None:
    if store is None and contexts > 1:
        raise ValueError('With kvstore=None nothing is reduced. Use kvstore="device".')
    if contexts * workers.size > 1 and isinstance(optimizer, DIVERGING):
        raise ValueError(
            f"MXNet's {type(optimizer).__name__} gives each replica another update, so they "
            "drift apart. Use another optimizer, such as Adam."
        )
    if workers_behind(store).size < max(workers.size, launched.workers()):
        raise ValueError(
            "The job has several processes, and this kvstore joins none "
            "of the others, so each would train a model of its own. Give the TrainStep or "
            'LossRescaler kvstore="mpi".'
        )


def check_one_batch(fingerprints: Sequence[int]) -> None:
    for rank, fingerprint in enumerate(fingerprints):
        if fingerprint != fingerprints[0]:
            raise ValueError(
                f"Ranks 0 and {rank} passed different batches, so rows would be dropped. Every "
                "process passes the whole batch, and the step takes its share: use one sampler "
                "seed everywhere, and do not divide the data by rank."
            )


@contextlib.contextmanager
def naming_a_cleared_graph() -> Iterator[None]:
    try:
        yield
    except mx.MXNetError as error:
        if "AGInfo" not in str(error):
            raise
        raise RuntimeError(
            "This micro-batch's graph was not recorded, or a backward pass has cleared it. Compute "
            "the losses under autograd.record(), and remove any loss.backward(). The graphs of "
            "one context share their frozen parameters, so call backward on each micro-batch "
            "before you record the next."
        ) from error


def warn_of_batch_norm(name: str) -> None:
    warnings.warn(
        f"BatchNorm ({name}) sees only its own micro-batch, so the result depends on how the batch "
        "is cut. TrainStep(..., shards=N) fixes the cut. LayerNorm and use_global_stats ignore it.",
        stacklevel=3,
    )
