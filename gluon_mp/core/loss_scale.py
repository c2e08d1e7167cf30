"""The dynamic loss scale of float16 training."""

from dataclasses import dataclass

GROWTH_INTERVAL = 2000
# The losses are summed, not averaged, so a scale of 1 can still overflow.
MINIMUM = 2.0**-10
MAXIMUM = 2.0**24


@dataclass
class LossScale:
    """Halves at an overflow, and doubles after `GROWTH_INTERVAL` updates without one.

    AMP's own scaler looks at one context before the allreduce, so replicas could disagree.
    """

    value: float
    good_updates: int = 0

    def record_success(self, value: float) -> None:
        """Take the scale at which an update worked. A batch that fails at any changes nothing."""
        self.good_updates = self.good_updates + 1 if value == self.value else 1
        self.value = value
        if self.good_updates >= GROWTH_INTERVAL:
            self.value, self.good_updates = min(value * 2, MAXIMUM), 0
