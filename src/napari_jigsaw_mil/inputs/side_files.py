"""Tell which files only accompany a slide: previews, masks, second copies, and our own outputs."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from napari_jigsaw_mil import formats
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.features.feature_file import read_attributes
from napari_jigsaw_mil.features.hdf5 import open_hdf5, stored_array
from napari_jigsaw_mil.files import picture_model
from napari_jigsaw_mil.inputs.walking import PREVIEW_FACTOR, FoundFile

# CLAM and TRIDENT keep previews and coordinates in these, beside their features.
_SIDE_FOLDERS = {"patches", "masks", "stitches", "thumbnails", "contours", "visualization"}
_SIDE_NAME = re.compile(r"(.+)[_. -](mask|thumb|thumbnail|preview|overview|label|macro|patches)")
_CACHED = re.compile(r"[0-9a-f]{32}(-[0-9a-f]{32})?\.h5")
_STAMP_THUMBNAIL_PX = 512

Reasons = Iterator[tuple[Path, str]]


def side_files(everything: Sequence[FoundFile]) -> dict[Path, str]:
    """Return the files that are not inputs, each with the reason."""
    reasons: dict[Path, str] = {}
    rest = [found for found in everything if found.kind != "other"]
    for rule in (_maps_and_cache, _side_folders, _companions, _thumbnails, _extracted):
        reasons.update(rule(rest))
        rest = [found for found in rest if found.path not in reasons]
    return reasons


def _by_stem(candidates: Sequence[FoundFile]) -> dict[str, list[FoundFile]]:
    groups = defaultdict(list)
    for found in candidates:
        groups[found.stem].append(found)
    return groups


def _maps_and_cache(candidates: Sequence[FoundFile]) -> Reasons:
    for path in (found.path for found in candidates if found.kind != "unreadable"):
        if is_heatmap(path):
            yield path, "It is a heatmap that jigsaw-mil wrote."
        elif path.parent.name in {"features", "pieces"} and _CACHED.fullmatch(path.name):
            yield path, "It belongs to jigsaw-mil's cache."


def is_heatmap(path: Path) -> bool:
    """Tell whether a picture is one of our maps: by its mark, or by its table of tiles."""
    if path.suffix != ".png":
        return False
    return picture_model(path) is not None or path.with_suffix(".tiles.csv").exists()


def _side_folders(candidates: Sequence[FoundFile]) -> Reasons:
    """The whole folder goes, as it also holds previews of the slides that gave no features."""
    inside = [found for found in candidates if _is_in_side_folder(found)]
    elsewhere = {found.stem for found in set(candidates) - set(inside)}
    folders = {f.path.parent for f in inside if f.stem.removesuffix("_patches") in elsewhere}
    for found in inside:
        if found.path.parent in folders:
            yield found.path, "Its folder holds another tool's previews or tile positions."


def _is_in_side_folder(found: FoundFile) -> bool:
    """Other tools keep positions in ``patches``. Pictures there are the user's own images."""
    folder = found.path.parent.name.lower()
    return folder in _SIDE_FOLDERS and not (folder == "patches" and found.is_picture)


def _is_named_for(found: FoundFile, word: str, namesakes: Sequence[FoundFile]) -> bool:
    """A scan too may be called ``macro`` or ``overview``, as one of a macrometastasis is."""
    if not namesakes or word not in {"macro", "overview"} or found.is_picture:
        return bool(namesakes)
    is_small = any(found.bytes * PREVIEW_FACTOR < other.bytes for other in namesakes)
    return is_small and found.kind != "features"


def _companions(candidates: Sequence[FoundFile]) -> Reasons:
    stems, paths = _by_stem(candidates), {found.path for found in candidates}
    for found in candidates:
        path, suffix = found.path, formats.known_suffix(found.path.name)
        beside = [f for f in stems[found.stem] if f.path.parent == path.parent and f is not found]
        slides = [other for other in beside if other.kind == "slide" and not other.is_picture]
        stored = [other.path.name for other in stems[found.stem] if other.kind == "features"]
        twins = (path.parent, path.parent.parent / "h5_files")
        base = _SIDE_NAME.fullmatch(found.stem)
        if base and _is_named_for(found, base[2], stems.get(base[1], [])):
            yield path, f"It is named as the {base[2]} of {stems[base[1]][0].path.name}."
        elif suffix == ".pt" and any(twin / f"{path.stem}.h5" in paths for twin in twins):
            yield path, f"{path.stem}.h5 holds the same features, with their positions."
        elif suffix in (*formats.UNSUPPORTED, ".czi") and slides:
            yield path, f"{slides[0].path.name} is taken to be its converted copy."
        elif suffix in formats.UNSUPPORTED and stored:
            yield path, f"Its format cannot be read, so the features in {stored[0]} stand for it."
        elif found.is_picture and any(found.bytes * PREVIEW_FACTOR < s.bytes for s in slides):
            yield path, f"It is a preview of {slides[0].path.name}."


def _thumbnails(candidates: Sequence[FoundFile]) -> Reasons:
    """Find the small pictures that STAMP, and others, write with their features."""
    stored = [found for found in candidates if formats.known_suffix(found.path.name) == ".h5"]
    stems = _by_stem(stored)
    one_per_folder = {found.path.parent: found.path for found in stored}
    of_stamp = {folder for folder, path in one_per_folder.items() if _is_stamps(path)}
    for picture in (found for found in candidates if found.is_picture):
        if picture.path.parent in of_stamp and _longer_side(picture.path) <= _STAMP_THUMBNAIL_PX:
            yield picture.path, "It is a thumbnail among STAMP's features."
        elif len(namesakes := stems.get(picture.stem, [])) == 1:
            features = namesakes[0].path
            is_ours = bool(read_attributes(features))
            if not is_ours and _largest_coordinate(features) > _longer_side(picture.path):
                reason = f"It is a thumbnail: the tiles of {features.name} lie beyond it."
                yield picture.path, reason


def _is_stamps(path: Path) -> bool:
    with suppress(OSError), open_hdf5(path) as file:
        return "feats" in list(file)
    return False


def _largest_coordinate(path: Path) -> float:
    """Return the largest coordinate of a feature file's tiles."""
    with suppress(OSError, KeyError, ValueError, JigsawError), open_hdf5(path) as file:
        return float(stored_array(path, file, "coords").max())
    return 0.0


def _longer_side(path: Path) -> float:
    """Return a picture's longer side. One that cannot be opened is kept, to be reported."""
    from PIL import Image

    with suppress(OSError, ValueError, Image.DecompressionBombError), Image.open(path) as image:
        return max(image.size)
    return float("inf")


def _extracted(candidates: Sequence[FoundFile]) -> Reasons:
    """Find the features that ``extract`` wrote inside the input that it read."""
    slides = [found for found in candidates if found.kind != "features"]
    names = {(s.root, name) for s in slides for name in (s.stem, s.path.name.casefold())}
    roots = {slide.root for slide in slides}
    stored = [found for found in candidates if found.kind == "features" and found.root in roots]
    ours = [found for found in stored if read_attributes(found.path)]
    matched = {found.path for found in ours if (found.root, found.stem) in names}
    with_slides = {folder for slide in slides for folder in slide.path.parents}
    outputs = {folder for path in matched for folder in path.parents} - with_slides
    for path in (found.path for found in ours):
        if path in matched or not outputs.isdisjoint(path.parents):
            yield path, "It holds features that jigsaw-mil extracted from these slides."
