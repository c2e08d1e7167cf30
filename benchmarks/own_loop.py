"""What the primitives cost in a loop of one's own, beside TrainStep and beside plain Gluon.

With --standin it counts an update's launches and syncs on four stand-in GPUs instead.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import gluon_mp

import turns

import mxnet as mx  # isort: skip  After gluon_mp, which prepares its import.

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests"))

from standin import machine, meter  # noqa: E402

UPDATES_PER_TURN = 20
FORMS = {"The primitives": "primitives", "TrainStep": "step", "Plain Gluon": "unported"}
RANDOM = np.random.default_rng(0)


class Biases(mx.gluon.HybridBlock):
    """Next to no arithmetic, so that the time is that of the update itself."""

    def __init__(self):
        super().__init__()
        for at in range(200):
            setattr(self, f"b{at}", self.params.get(f"b{at}", shape=(1, 16)))

    def hybrid_forward(self, F, x, **biases):
        return F.broadcast_add(x, F.add_n(*biases.values()))


def small_tensors():
    net = Biases()
    net.hybridize()
    return net, lambda x: (net(x).square(), np.ones(x.shape)), (RANDOM.random((32, 16), "float32"),)


def lstm_tagger():
    net = mx.gluon.nn.HybridSequential()
    net.add(mx.gluon.nn.Embedding(5000, 100), mx.gluon.rnn.LSTM(128, 1, "NTC", bidirectional=True))
    net.add(mx.gluon.nn.Dense(9, flatten=False))
    net.hybridize()
    mask = (np.arange(25) < RANDOM.integers(5, 26, (32, 1))).astype("float32")
    batch = *(RANDOM.integers(most, size=mask.shape, dtype="int32") for most in (5000, 9)), mask
    return net, lambda words, tags, mask: (-net(words).log_softmax().pick(tags), mask), batch


def update_of(model, form, contexts):
    net, loss_fn, batch = model()
    gluon_mp.initialize(net, contexts, init=mx.init.Xavier(), seed=0, sample=batch[0])
    params = net.collect_params()
    if form == "step":
        step = gluon_mp.TrainStep(net, mx.optimizer.Adam(), loss_fn, max_norm=1)
        return lambda: step(*batch)
    trainer = mx.gluon.Trainer(params, "adam", update_on_kvstore=False)

    def unported():
        with mx.autograd.record():
            losses, mask = loss_fn(*(mx.nd.array(part, dtype=part.dtype) for part in batch))
            loss = (losses * mask).sum() / mask.sum()
        loss.backward()
        mx.gluon.utils.clip_global_norm([param.grad() for param in params.values()], 1)
        trainer.step(1)
        return loss.asscalar()

    if form == "unported":
        return unported
    rescaler = gluon_mp.LossRescaler(trainer)

    def primitives():
        for shard in gluon_mp.split_batch(batch, contexts):
            with mx.autograd.record():
                losses, mask = loss_fn(*shard)
            rescaler.backward(losses, mask)
        rescaler.allreduce_grads()
        gluon_mp.clip_grad_global_norm(params, 1)
        trainer.update(1)

    return primitives


def make(update, count=UPDATES_PER_TURN):
    for _ in range(count):
        update()
    mx.nd.waitall()
    return count


def count_on_gpus(form):
    """Over a hundred updates, which includes one round of the checks."""
    update = update_of(small_tensors, form, [mx.gpu(at) for at in range(4)])
    make(update)
    before, count, after = meter.first_card(), make(update, 100), meter.first_card()
    print(
        *(f"{(after[name] - before[name]) / count:.1f}" for name in ("launches", "syncs")),
        sep=" | ",
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=9)
    parser.add_argument("--standin", action="store_true")
    parser.add_argument("--contender", nargs=2, help=argparse.SUPPRESS)
    flags = parser.parse_args()
    program = [sys.executable, __file__, "--contender"]
    if flags.contender:
        work, form = flags.contender
        if work == "gpus":
            return count_on_gpus(form)
        model, contexts = {"small": (small_tensors, 4), "tagger": (lstm_tagger, 1)}[work]
        update = update_of(model, form, [mx.cpu(at) for at in range(contexts)])
        return turns.serve(lambda _: make(update))
    if flags.standin:
        print("| 200 small tensors | The first card's launches | Its syncs |\n|---|---|---|")
        environment = os.environ | machine.variables() | {"STANDIN_VALUE": "1"}
        for name, form in list(FORMS.items())[:2]:
            found = subprocess.check_output([*program, "gpus", form], env=environment, text=True)
            print(f"| {name} | {found.strip()} |")
        return None
    for title, work, names in [
        ("200 small tensors on four contexts", "small", ["The primitives", "TrainStep"]),
        ("An LSTM tagger on one context", "tagger", ["The primitives", "Plain Gluon"]),
    ]:
        commands = {name: ([*program, work, FORMS[name]], {}) for name in names}
        turns.report(title, "Updates a second", turns.compete(commands, flags.rounds))
    return None


if __name__ == "__main__":
    main()
