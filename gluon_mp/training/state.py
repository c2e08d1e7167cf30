"""With the weights and the optimizer's state, all that a resume needs."""

import math
from dataclasses import asdict, dataclass, field
from typing import Any

from gluon_mp.core.update import StepResult
from gluon_mp.training.health import Health
from gluon_mp.training.plan import Cursor


@dataclass
class Sums:
    """Over the updates since the last log line."""

    loss: float = 0.0
    count: float = 0
    grad_norm: float = 0.0
    applied: int = 0
    tokens: int = 0
    seconds: float = 0.0
    terms: dict[str, list[float]] = field(default_factory=dict)  # Each one's sum and count.

    def add(self, result: StepResult, terms: dict[str, tuple[float, float]]) -> None:
        self.loss += result.loss * result.count
        self.count += result.count
        self.grad_norm += result.grad_norm
        self.applied += 1
        for name, (mean, count) in terms.items():
            total, counted = self.terms.get(name, (0.0, 0))
            self.terms[name] = [total + mean * count, counted + count]

    def means(self) -> dict[str, float]:
        if not self.applied:
            return {"loss": math.nan, "grad_norm": math.nan}
        return {"loss": self.loss / self.count, "grad_norm": self.grad_norm / self.applied}

    def term_means(self) -> dict[str, float]:
        return {name: total / max(count, 1) for name, (total, count) in self.terms.items()}


@dataclass
class State:
    cursor: Cursor = Cursor()
    validated_at: int = -1  # An update.
    best: list[float] | None = None  # The score, and minus the loss to break ties.
    since_best: int = 0  # Validations.
    validations: list[list[float]] = field(default_factory=list)  # Each one's update and scores.
    averaged: list[int] = field(default_factory=list)  # The updates whose mean was tried last.
    events: int = 0  # Lines of metrics.jsonl.
    sums: Sums = field(default_factory=Sums)
    health: Health = field(default_factory=Health)

    def record(self) -> dict[str, Any]:
        """The fields are a file format. A change to them needs a migration in `formats.py`."""
        values = asdict(self)
        return values.pop("cursor")._asdict() | values

    @classmethod
    def from_record(cls, record: dict[str, Any]) -> "State":
        own: Any = record | {"sums": Sums(**record["sums"]), "health": Health(**record["health"])}
        return cls(Cursor(own.pop("epoch"), own.pop("batch")), **own)
