"""The flags that `translate` and `predict` share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from gluon_mp.cluster.devices import choose_contexts
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.ops.choice import choose_kernels
from gluon_mp.training.flags import at_least


@dataclass(frozen=True)
class InferenceFlags:
    model: Path
    """The run folder."""
    output: Path | None = None
    """Default: standard output."""
    encoding: str = "utf-8"
    """Of the input. The output is UTF-8."""
    batch_size: int = 64
    """Rows that a device takes at once."""
    gpus: str | None = None
    """GPUs, as in 0,1,2,3."""
    cpu_contexts: int | None = None
    """Run the multi-device code on this many CPU contexts."""
    kernels: Literal["auto", "native", "plain"] = "auto"
    """Our C++ operators, or MXNet's own. auto is native on CPUs."""

    def job(self) -> Job:
        at_least(self, 1, "batch_size")
        devices = DeviceFlags(gpus=self.gpus, cpu_contexts=self.cpu_contexts)
        contexts = choose_contexts(devices)
        return Job(Workers(), contexts, kernels=choose_kernels(self.kernels, contexts[0]))
