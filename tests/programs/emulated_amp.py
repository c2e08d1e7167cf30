"""The commands under MXNet's real AMP, on CPUs.

AMP casts as it would on a GPU. The products that have no float16 CPU kernel check their inputs'
types as those kernels do, compute in float32, and round the result.
"""

import sys

import numpy as np

from gluon_mp import cli
from gluon_mp.models import bert as model
from gluon_mp.models.gnmt_layers import AttentionCell
from gluon_mp.training import command

from mxnet import nd  # isort: skip
from mxnet.contrib.amp import amp  # isort: skip


def in_float32(operator):
    def emulated(*inputs, **settings):
        (dtype,) = {array.dtype for array in inputs if array is not None}
        inputs = [None if array is None else nd.amp_cast(array, "float32") for array in inputs]
        outputs = operator(*inputs, **settings)
        if isinstance(outputs, list):
            return [nd.amp_cast(output, dtype) for output in outputs]
        return nd.amp_cast(outputs, dtype)

    return emulated


def cast_as_on_gpus(value, dtype):
    is_float = isinstance(value, nd.NDArray) and value.dtype in (np.float16, np.float32)
    return nd.amp_cast(value, dtype=dtype) if is_float and value.dtype != dtype else value


for module, names in {
    nd: ["FullyConnected", "RNN", "batch_dot"],
    nd.contrib: ["interleaved_matmul_selfatt_qk", "interleaved_matmul_selfatt_valatt"],
}.items():
    for name in names:
        setattr(module, name, in_float32(getattr(module, name)))
amp._cast_symbol_NDArray = cast_as_on_gpus
AttentionCell.hybridize = lambda _: None  # Its symbols would bypass the emulation.
model._is_gpu = lambda _: True
command._start_mixed_precision = lambda _: amp.init()
sys.exit(cli.main())
