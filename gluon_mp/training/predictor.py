"""What `predict`, `evaluate` and `gluon_mp.load` need from a task's trained model."""

from typing import Any, Protocol, runtime_checkable


class Predictor(Protocol):
    """For `load` it may have `predict(texts)` or `translate(lines)`, which show no progress."""

    @property
    def evaluate_flags(self) -> type:
        """The task's subclass of `EvaluateFlags`."""

    def evaluate_file(self, flags: Any) -> dict[str, Any]:
        """The validation metrics of `flags.input`, and any signatures of theirs."""


@runtime_checkable
class FilePredictor(Predictor, Protocol):
    @property
    def predict_flags(self) -> type:
        """The task's subclass of `PredictFlags`."""

    def predict_file(self, flags: Any) -> None:
        """From `flags.input` to `flags.output`."""
