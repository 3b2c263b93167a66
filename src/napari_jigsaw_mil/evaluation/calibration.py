"""Turn a network's logits into what is reported."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Calibration:
    """``slope · logits + intercept``, which keeps a map's contributions adding up.

    As it stands it reports those values. A task with other outputs has a subclass.
    """

    slope: float
    intercept: tuple[float, ...]

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `dataclasses.asdict` and JSON."""
        values: dict[str, Any] = {
            name: tuple(value) if isinstance(value, list | tuple) else float(value)
            for name, value in stored.items()
        }
        return cls(**values)

    @classmethod
    def mean(cls, repeats: Sequence[Self]) -> Self:
        """Average the fits of repeats. Pooling their slides would count each several times."""
        fields = [asdict(calibration) for calibration in repeats]
        return cls.from_dict(
            {name: np.mean([own[name] for own in fields], axis=0).tolist() for name in fields[0]}
        )

    def logits(self, raw: np.ndarray) -> np.ndarray:
        return self.slope * np.asarray(raw, float) + self.intercept

    def outputs(self, raw: np.ndarray) -> np.ndarray:
        """Return (..., outputs) for (..., logits)."""
        return self.logits(raw)

    def decide(self, outputs: np.ndarray) -> np.ndarray:
        """Return which of the outputs is the prediction."""
        return np.zeros(outputs.shape[:-1], int)

    def summary(self) -> dict[str, float]:
        """Return what ``metrics.json`` records of it."""
        return {}
