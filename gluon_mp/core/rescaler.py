"""The gradient of the mean loss over all real tokens of an update, however it is cut."""

import warnings
from typing import Any

import mxnet as mx
import numpy as np
from mxnet import autograd, nd
from mxnet.ndarray import NDArray

from gluon_mp.base import mxnet_private
from gluon_mp.comm.kvstores import WorkerStore, workers_behind
from gluon_mp.core.clipping import scale_in_place
from gluon_mp.core.sharding import to_context

# These keep state, or draw noise, once per call and not per replica.
_DIVERGING = (mx.optimizer.Nadam, mx.optimizer.SGLD, mx.optimizer.LBSGD)


class LossRescaler:
    """Runs the backward passes of one update, and reduces them to the per-token mean gradient.

    Call `backward` for each shard, on any contexts and any number of times, and then
    `allreduce_grads`. A context that got no shard adds zero and still updates. The losses are
    multiplied by `loss_scale` for the backward pass, and the gradients divided by it again.

    >>> net = mx.gluon.nn.Dense(1, in_units=1, use_bias=False, weight_initializer="ones")
    >>> net.initialize(ctx=[mx.cpu(0), mx.cpu(1)])
    >>> trainer = mx.gluon.Trainer(net.collect_params(), "sgd", update_on_kvstore=False)
    >>> rescaler = LossRescaler(trainer)
    >>> with autograd.record():
    ...     losses = net(nd.array([[1], [3], [100]]))
    >>> rescaler.backward(losses, mask=nd.array([[1], [1], [0]]))
    >>> rescaler.allreduce_grads()
    (2.0, 2)
    >>> trainer.update(1)
    """

    def __init__(self, trainer: mx.gluon.Trainer, *, loss_scale: float = 1.0) -> None:
        self.loss_scale = loss_scale
        self._trainer = trainer
        params = mxnet_private.trainer_parameters(trainer)
        _check_trainer(trainer, params)
        self._all_params = list(dict.fromkeys(params))
        self._contexts = params[0].list_ctx()
        store = self._store = mxnet_private.start_kvstore(trainer)
        nd.waitall()
        if store is None and len(self._contexts) > 1:
            raise ValueError('With kvstore=None nothing is reduced. Use kvstore="device".')
        self._workers = workers_behind(store)
        if len(self._contexts) * self._workers.size > 1:
            _check_replicable(trainer.optimizer, params)
        self.reset()

    def reset(self) -> None:
        """Forget the shards of an update that will not be finished."""
        self._shards: list[tuple[NDArray, NDArray]] = []
        self._earlier: dict[tuple[mx.gluon.Parameter, mx.Context], NDArray] = {}

    def backward(self, losses: NDArray, mask: Any) -> None:
        """Add one shard: its recorded, unreduced losses, and 1 or 0 for each, 1 where real."""
        if losses.shape != np.shape(mask):
            raise ValueError(
                f"The losses have shape {losses.shape} and the mask {np.shape(mask)}. Pass one "
                "loss per token, not summed or averaged; Gluon's loss blocks average over all "
                "axes but the first."
            )
        context = losses.context
        if context not in self._contexts:
            raise ValueError(f"The losses are on {context}; the model is on {self._contexts}.")
        with autograd.pause():
            if not self._shards:
                self._begin()
            elif any(earlier.context == context for earlier, _ in self._shards):
                self._set_aside(context)
            mask = to_context(mask, context).detach().astype(losses.dtype, copy=False)
            weights = mask if self.loss_scale == 1 else mask * self.loss_scale
        losses.backward(weights)
        self._shards.append((losses.detach(), mask))

    def allreduce_grads(self) -> tuple[float, int]:
        """Leave the mean gradient on every context. Returns the mean loss and the token count."""
        loss, count = self._allreduce_sums()
        with autograd.pause():
            for param in self._params:
                for grad in param.list_grad():
                    scale_in_place(grad, 1 / (max(count, 1) * self.loss_scale))
        return loss, count

    @property
    def _params(self) -> list[mx.gluon.Parameter]:
        return [param for param in self._all_params if param.grad_req != "null"]

    def _allreduce_sums(self) -> tuple[float, int]:
        """`allreduce_grads` without the division, which TrainStep leaves to the optimizer."""
        try:
            with autograd.pause():
                if not self._shards:
                    self._begin()
                used = [self._complete(param) for param in self._params]
                self._trainer.allreduce_grads()
                if isinstance(self._store, WorkerStore):
                    self._store.flush()
                loss, count, *users = self._workers.total([*self._local_sums(), *used])
        finally:
            self.reset()
        unused = [param.name for param, user in zip(self._params, users) if not user]
        if count and unused:
            raise RuntimeError(
                f"No shard of this update used {', '.join(unused)}. Freeze what the loss does not "
                'depend on, with grad_req = "null".'
            )
        return float(loss / max(count, 1)), int(count)

    def _begin(self) -> None:
        for param in self._params:
            for weight in param.list_data():
                mxnet_private.set_fresh(weight, False)  # A skipped update leaves it set.
            if param.grad_req == "add":
                param.zero_grad()

    def _set_aside(self, context: mx.Context) -> None:
        """Save what the next backward pass would overwrite.

        Switching to grad_req="add" would save memory, but it fails for sparse gradients, and
        some operators overwrite such a gradient silently.
        """
        for param in self._params:
            if param.grad_req == "write" and mxnet_private.is_fresh(param.data(context)):
                earlier = self._earlier.get((param, context))
                if earlier is None:
                    self._earlier[param, context] = param.grad(context).copy()
                else:
                    _add_to(earlier, param.grad(context))
                mxnet_private.set_fresh(param.data(context), False)

    def _complete(self, param: mx.gluon.Parameter) -> bool:
        """Give each replica the sum of its shards' gradients. Returns whether any had one."""
        used = False
        for context, weight, grad in zip(self._contexts, param.list_data(), param.list_grad()):
            fresh, earlier = mxnet_private.is_fresh(weight), self._earlier.get((param, context))
            if earlier is not None and fresh:
                _add_to(grad, earlier)
            elif earlier is not None:
                earlier.copyto(grad)
            elif not fresh:
                nd.zeros_like(grad, out=grad)  # Multiplying by zero would keep a NaN.
            used = used or fresh or earlier is not None
            mxnet_private.set_fresh(weight, True)
        return used

    def _local_sums(self) -> tuple[float, int]:
        loss, count = 0.0, 0
        for losses, mask in self._shards:
            real = mask.asnumpy()
            if not ((real == 0) | (real == 1)).all():
                raise ValueError("The mask may hold only 0 and 1. Put weights into the losses.")
            with np.errstate(invalid="ignore"):
                loss += float(losses.asnumpy()[real == 1].sum(dtype=float))
            count += np.count_nonzero(real)
        return loss, count


def _add_to(total: NDArray, part: NDArray) -> None:
    if total.stype == "default":
        nd.elemwise_add(total, part, out=total)
    else:  # Sparse arrays cannot be added in place.
        nd.elemwise_add(total, part).copyto(total)


def _check_trainer(trainer: mx.gluon.Trainer, params: list[mx.gluon.Parameter]) -> None:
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
    if deferred := [param.name for param in params if not mxnet_private.has_values(param)]:
        raise ValueError(
            f"{', '.join(deferred)} have no values yet. "
            "Call gluon_mp.initialize(net, contexts, sample=...) first."
        )


def _check_replicable(optimizer: mx.optimizer.Optimizer, params: list[mx.gluon.Parameter]) -> None:
    if isinstance(optimizer, _DIVERGING):
        raise ValueError(
            f"MXNet's {type(optimizer).__name__} gives each replica another update, so they "
            "drift apart. Use another optimizer, such as Adam."
        )
    if statistics := [param.name for param in params if param.name.endswith("running_mean")]:
        warnings.warn(
            f"BatchNorm ({statistics[0]}) sees only its own shard, so the result depends on the "
            "number of devices. LayerNorm does not.",
            stacklevel=3,
        )
