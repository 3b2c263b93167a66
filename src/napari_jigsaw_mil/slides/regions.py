"""Turn QuPath annotations into masks."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.errors import ShapelyError

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.slides.tissue import Mask, Tissue


@dataclass(frozen=True)
class Regions:
    """Areas to analyse (none means everywhere) and areas to leave out, in level-0 pixels."""

    keep: Sequence[shapely.Geometry]
    drop: Sequence[shapely.Geometry]

    def contain(self, points: np.ndarray) -> Mask:
        """Tell which (N, 2) points (x, y) are to be analysed."""
        kept = shapely.contains_xy(shapely.union_all(self.keep), points) if self.keep else True
        return kept & ~shapely.contains_xy(shapely.union_all(self.drop), points)

    def limit(self, tissue: Tissue, origin: tuple[int, int] = (0, 0)) -> Mask:
        """Return the tissue to be analysed, for regions measured from ``origin``."""
        mask = tissue.mask.copy()
        mask[tissue.mask] = self.contain(
            (np.argwhere(tissue.mask)[:, ::-1] + 0.5) * tissue.downsample - origin
        )
        return mask


def read_regions(path: Path) -> Regions:
    """Read QuPath's annotations. Those that it classes as ``Ignore*`` are to be left out."""
    try:
        annotations = list(_annotations(json.loads(path.read_bytes())))
    except (ValueError, LookupError, AttributeError, TypeError, ShapelyError) as error:
        raise JigsawError(f"{path.name} is not GeoJSON as QuPath exports it ({error}).") from error
    if not annotations:
        raise JigsawError(f"{path.name} holds no annotation that encloses an area.")
    return Regions(
        keep=[shape for shape, ignored in annotations if not ignored],
        drop=[shape for shape, ignored in annotations if ignored],
    )


def _annotations(content: Any) -> Iterator[tuple[shapely.Geometry, bool]]:
    for feature in content if isinstance(content, list) else content.get("features", [content]):
        properties = feature.get("properties") or {}
        shape = shapely.make_valid(shapely.geometry.shape(feature["geometry"]))
        if properties.get("objectType", "annotation") == "annotation" and shape.area:
            name = properties.get("classification") or ""
            name = name.get("name", "") if isinstance(name, dict) else name
            yield shape, name.casefold().rstrip("*") == "ignore"
