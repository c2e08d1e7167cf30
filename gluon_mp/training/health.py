"""The checks that tell a user that a run has gone wrong, and what to do about it."""

from dataclasses import dataclass

import mxnet as mx

from gluon_mp.base.console import log
from gluon_mp.base.errors import RunStopped
from gluon_mp.base.storage import checksum
from gluon_mp.cluster.devices import name_of
from gluon_mp.cluster.job import Job
from gluon_mp.core.step import StepResult
from gluon_mp.models.weights import get_weights

MAX_SKIPS = 5
EARLY, LATER = range(1, 11), range(201, 301)  # The updates whose losses are compared.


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
                "low, and data that was misread: check the first example at the top of the log."
            )


def check_replicas(net: mx.gluon.Block, job: Job) -> None:
    if len(job.contexts) * job.workers.size == 1:
        return
    own = {name_of(ctx): checksum(get_weights(net, at)) for at, ctx in enumerate(job.contexts)}
    everyones = job.workers.gather(own)
    first = next(iter(everyones[0].values()))
    for rank, checksums in enumerate(everyones):
        for context in (context for context, found in checksums.items() if found != first):
            raise RunStopped(
                f"The weights on {context} of rank {rank} differ from the first device's, so they "
                "were not saved. Check the hardware with gluon-mp doctor, then --resume."
            )
