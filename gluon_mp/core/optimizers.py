"""The optimizers that `--optimizer` names, and updating many tensors in one call."""

import sys

import mxnet as mx

from gluon_mp.base.errors import UserError
from gluon_mp.core.adam import AT_ONCE, LAMB, Adam, AdamW
from gluon_mp.core.refusals import DIVERGING
from gluon_mp.ops.kernels import Operator

ANY_NUMBER = sys.maxsize  # The `aggregate_num` of our optimizers, which make their own batches.
# MXNet's test stubs, and one for matrices only.
_NOT_GENERAL = {"test", "ccsgd", "groupadagrad"}
_BERT_ADAM = "gluonnlp.optimizer.bert_adam.BERTAdam"


def create_optimizer(name: str, *, wd: float = 0.0, **adam: float) -> mx.optimizer.Optimizer:
    """`adam` holds the settings that only Adam and its variants take. The loop sets the rate."""
    name = name.lower()
    if name in ("adamw", "bertadam"):
        return AdamW(bias_correction=name == "adamw", wd=wd, **adam)
    if name in ("adam", "lamb"):
        return (Adam if name == "adam" else LAMB)(wd=wd, **adam)
    stock = {n for n, kind in mx.optimizer.Optimizer.opt_registry.items() if kind not in DIVERGING}
    known = sorted({*stock, "adamw", "bertadam"} - _NOT_GENERAL)
    if name not in known:
        raise UserError(f"--optimizer {name} is not one of {', '.join(known)}.")
    return mx.optimizer.create(name, wd=wd)


def aggregate(optimizer: mx.optimizer.Optimizer) -> None:
    """Make an optimizer update many tensors per call, if it can. Call it before the Trainer.

    That spares the host, which is what GPUs wait for. On CPUs these operators are the slower ones.
    A user's subclass may expect one tensor at a time, so it is left as it is.
    """
    kind = type(optimizer)
    if kind is mx.optimizer.Adam:
        optimizer.__class__ = Adam  # Not a copy, because its owner may go on setting its rate.
    if kind in (mx.optimizer.Adam, Adam, AdamW, LAMB):
        optimizer.aggregate_num = ANY_NUMBER
    elif kind is mx.optimizer.SGD or f"{kind.__module__}.{kind.__name__}" == _BERT_ADAM:
        optimizer.aggregate_num = AT_ONCE  # MXNet's LAMB is at its limit already.


def use_kernel(optimizer: mx.optimizer.Optimizer, kernel: Operator) -> None:
    """Let our Adam or AdamW update with `Kernels.adam`. Call it before the Trainer."""
    if type(optimizer) in (Adam, AdamW) and not optimizer.clip_gradient:
        optimizer.kernel, optimizer.aggregate_num = kernel, ANY_NUMBER
