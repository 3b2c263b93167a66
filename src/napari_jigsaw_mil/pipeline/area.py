"""Changes to the area of a slide that is analysed: by brush, by shapes, or from QuPath."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import shapely

from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.slides.regions import Regions, read_regions
from napari_jigsaw_mil.slides.tissue import Mask, Tissue


@dataclass(frozen=True)
class Area:
    """Regions, a correction of the tissue mask, and the words that record them in an export.

    ``cropped`` says that the regions are measured from the scanned area, as QuPath's are.
    """

    regions: Regions
    note: str
    correct: Callable[[Tissue], Mask] | None = None
    cropped: bool = False

    def mask(self, tissue: Tissue, origin: tuple[int, int]) -> Mask:
        corrected = replace(tissue, mask=self.correct(tissue)) if self.correct else tissue
        return self.regions.limit(corrected, origin if self.cropped else (0, 0))


def annotated_area(source: Source, regions: Path | None) -> Area | None:
    """Return a slide's QuPath annotations, from a file or from a folder with one per slide."""
    if regions is None:
        return None
    if regions.is_dir():
        candidates = [
            regions / f"{name}{suffix}"
            for name in (source.slide_id, source.path.name)
            for suffix in (".geojson", ".json")
        ]
        if not (found := next(filter(Path.exists, candidates), None)):
            raise JigsawError(f"There is no {candidates[0].name} in {regions}.")
        regions = found
    return Area(
        read_regions(regions), f"Limited to the annotations of {regions.name}.", cropped=True
    )


def drawn_area(
    found: Tissue, painted: Mask, keep: Sequence[np.ndarray], drop: Sequence[np.ndarray]
) -> Area | None:
    """Return a user's brush strokes and level-0 (x, y) polygons, or None if there are none."""
    added, erased = painted & ~found.mask, found.mask & ~painted
    changes = {
        "the tissue mask was corrected": added.any() or erased.any(),
        "only drawn regions were analysed": keep,
        "drawn regions were left out": drop,
    }
    if not (made := [text for text, happened in changes.items() if happened]):
        return None

    def correct(tissue: Tissue) -> Mask:
        """Another model's mask may have other cells, so the strokes are resampled onto them."""
        ratio = tissue.downsample / found.downsample
        cells = [
            np.minimum((np.arange(new) + 0.5) * ratio, old - 1).astype(int)
            for new, old in zip(tissue.mask.shape, painted.shape, strict=True)
        ]
        return (tissue.mask | added[np.ix_(*cells)]) & ~erased[np.ix_(*cells)]

    regions = Regions(list(map(_polygon, keep)), list(map(_polygon, drop)))
    return Area(regions, f"Area changed by hand: {'; '.join(made)}.", correct)


def _polygon(points: np.ndarray) -> shapely.Geometry:
    return shapely.make_valid(shapely.Polygon(points))
