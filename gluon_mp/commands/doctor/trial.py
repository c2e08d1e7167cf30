"""Timing one way to train BERT on GPUs, ours or GluonNLP's, in a process with its own memory."""

import dataclasses
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.base.console import print_result, show_messages
from gluon_mp.base.cuda_build import BULK_VARIABLE, POOL_STEP_VARIABLE, prepare_for
from gluon_mp.base.launched import own_python
from gluon_mp.cluster.devices import choose_contexts
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import Job, run_job
from gluon_mp.comm.workers import Workers
from gluon_mp.commands.doctor.test_models import Labeller, training
from gluon_mp.models.bert import Architecture
from gluon_mp.ops.choice import DType, choose_kernels
from gluon_mp.optimizers.choice import create_optimizer

MODELS = {
    "BERT-base": Architecture("bert", 30522, 128, 2, 768, 3072, 12, 12, 1e-12, 0),
    "BERT-Tiny": Architecture("bert", 30522, 64, 2, 128, 512, 2, 2, 1e-12, 0),
}
WARM_UP, TIMED = 2, 5


class Trial(NamedTuple):
    model: str
    rows: int
    length: int
    dtype: DType = "float32"
    stock: bool = False  # GluonNLP's model and optimizer, on one GPU.
    gpus: int = 1  # The first so many of this process's.
    processes: int = 1
    kvstore: Any = "device"

    def command(self) -> list[str]:
        return [*own_python("gluon_mp.commands.doctor.trial"), json.dumps(self)]

    def environment(self, given: Mapping[str, str] = os.environ) -> dict[str, str]:
        if not self.stock:
            return dict(given)
        # GluonNLP gets MXNet's own fusion and bulks, and the tightest pool for its fixed shapes.
        theirs = {name: value for name, value in given.items() if name != "MXNET_USE_FUSION"}
        return theirs | {BULK_VARIABLE: "15", POOL_STEP_VARIABLE: "20"}


class Outcome(NamedTuple):
    seconds: float  # Of an update.
    peak: int  # Bytes on the first GPU. MXNet's pool gives none back, so it is what is held.


def attempt(trial: Trial) -> Outcome | str:
    """Or why it failed."""
    child = subprocess.run(trial.command(), env=trial.environment(), capture_output=True, text=True)
    if child.returncode:
        return (child.stderr.strip().splitlines() or [f"exit status {child.returncode}"])[-1]
    return Outcome(*json.loads(child.stdout.splitlines()[-1]))


def main(trial: Trial) -> None:
    shape = dataclasses.replace(MODELS[trial.model], positions=trial.length)

    def ours(job: Job) -> None:
        free, rows = _free_bytes(), np.arange(trial.rows)
        optimizer, scale = create_optimizer("bertadam"), 1.0 if trial.dtype == "float16" else None
        model = Labeller(job, trial.rows, shape)
        with training(model, job, optimizer, max_norm=1.0, loss_scale=scale) as run:
            _report(lambda: run.update(rows), free)

    gpus = ",".join(map(str, range(trial.gpus)))
    flags = DeviceFlags(gpus=gpus, processes=trial.processes, kvstore=trial.kvstore)
    if trial.stock:
        free = _free_bytes()
        _report(_stock_update(shape, trial.rows, trial.dtype), free)
    elif trial.gpus == 1:  # Its parent may be one of a job's workers, and this is not.
        prepare_for(trial.dtype)
        (context,) = choose_contexts(flags)
        ours(Job(Workers(), [context], kernels=choose_kernels("auto", context, trial.dtype)))
    else:
        run_job(flags, trial.command(), ours, trial.dtype)


def _stock_update(shape: Architecture, rows: int, dtype: str) -> Callable[[], None]:
    """In float16 the whole model is cast, as in GluonNLP's pre-training. Its AMP saves less."""
    from gluonnlp import model

    encoder = model.BERTEncoder(
        num_layers=shape.layers,
        units=shape.units,
        hidden_size=shape.hidden_units,
        max_length=shape.positions,
        num_heads=shape.heads,
        dropout=0.1,
    )
    sizes = shape.words, shape.token_types, shape.units, shape.units
    bert = model.BERTModel(encoder, *sizes, use_decoder=False, use_classifier=False)
    net, criterion, gpu = (
        model.BERTClassifier(bert, 2, 0.1),
        mx.gluon.loss.SoftmaxCELoss(),
        mx.gpu(),
    )
    net.cast(dtype)
    net.initialize(mx.init.Zero(), gpu)
    net.hybridize()
    params, settings = net.collect_params(), {"multi_precision": dtype == "float16"}
    trainer = mx.gluon.Trainer(params, "bertadam", settings, update_on_kvstore=False)
    ids, labels = mx.nd.ones((rows, shape.positions), gpu), mx.nd.ones(rows, gpu)
    lengths = mx.nd.full(rows, shape.positions, gpu, dtype)

    def update() -> None:
        with mx.autograd.record():
            loss = criterion(net(ids, ids, lengths).astype("float32"), labels).mean()
        loss.backward()
        grads = [param.grad() for param in params.values()]
        mx.nd.multi_sum_sq(*grads, num_arrays=len(grads)).asnumpy()  # The norm, for the clip.
        trainer.update(1)

    return update


def _free_bytes() -> int:
    mx.nd.ones(1, mx.gpu()).wait_to_read()  # So that CUDA's own memory counts for nobody.
    return int(mx.context.gpu_memory_info()[0])


def _report(update: Callable[[], object], free: int) -> None:
    seconds = []
    for _ in range(WARM_UP + TIMED):
        started = time.perf_counter()
        update()
        mx.nd.waitall()
        seconds.append(time.perf_counter() - started)
    print_result(json.dumps(Outcome(statistics.median(seconds[WARM_UP:]), free - _free_bytes())))


if __name__ == "__main__":
    show_messages()
    main(Trial(*json.loads(sys.argv[1])))
