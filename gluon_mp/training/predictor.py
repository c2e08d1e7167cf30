"""What `translate`, `predict`, `evaluate` and `gluon_mp.load` need from a trained model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from gluon_mp.base.cuda_build import prepare_for
from gluon_mp.cluster.devices import choose_contexts
from gluon_mp.cluster.flags import DeviceFlags
from gluon_mp.cluster.job import Job
from gluon_mp.comm.workers import Workers
from gluon_mp.config.schema import at_least
from gluon_mp.data.account import Account
from gluon_mp.ops.choice import DType, choose_kernels
from gluon_mp.training.intervals import RowScores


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
        prepare_for(self.dtype)
        contexts = choose_contexts(devices)
        kernels = choose_kernels(self.kernels, contexts[0], self.dtype)
        return Job(Workers(), contexts, kernels=kernels)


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
    output: Path | None = None
    """A table of each row's loss and prediction, the worst first: TSV, CSV or JSONL."""


class Evaluation(NamedTuple):
    metrics: dict[str, Any]  # Those of validation, and any signatures of theirs.
    score: str  # The one by which two models are judged.
    by_row: RowScores
    columns: Sequence[str]  # What the rows have after their index and their loss.
    rows: Iterable[Sequence[Any]]  # It is read only for --output.


class Predictor(Protocol):
    """It may also have these, of which the first two return answers and show no progress.

    - `predict(rows)` or `translate(lines, beam_size, nbest)`, for `load`
    - `predict_file(flags)`, which writes the same answers for `flags.input`
    """

    account: Account  # What it has cut or has not known. Its caller reports that.

    def evaluate_file(self, flags: Any) -> Evaluation: ...
