"""Changes to the area of a slide that is analysed: by brush, by shapes, or from QuPath."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import shapely

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.scene import Scene
from napari_jigsaw_mil.tiling.regions import Regions, read_regions
from napari_jigsaw_mil.tiling.tissue import Mask, Tissue

_SCENE_FILE = re.compile(r"(.*)\.scene([1-9]\d*)\.(?:geo)?json", re.IGNORECASE)


@dataclass(frozen=True)
class Area:
    """Regions, a correction of the tissue mask, and the words that record them in an export.

    ``regions`` are in the slide's level-0 pixels. ``annotations`` are QuPath's, by their file,
    which are measured from the scanned area or from a scene, and count once `placed`.
    """

    regions: Regions
    note: str
    correct: Callable[[Tissue], Mask] | None = None
    annotations: Mapping[Path, Regions] = field(default_factory=dict)

    def placed(self, origin: tuple[int, int], scenes: Sequence[Scene]) -> "Area":
        """Return the area on a slide with that origin and those scenes."""
        if not self.annotations:
            return self
        if len(scenes) > 1:
            return replace(self, regions=_on_scenes(self.annotations, scenes))
        path, regions = next(iter(self.annotations.items()))
        if len(self.annotations) > 1:
            raise JigsawError(f"{path.name} and others are for several scenes; the slide has one.")
        regions = regions.moved(scenes[0].to_slide) if scenes else regions
        return replace(self, regions=regions.moved(lambda points: points + origin))

    def mask(self, tissue: Tissue) -> Mask:
        corrected = replace(tissue, mask=self.correct(tissue)) if self.correct else tissue
        return self.regions.limit(corrected)


def _on_scenes(annotations: Mapping[Path, Regions], scenes: Sequence[Scene]) -> Regions:
    """Scenes without a file are analysed only if all that was drawn is to be ignored."""
    placed = []
    for path, regions in annotations.items():
        named = _SCENE_FILE.fullmatch(path.name)
        if not named or int(named[2]) > len(scenes):
            stem = named[1] if named else path.stem
            names = (f"{stem}.scene{n}.geojson for {s.name!r}" for n, s in enumerate(scenes, 1))
            raise JigsawError(
                f"{path.name} does not say which of the slide's {len(scenes)} scenes it belongs "
                f"to. Name it {', or '.join(names)}."
            )
        placed.append(regions.on_scene(scenes[int(named[2]) - 1]))
    is_limited = any(regions.keep for regions in annotations.values())
    keep = [shape for regions in placed for shape in regions.keep] if is_limited else []
    return Regions(keep, [shape for regions in placed for shape in regions.drop])


def region_files(source: Source, regions: Path | None) -> list[Path]:
    """Return the files that ``--regions`` holds for a slide: one, or one for each scene."""
    if regions is None or not regions.is_dir():
        return [regions] if regions else []
    names = (source.slide_id, source.path.name)
    candidates = (regions / f"{name}{suffix}" for name in names for suffix in (".geojson", ".json"))
    whole = next(filter(Path.exists, candidates), None)
    if whole and not whole.with_suffix(f".scene1{whole.suffix}").exists():
        return [whole]
    stems = [regions / name for name in names]
    folders = filter(Path.is_dir, {stem.parent for stem in stems})
    listed = sorted(path for folder in folders for path in folder.iterdir())
    return [p for p in listed if (m := _SCENE_FILE.fullmatch(p.name)) and p.parent / m[1] in stems]


def annotated_area(source: Source, regions: Path | None) -> Area | None:
    """Return a slide's QuPath annotations, from a file or from a folder with one per slide."""
    if regions is None:
        return None
    if not (paths := region_files(source, regions)):
        raise JigsawError(f"There is no {Path(source.slide_id).name}.geojson in {regions}.")
    note = f"Limited to the annotations of {', '.join(path.name for path in paths)}."
    return Area(Regions([], []), note, annotations={path: read_regions(path) for path in paths})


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
