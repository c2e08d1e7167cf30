"""Running a user's loop so that two runs can be compared, and keeping what its optimizers got.

While it runs, parts of MXNet are replaced for the whole process.
"""

import contextlib
import functools
import random
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple
from unittest import mock

import mxnet as mx
import numpy as np
from mxnet.gluon import Parameter, Trainer

from gluon_mp.base import mxnet_private
from gluon_mp.core.probe import keeping_host_generators
from gluon_mp.core.sharding import Batch
from gluon_mp.replicas.random_numbers import seed_mxnet

_MOST_UPDATES = 100  # Each keeps a copy of the gradients.


class Update(NamedTuple):
    """Of one parameter."""

    gradient: np.ndarray  # As the optimizer scales it.
    rate: float
    drifted: bool  # Whether its replicas differed afterwards.
    is_half: bool


class Trace(NamedTuple):
    updates: dict[str, list[Update]]
    weights: dict[str, np.ndarray]  # At the end, without BatchNorm's statistics.
    has_batch_norm: bool
    contexts: set[mx.Context]  # Of the trained weights.
    was_shortened: bool  # Whether the loop cut its batches in a way that can shorten them.

    def at(self, name: str, number: int) -> Update | None:
        own = self.updates.get(name, [])
        return own[number] if number < len(own) else None


def trace(run: Callable[[], Any], short_batches: Sequence[int] = (), noise: int = 0) -> Trace:
    """Batches lose all but so many rows, in turn. `noise` seeds what forward passes draw."""
    updates: dict[Parameter, list[Update]] = {}
    limits: list[int] = []

    def made() -> int:
        return max(map(len, updates.values()), default=0)

    def most_rows() -> int:
        limits.append(short_batches[made() % len(short_batches)])
        return limits[-1]

    with contextlib.ExitStack() as stack:
        stack.enter_context(mxnet_private.around_all_updates(functools.partial(_keep, updates)))
        stack.enter_context(_without_dropout())
        stack.enter_context(_with_seeds(noise, made))
        if short_batches:
            stack.enter_context(_shortened(most_rows))
        returned = run()
    nets = [returned] if isinstance(returned, mx.gluon.Block) else returned
    if not isinstance(nets, list | tuple) or not updates:
        raise ValueError("The function must build a net, make a few updates, and return the net.")
    names = {
        param: f"{at}.{name}" if len(nets) > 1 else name
        for at, net in enumerate(nets)
        for name, param in mxnet_private.named_parameters(net).items()
    }
    if others := [param.name for param in updates if param not in names]:
        raise ValueError(f"{others[0]} is trained, and is in no net that was returned.")
    fixed = [param for param in names if "running_" not in param.name]
    return Trace(
        {names[param]: updates[param] for param in names if param in updates},
        {names[param]: param.list_data()[0].asnumpy() for param in fixed},
        any(map(mxnet_private.batch_norms, nets)),
        {context for param in updates for context in param.list_ctx()},
        bool(limits),
    )


def _keep(
    updates: dict[Parameter, list[Update]], trainer: Trainer, update: Callable[[], None]
) -> None:
    params = mxnet_private.trainer_parameters(trainer)
    trained = [param for param in params if param.grad_req != "null"]
    used = [param for param in trained if any(map(mxnet_private.is_fresh, param.list_data()))]
    before = [(param.list_data()[0].copy(), param.list_grad()[0].asnumpy()) for param in used]
    update()
    is_half = any(gradient.dtype == np.float16 for _, gradient in before)
    for param, (weight, gradient) in zip(used, before):
        first, *others = (replica.asnumpy() for replica in param.list_data())
        drifted = not all(np.array_equal(first, other, equal_nan=True) for other in others)
        scaled = gradient.astype(np.float32) * trainer.optimizer.rescale_grad
        own = updates.setdefault(param, [])
        own.append(Update(scaled, trainer.learning_rate * param.lr_mult, drifted, is_half))
        if len(own) > _MOST_UPDATES:
            raise ValueError(f"Make at most {_MOST_UPDATES} updates while you verify. Three do.")
        for replica in param.list_data():
            weight.copyto(replica)


@contextlib.contextmanager
def _without_dropout() -> Iterator[None]:
    """Predict mode would also change BatchNorm, and the fused RNN has no backward pass in it."""

    def dropout(usual: Any, data: Any = None, _: float = 0, *more: Any, **named: Any) -> Any:
        return usual(data, 0, *more, **{key: named[key] for key in named if key != "p"})

    def rnn(usual: Any, *given: Any, **named: Any) -> Any:
        return usual(*given, **named | {"p": 0})

    with contextlib.ExitStack() as stack:
        for module in (mx.nd, mx.sym):
            for name, without in {"Dropout": dropout, "RNN": rnn}.items():
                replaced = functools.partial(without, getattr(module, name))
                stack.enter_context(mock.patch.object(module, name, replaced))
        yield


@contextlib.contextmanager
def _with_seeds(noise: int, made: Callable[[], int]) -> Iterator[None]:
    """Initial weights follow from their shape, however the loop seeds or orders them."""
    initialize = mx.init.Initializer.__call__

    def seed_all(*numbers: int) -> None:
        seed_mxnet(*numbers)
        random.seed(seed := zlib.crc32(str(numbers).encode()))
        np.random.seed(seed)

    def by_shape(initializer: Any, description: Any, array: Any) -> None:
        seed_all(*array.shape)
        initialize(initializer, description, array)

    def aside(*given: Any) -> None:  # MXNet's generators are per thread.
        with keeping_host_generators(), ThreadPoolExecutor(1) as thread:
            thread.submit(by_shape, *given).result()

    @contextlib.contextmanager
    def recording() -> Iterator[None]:
        with keeping_host_generators():
            seed_all(noise, made(), 1)
            yield
        seed_mxnet(made())

    with keeping_host_generators():
        seed_all(0)
        usual = mxnet_private.around_recording(recording)
        try:
            with mock.patch.object(mx.init.Initializer, "__call__", aside):
                yield
        finally:
            mxnet_private.around_recording(usual)


@contextlib.contextmanager
def _shortened(most: Callable[[], int]) -> Iterator[None]:
    count_rows, split_and_load = Batch.count_rows, mx.gluon.utils.split_and_load

    def load(data: Any, ctx_list: Any, batch_axis: int = 0, even_split: bool = True) -> Any:
        rows = (slice(None),) * batch_axis + (slice(most()),)
        return split_and_load(data[rows], ctx_list, batch_axis, even_split)

    with (
        mock.patch.object(Batch, "count_rows", lambda batch: min(count_rows(batch), most())),
        mock.patch.object(mx.gluon.utils, "split_and_load", load),
    ):
        yield
