"""List every file under an input, each with what it is."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from napari_jigsaw_mil import formats

_HIDDEN = (".", "__MACOSX")
_DEMO = {"training_slides", "new_slides", "run"}
# A slide's preview is smaller than the slide by at least this factor, in bytes.
PREVIEW_FACTOR = 20


@dataclass(frozen=True)
class FoundFile:
    """A file, or a folder that stands for all that is in it.

    Attributes
    ----------
    root
        The input under which it lies.
    reason
        Why an ``"other"`` file is not a slide.
    parts
        The other files that a slide is stored in.
    """

    path: Path
    root: Path
    kind: Literal["slide", "unreadable", "features", "other"]
    reason: str = ""
    parts: tuple[Path, ...] = ()

    @property
    def stem(self) -> str:
        """The name without its suffix, as it is compared."""
        return formats.strip_suffix(self.path.name).casefold()

    @property
    def is_picture(self) -> bool:
        return self.kind == "slide" and formats.known_suffix(self.path.name) in formats.PICTURE

    @property
    def bytes(self) -> int:
        return sum(path.stat().st_size for path in (self.path, *self.parts) if path.is_file())


def walk(root: Path) -> list[FoundFile]:
    """Return a file, or all that is under a folder."""
    if root.name.upper() == "DICOMDIR":
        return walk(root.parent)
    if _is_plain_folder(root):
        return list(_walk(root, root, ()))
    if formats.is_dicom(root):
        first, *rest = formats.dicom_slide(root)
        return [FoundFile(first, root, "slide", parts=tuple(rest))]
    found = _file(root, root)
    # It was named, so it gets a row that says why it cannot be read.
    return [FoundFile(root, root, "unreadable") if found.kind == "other" else found]


def _is_plain_folder(path: Path) -> bool:
    return path.is_dir() and formats.recognise(path).kind == "other"


def _file(path: Path, root: Path) -> FoundFile:
    known = formats.recognise(path)
    if known.kind == "other":
        return FoundFile(path, root, "other", known.reason)
    if known.kind == "dicom":
        return FoundFile(path, root, "other", "It is part of a DICOM slide.")
    has_parts = known.kind != "features" and path.is_file()
    parts = formats.slide_parts(path) if has_parts else []
    return FoundFile(path, root, known.kind, parts=tuple(parts))


def _walk(folder: Path, root: Path, above: tuple[Path, ...]) -> Iterator[FoundFile]:
    if folder.resolve() in above:
        yield FoundFile(folder, root, "other", "It is a link back to a folder above it.")
        return
    try:
        children = sorted(folder.iterdir())
    except PermissionError:  # It may hold slides, so it must not pass for an empty folder.
        yield FoundFile(folder, root, "unreadable")
        return
    if above and {child.name for child in children} >= _DEMO:
        yield FoundFile(folder, root, "other", "It is the folder of jigsaw-mil's demo.")
        return
    inside: list[FoundFile] = []
    for child in children:
        if child.name.startswith(_HIDDEN):
            inside.append(FoundFile(child, root, "other", "It is hidden."))
        elif _is_plain_folder(child):
            inside.extend(_walk(child, root, (*above, folder.resolve())))
        else:
            inside.append(_file(child, root))
    if any(found.kind == "other" and found.path.parent == folder for found in inside):
        inside = _with_dicom_slides(folder, root, inside)
    parts = {part for found in inside for part in found.parts}
    yield from (found for found in inside if found.path not in parts)


def _with_dicom_slides(folder: Path, root: Path, inside: list[FoundFile]) -> list[FoundFile]:
    """A folder that holds one DICOM slide, and at most its previews, gives the slide its name."""
    series = formats.dicom_series(folder)
    in_series = {path for files in series for path in files}
    rest = [found for found in inside if found.path not in in_series]
    if len(series) == 1:
        slide = FoundFile(folder, root, "slide", parts=tuple(series[0]))
        images = [found for found in rest if found.kind != "other"]
        if all(_is_preview(image, slide) for image in images):
            preview = "It is a preview of the DICOM slide in its folder."
            return [slide, *(FoundFile(f.path, root, "other", f.reason or preview) for f in rest)]
    return [FoundFile(first, root, "slide", parts=tuple(more)) for first, *more in series] + rest


def _is_preview(image: FoundFile, slide: FoundFile) -> bool:
    words = ("thumb", "preview", "overview", "label", "macro", slide.stem)
    named = any(word in image.stem for word in words)
    return image.is_picture and (named or image.bytes * PREVIEW_FACTOR < slide.bytes)
