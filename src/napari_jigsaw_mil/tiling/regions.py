"""Turn QuPath annotations into masks."""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from shapely.errors import ShapelyError

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.scene import Scene
from napari_jigsaw_mil.tiling.tissue import Mask, Tissue


@dataclass(frozen=True)
class Regions:
    """Areas to analyse (none means everywhere) and areas to leave out, in level-0 pixels."""

    keep: Sequence[shapely.Geometry]
    drop: Sequence[shapely.Geometry]

    def contain(self, points: np.ndarray) -> Mask:
        """Tell which (N, 2) points (x, y) are to be analysed."""
        kept = shapely.contains_xy(shapely.union_all(self.keep), points) if self.keep else True
        return kept & ~shapely.contains_xy(shapely.union_all(self.drop), points)

    def limit(self, tissue: Tissue) -> Mask:
        """Return the tissue to be analysed."""
        mask = tissue.mask.copy()
        centres = (np.argwhere(tissue.mask)[:, ::-1] + 0.5) * tissue.downsample
        mask[tissue.mask] = self.contain(centres)
        return mask

    def moved(self, move: Callable[[np.ndarray], np.ndarray]) -> "Regions":
        """Return the regions with ``move`` applied to their (N, 2) corners."""
        keep = [shapely.transform(shape, move) for shape in self.keep]
        return Regions(keep, [shapely.transform(shape, move) for shape in self.drop])

    def on_scene(self, scene: Scene) -> "Regions":
        """Take regions from a scene's own pixels to the slide's, where they end at its edge."""
        box = shapely.box(scene.x, scene.y, scene.x + scene.width, scene.y + scene.height)
        moved = self.moved(scene.to_slide)
        keep = [shape & box for shape in moved.keep] or [box]
        return Regions(keep, [shape & box for shape in moved.drop])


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
