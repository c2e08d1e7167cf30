"""The doctor's comparisons: all devices with one, and one with MXNet's operators on the CPU."""

from collections.abc import Iterator
from typing import NamedTuple

import mxnet as mx
import numpy as np

from gluon_mp.base.storage import checksum
from gluon_mp.cluster.devices import name_of
from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.commands.doctor.test_models import BOS, EOS, Labeller, Translator, training
from gluon_mp.models.seq2seq import Stepper
from gluon_mp.models.weights import get_weights, set_weights
from gluon_mp.optimizers.choice import create_optimizer
from gluon_mp.tasks.translation.beam_search import Search, beam_search

# Of the weights' change. A wrong count or a stale gradient is off by a tenth or more, and TF32 by
# several times this.
TOLERANCE = 1e-4
_FIT_UPDATES, _FIT_ROWS = 100, 6
_SEARCH = Search(beam_size=3, lp_alpha=1.0, lp_k=5, length_ratio=0, extra_length=10)
_ON_THE_CPU = Job(Workers(), [mx.cpu()])


class Verdict(NamedTuple):
    passed: bool
    finding: str


def verdicts(job: Job) -> Iterator[Verdict]:
    for kind in (Translator, Labeller):
        yield from _same_updates(job, kind)
        model = kind(job, _FIT_ROWS)
        yield _fits_one_batch(job, model)
        if isinstance(model, Translator):  # Now it is sure enough that rounding changes no word.
            yield _same_search(job, model)


def _same_updates(job: Job, kind: type[Translator | Labeller]) -> Iterator[Verdict]:
    devices = job.count_devices()
    sizes = [4 * devices + 1, max(devices - 1, 1), 1, 2 * devices]

    def train(on: Job, accumulate: int) -> tuple[np.ndarray, mx.gluon.Block]:
        model = kind(on, sum(sizes))
        first = _flat(model.net)
        # SGD, because Adam would hide a gradient of the wrong scale.
        with training(
            model, on, mx.optimizer.SGD(learning_rate=0.1, momentum=0.9), accumulate
        ) as run:
            for rows in np.split(np.arange(sum(sizes)), np.cumsum(sizes[:-1])):
                run.update(rows)
        return _flat(model.net) - first, model.net

    on_the_cpu, _ = train(_ON_THE_CPU, accumulate=1)
    on_one, _ = train(job.alone(), accumulate=1)
    on_all, net = train(job, accumulate=2)
    error = _difference(on_one, on_the_cpu)
    yield Verdict(
        error <= TOLERANCE,
        f"{kind.name} on {name_of(job.contexts[0])} against MXNet's operators on the CPU: the "
        f"updates differ by {error:.1e}",
    )
    error = _difference(on_all, on_one)
    own = [checksum(get_weights(net, replica)) for replica in range(len(job.contexts))]
    identical = len({value for values in job.workers.gather(own) for value in values}) == 1
    cut = f"on {devices} devices" if devices > 1 else "in two micro-batches"
    yield Verdict(
        identical and error <= TOLERANCE,
        f"{kind.name} {cut} against one, with dropout and batches of "
        f"{', '.join(map(str, sizes))} rows: the updates differ by {error:.1e}; the replicas "
        f"{'are equal' if identical else 'differ'}",
    )


def _fits_one_batch(job: Job, model: Translator | Labeller) -> Verdict:
    adam, rows = create_optimizer("adam", learning_rate=0.02), np.arange(_FIT_ROWS)
    with training(model, job, adam, max_norm=1.0) as run:
        losses = [run.update(rows).loss]
        while len(losses) < _FIT_UPDATES and losses[-1] > losses[0] / 10:
            losses.append(run.update(rows).loss)
    return Verdict(
        losses[-1] < losses[0] / 10,
        f"{model.name} fits one batch: the loss goes from {losses[0]:.3f} to {losses[-1]:.3f} "
        f"in {len(losses)} updates",
    )


def _same_search(job: Job, model: Translator) -> Verdict:
    def translate(model: Translator, context: mx.Context) -> list[list[int]]:
        source = model.source, model.source_lengths
        search = beam_search(Stepper(model.net), *source, context, _SEARCH, BOS, EOS)
        while True:
            try:
                next(search)
            except StopIteration as finished:
                return [hypotheses[0].ids for hypotheses in finished.value]

    twin = Translator(_ON_THE_CPU, _FIT_ROWS)
    set_weights(twin.net, get_weights(model.net))
    expected = translate(twin, mx.cpu())
    wrong = [name_of(context) for context in job.contexts if translate(model, context) != expected]
    outcome = f"other sentences on {', '.join(wrong)}" if wrong else "the same sentences"
    return Verdict(not wrong, f"{model.name} beam search, each device against the CPU: {outcome}")


def _flat(net: mx.gluon.Block) -> np.ndarray:
    return np.concatenate([values.ravel() for values in get_weights(net).values()]).astype(float)


def _difference(found: np.ndarray, expected: np.ndarray) -> float:
    """NaN, which passes no test, if nothing was learnt."""
    return float(np.linalg.norm(found - expected) / (np.linalg.norm(expected) or np.nan))
