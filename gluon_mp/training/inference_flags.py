"""The flags that `translate`, `predict` and `evaluate` share."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Literal

from gluon_mp.base.cuda_build import allow_tf32
from gluon_mp.base.errors import UserError
from gluon_mp.cluster.devices import choose_contexts
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.ops.choice import DType, choose_kernels
from gluon_mp.training.flags import at_least


@dataclass(frozen=True)
class UseFlags:
    model: Path
    """A run folder. An encoder may also be an exported folder or a Hugging Face id."""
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
    dtype: DType = "float32"
    """Faster, coarser products: float16 or tf32 on GPUs, bfloat16 on CPUs."""

    def job(self) -> Job:
        at_least(self, 1, "batch_size")
        devices = DeviceFlags(gpus=self.gpus, cpu_contexts=self.cpu_contexts)
        allow_tf32(self.dtype == "tf32")
        contexts = choose_contexts(devices)
        kernels = choose_kernels(self.kernels, contexts[0], self.dtype)
        return Job(Workers(), contexts, kernels=kernels)

    def refuse_others(self, own: type) -> None:
        """A command has the flags of all tasks, and a model reads only its task's `own`."""
        known = {flag.name for flag in fields(own)}
        for flag in fields(self):
            if flag.name not in known and getattr(self, flag.name) != flag.default:
                raise UserError(f"--{flag.name} is for another kind of model than {self.model}.")


@dataclass(frozen=True)
class InferenceFlags(UseFlags):
    output: Path | None = None
    """Default: standard output."""


@dataclass(frozen=True)
class PredictFlags(InferenceFlags):
    """A task's own flags for `predict` extend these."""

    input: Path = field(kw_only=True)
    """A file of the kind that the model trained on, with or without labels. - is standard input."""


@dataclass(frozen=True)
class EvaluateFlags(UseFlags):
    """A task's own flags for `evaluate` extend these."""

    input: Path = field(kw_only=True)
    """A labelled file of the kind that the model trained on."""
