"""The learning rate over a run."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """A warm-up, large steps, then ever smaller ones. Both phases are shares of the run."""

    warmup: float
    decay: float

    def factor(self, progress: float) -> float:
        """The share of the full learning rate at `progress`, from 0 to 1."""
        rising = 0.05 + progress / self.warmup if self.warmup else 1.0
        falling = (1 - progress) / self.decay if self.decay else 1.0
        return max(0.0, min(1.0, rising, falling))
