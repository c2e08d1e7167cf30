"""Our models through TrainStep, or through a bare MXNet loop, set up as the commands do it."""

import functools
import sys

import gluon_mp
from gluon_mp.cluster.devices import reuse_freed_memory
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import run_job
from gluon_mp.core.optimizers import create_optimizer
from gluon_mp.core.sharding import to_context
from gluon_mp.interop import bert_names as bert_weights
from gluon_mp.interop import gnmt_params as gnmt_weights
from gluon_mp.interop.hub import Pretrained, architecture
from gluon_mp.models.bert import Classifier, Dropout
from gluon_mp.models.gnmt import GNMT, Architecture
from gluon_mp.models.weights import place_weights
from gluon_mp.tasks.classification.task import WEIGHT_DECAY, row_losses

from turns import serve
from workload import DROPOUT, MINILM, SMOOTHING, UNITS, Workload

import mxnet as mx  # isort: skip  After gluon_mp, which sets its threads.


def build(workload, contexts):
    if workload.is_gnmt:
        net = GNMT(Architecture(*workload.words, UNITS, 2, 1, residual=True), DROPOUT)
        place_weights(net, gnmt_weights.draw(net, seed=0), contexts)
        loss = functools.partial(net.masked_losses, smoothing=SMOOTHING)
        return net, create_optimizer("adam"), loss
    pretrained = Pretrained(MINILM)
    shape = architecture(pretrained.config(), outputs=2)
    net = Classifier(shape, Dropout(0.1, 0.1))
    weights = bert_weights.from_transformers(pretrained.weights(), shape, MINILM)
    place_weights(net, bert_weights.draw_head(shape, seed=0) | weights, contexts)
    optimizer = create_optimizer("adamw", wd=WEIGHT_DECAY, learning_rate=3e-5)
    return net, optimizer, lambda *shard: row_losses(net(*shard[:3]), shard[3])


def bare_loop(net, optimizer, loss):
    """One context, no clip, no count and no checks."""
    trainer = mx.gluon.Trainer(net.collect_params(), optimizer)

    def update(*arrays):
        shard = [to_context(array, mx.cpu()) for array in arrays]
        with mx.autograd.record():
            losses = loss(*shard)[0]
        losses.backward()
        trainer.step(len(losses))

    return update


def main(path, mode="step", contexts="1", processes="1"):
    def contend(job):
        workload = Workload(path)
        parts = build(workload, job.contexts)
        if mode == "bare":
            update = bare_loop(*parts)
        else:
            update = gluon_mp.TrainStep(*parts, max_norm=1.0, kvstore=job.new_store(), seed=0)
        work = workload.work(update, mx.nd.waitall)
        if job.workers.rank == 0:
            serve(lambda turn: work(job.workers.decide(lambda: turn)))
        while (turn := job.workers.decide(lambda: None)) is not None:
            work(turn)

    reuse_freed_memory()
    flags = DeviceFlags(cpu_contexts=int(contexts), processes=int(processes))
    run_job(flags, [sys.executable, *sys.argv], contend)


if __name__ == "__main__":
    main(*sys.argv[1:])
