"""The fixed micro-batches of an update on CPUs. Their number decides the last bits of a result."""

from typing import NamedTuple

from gluon_mp.cluster.job import Job
from gluon_mp.training.config import Config


class Shards(NamedTuple):
    total: int
    per_piece: int  # The micro-batches that each of --pieces needs, on all devices together.

    @classmethod
    def of(cls, config: Config, job: Job) -> "Shards | None":
        """None on GPUs. On CPUs there are more than --shards if the hardware flags need more."""
        on_gpus = job.contexts[0].device_type == "gpu"
        devices, with_gpus = job.workers.total([len(job.contexts), on_gpus])
        flags, per_piece = config.flags, int(devices) * config.flags.update.accumulate
        count = max(flags.update.shards, per_piece * flags.devices.pieces)
        return None if with_gpus else cls(count, per_piece)

    def pieces_in_turn(self) -> int:
        """The most --pieces that leave the shards as they are. A device then runs one at a time."""
        return self.total // self.per_piece

    def pieces_to_halve(self) -> int:
        return -(-2 * self.total // self.per_piece)
