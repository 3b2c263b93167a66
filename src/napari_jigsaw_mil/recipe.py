"""All that decides how pixels become features."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Self

from napari_jigsaw_mil.settings import Tiling


@dataclass(frozen=True)
class Recipe:
    """Tiling, encoder and weights. It travels with feature files and models."""

    tiling: Tiling
    revision: str | None
    weights_sha256: str
    int8: bool = False

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> Self:
        """Undo `dataclasses.asdict`."""
        return cls(**{**stored, "tiling": Tiling(**stored["tiling"])})

    def identity(self) -> dict[str, Any]:
        """Return what must agree for two sets of features to be interchangeable."""
        tiling = asdict(self.tiling) | ({"mpp": None} if self.tiling.native else {})
        return {**tiling, "weights": self.weights_sha256, "int8": self.int8}
