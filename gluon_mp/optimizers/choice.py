"""The optimizers that `--optimizer` names."""

import mxnet as mx
from mxnet.optimizer import Adam

from gluon_mp.base.errors import UserError
from gluon_mp.optimizers.adam import LAMB, AdamW

# These keep state, or draw noise, once per call and not per replica.
DIVERGING = (mx.optimizer.Nadam, mx.optimizer.SGLD, mx.optimizer.LBSGD)
# MXNet's test stubs, and one for matrices only.
_NOT_GENERAL = {"test", "ccsgd", "groupadagrad"}


def create_optimizer(name: str, *, wd: float = 0.0, **adam: float) -> mx.optimizer.Optimizer:
    """`adam` holds the settings of Adam and its variants. The loop sets the learning rate."""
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
