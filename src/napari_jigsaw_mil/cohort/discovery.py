"""Find the slides and feature files among a user's inputs, and name them."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from napari_jigsaw_mil import formats
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.files import StrPath

# CLAM and TRIDENT keep previews and coordinates in these, beside their features.
_SIDE_FOLDERS = {"patches", "masks", "stitches", "thumbnails", "contours", "visualization"}


@dataclass(frozen=True)
class Source:
    """One slide: its image, its stored features, or both.

    Attributes
    ----------
    folders
        The sub-folders between the input folder and the file.
    mpp
        The slide's scale according to a table, which overrides the file's.
    points
        Level-0 (x, y) to centre tiles on, according to a table.
    """

    slide_id: str
    slide: Path | None
    features: Path | None = None
    folders: tuple[str, ...] = ()
    mpp: float | None = None
    points: tuple[tuple[float, float], ...] | None = None

    @property
    def path(self) -> Path:
        """The slide, or else the feature file."""
        path = self.slide or self.features
        if path is None:
            raise ValueError("A source needs a slide or features.")
        return path

    @property
    def stem(self) -> str:
        """The file's name without its suffix."""
        return formats.strip_suffix(self.path.name)


def discover(inputs: StrPath | Iterable[StrPath]) -> list[Source]:
    """List the slides in files and folders, searched recursively. Each is listed once."""
    roots = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    found: dict[Path, Source] = {}
    for root in (Path(os.path.abspath(Path(given).expanduser())) for given in roots):  # noqa: PTH100
        if not root.exists():
            raise JigsawError(f"{root} does not exist.")
        for path in _walk(root, ()):
            folders = path.parts[len(root.parts) : -1]
            slide, features = (None, path) if formats.is_feature_file(path) else (path, None)
            found.setdefault(path, Source("", slide, features, folders))
    if not found:
        raise JigsawError(
            f"Found no slides, images or feature files in {', '.join(map(str, roots))}."
        )
    return _named(_paired(_without_side_files(list(found.values()))))


def _walk(path: Path, above: tuple[Path, ...]) -> Iterator[Path]:
    suffix = formats.known_suffix(path.name)
    if not path.is_dir() or suffix in formats.ZARR:
        yield formats.dicom_slide(path)[0] if suffix == ".dcm" else path
        return
    if path.resolve() in above:  # A link back to a parent.
        return
    children = [c for c in sorted(path.iterdir()) if not c.name.startswith((".", "__MACOSX"))]
    names = {child.name.lower() for child in children}
    others: list[Path] = []
    for child in children:
        name, suffix = child.name.lower(), formats.known_suffix(child.name)
        is_our_map = suffix == ".png" and f"{name[:-4]}.tiles.csv" in names
        is_part_of_a_slide = suffix == ".dcm" or f"{name}.mrxs" in names
        if (suffix or child.is_dir()) and not (is_our_map or is_part_of_a_slide):
            others.extend(_walk(child, (*above, path.resolve())))
    series = formats.dicom_series(path) if any(name.endswith(".dcm") for name in names) else []
    yield from [path] if len(series) == 1 and not others else [files[0] for files in series]
    yield from others


def _without_side_files(sources: list[Source]) -> list[Source]:
    """Drop what other tools write beside a slide's features: previews, coordinates, a copy."""
    stored = {s.stem for s in sources if s.features and s.path.parent.name not in _SIDE_FOLDERS}
    with_coords = {s.path for s in sources if s.path.suffix == ".h5"}

    def is_side_file(source: Source) -> bool:
        path, folder = source.path, source.path.parent
        if path.suffix == ".pt":
            twins = (folder, folder.parent / "h5_files")
            return any(twin / f"{source.stem}.h5" in with_coords for twin in twins)
        return folder.name in _SIDE_FOLDERS and source.stem.removesuffix("_patches") in stored

    return [source for source in sources if not is_side_file(source)]


def _paired(sources: list[Source]) -> list[Source]:
    """Join a slide and a feature file of the same name, where there is just one of each."""
    paired = []
    for group in _groups(sources, [source.stem for source in sources]):
        slides = [source for source in group if source.slide]
        if len(group) == 2 and len(slides) == 1:
            paired.append(replace(slides[0], features=group[0].features or group[1].features))
        else:
            paired.extend(group)
    return paired


def _named(sources: list[Source]) -> list[Source]:
    """Name slides by their stems, adding suffixes and folders only where two would collide."""
    named = []
    for group in _groups(sources, [source.stem for source in sources]):
        folders = [source.path.parent for source in group]
        parts = [
            (*s.path.parent.parts[1:], s.stem if folders.count(s.path.parent) == 1 else s.path.name)
            for s in group
        ]
        for depth in range(1, max(map(len, parts)) + 1):
            names = ["/".join(part[-depth:]) for part in parts]
            if len({name.casefold() for name in names}) == len(names):
                break
        else:  # They differ by letter case or drive alone.
            names = [f"{source.stem} ({number})" for number, source in enumerate(group, 1)]
        named += [
            replace(source, slide_id=_inert(name))
            for source, name in zip(group, names, strict=True)
        ]
    return named


def _inert(name: str) -> str:
    """Keep a name such as ``...svs`` from standing for a parent folder, and make it encodable."""
    parts = name.encode(errors="backslashreplace").decode().split("/")
    return "/".join(part if part.strip(".") else f"_{part}" for part in parts)


def _groups(sources: Sequence[Source], keys: Sequence[str]) -> Iterable[list[Source]]:
    groups = defaultdict(list)
    for source, key in zip(sources, keys, strict=True):
        groups[key.casefold()].append(source)
    return groups.values()
