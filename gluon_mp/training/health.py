"""The checks that tell a user that a run has gone wrong, and what to do about it."""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass

import mxnet as mx

from gluon_mp.base.console import log
from gluon_mp.base.errors import RunStopped
from gluon_mp.base.storage import checksum
from gluon_mp.cluster.job import Job
from gluon_mp.core.step import StepResult
from gluon_mp.models.weights import get_weights
from gluon_mp.training.flags import UpdateFlags

MAX_SKIPS = 5
EARLY, LATER = range(1, 11), range(201, 301)  # The updates whose losses are compared.
_OUT_OF_MEMORY = re.compile(r"out of memory|Failed to allocate|ALLOC_FAILED|bad_alloc", re.I)


@dataclass
class Health:
    skipped_in_a_row: int = 0
    early_loss: float = 0.0
    later_loss: float = 0.0

    def check(self, update: int, result: StepResult) -> None:
        if result.applied:
            self.skipped_in_a_row = 0
            self.early_loss += result.loss / len(EARLY) if update in EARLY else 0
            self.later_loss += result.loss / len(LATER) if update in LATER else 0
        else:
            log.warning(f"Update {update} was skipped: its gradient norm is {result.grad_norm}.")
            self.skipped_in_a_row += 1
        if self.skipped_in_a_row >= MAX_SKIPS:
            raise RunStopped(
                f"{MAX_SKIPS} updates in a row had a non-finite gradient. None of them reached the "
                "weights. Lower --lr, set --clip, or use --dtype float32, in a new run folder."
            )
        if update == LATER[-1] and self.later_loss > 0.99 * self.early_loss > 0:
            log.warning(
                f"The loss has not fallen in {update} updates ({self.early_loss:.3f} to "
                f"{self.later_loss:.3f}). The usual causes are an --lr that is too high or too "
                "low, files whose lines do not match, and the wrong label column."
            )


def check_replicas(net: mx.gluon.Block, job: Job) -> None:
    if len(job.contexts) * job.workers.size == 1:
        return
    own = {str(ctx): checksum(get_weights(net, index)) for index, ctx in enumerate(job.contexts)}
    everyones = job.workers.gather(own)
    first = next(iter(everyones[0].values()))
    for rank, checksums in enumerate(everyones):
        for context in (context for context, found in checksums.items() if found != first):
            raise RunStopped(
                f"The weights on {context} of rank {rank} differ from the first device's, so they "
                "were not saved. Check the hardware with gluon-mp doctor, then --resume."
            )


@contextlib.contextmanager
def advice_if_out_of_memory(flags: UpdateFlags) -> Iterator[None]:
    try:
        yield
    except (mx.MXNetError, MemoryError) as error:
        if not isinstance(error, MemoryError) and not _OUT_OF_MEMORY.search(str(error)):
            raise
        sizes = {k: v for k in ("batch_size", "max_tokens") if (v := getattr(flags, k))}
        factors = range(2, min(sizes.values()) + 1)
        factor = next((f for f in factors if all(v % f == 0 for v in sizes.values())), None)
        cure = "Use a smaller model or shorter rows"
        if factor:
            smaller = " ".join(f"--{name} {size // factor}" for name, size in sizes.items())
            cure = (
                f"{smaller} --accumulate {flags.accumulate * factor} makes the same updates in "
                "smaller pieces, and works with --resume"
            )
        raise RunStopped(
            f"A device ran out of memory. {cure}. If it was in validation, lower "
            "--test_batch_size or --dev_batch_size."
        ) from error
