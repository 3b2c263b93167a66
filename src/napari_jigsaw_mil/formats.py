"""Recognise inputs without reading their pixels."""

import os
import re
from collections import defaultdict
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal

from napari_jigsaw_mil.errors import JigsawError

TIFF = (".ome.tiff", ".ome.tif", ".tiff", ".tif", ".btf", ".tf2", ".tf8", ".qptiff", ".ptif")
VENDOR_TIFF = (".svs", ".scn")
VENDOR = (".ndpi", ".mrxs", ".bif", ".vms", ".vmu", ".svslide", ".avs", ".czi")
PICTURE = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".webp", ".gif", ".avif"),
    *(".ppm", ".pgm", ".pnm", ".tga"),
)
JPEG_2000 = (".jp2", ".jpx", ".jpf", ".j2k", ".j2c", ".jpc")
DICOM = (".dcm", ".dicom")
ZARR = (".ome.zarr", ".zarr")
SLIDE = (*TIFF, *VENDOR_TIFF, *VENDOR, *PICTURE, *JPEG_2000, *DICOM, *ZARR)
FEATURES = (".h5", ".hdf5", ".pt")
# Images that cannot be read. They are listed with the reason, never passed over in silence.
UNSUPPORTED = (
    *(".isyntax", ".i2syntax", ".vsi", ".ets", ".kfb", ".kfbf", ".sdpc", ".tmap", ".mds", ".mdsx"),
    *(".tron", ".ibl", ".zyp", ".dmetrix", ".iris", ".szi", ".dzi", ".rts", ".afi", ".ndpis"),
    *(".lif", ".lof", ".nd2", ".zvi", ".lsm", ".oib", ".oif", ".oir", ".ims", ".im3", ".mcd"),
    *(".heic", ".heif", ".jxl", ".jxr", ".psd", ".psb", ".dng", ".nef", ".cr2", ".cr3", ".arw"),
)
KNOWN = (*SLIDE, *FEATURES, *UNSUPPORTED)
CONVERT = "Convert it to pyramidal OME-TIFF, for instance with QuPath."

Container = Literal["tiff", "vendor", "picture", "jpeg2000", "dicom", "zarr"]

_BY_SUFFIX: dict[str, Container] = {
    **dict.fromkeys((*TIFF, *VENDOR_TIFF), "tiff"),
    **dict.fromkeys(VENDOR, "vendor"),
    **dict.fromkeys(PICTURE, "picture"),
    **dict.fromkeys(JPEG_2000, "jpeg2000"),
    **dict.fromkeys(DICOM, "dicom"),
    **dict.fromkeys(ZARR, "zarr"),
}
# DICOM comes first, as its preamble may be a TIFF header.
_SIGNATURES: dict[Container, bytes] = {
    "dicom": rb".{128}DICM",
    "tiff": rb"II[*+]\x00|MM\x00[*+]",
    "picture": rb"\x89PNG\r\n|\xff\xd8\xff|GIF8[79]a|RIFF.{4}WEBP|BM.{4}\x00{4}|.{4}ftypavif",
    "jpeg2000": rb"\x00\x00\x00\x0cjP  |\xff\x4f\xff\x51",
    "vendor": rb"ZISRAWFILE",
}
_UNFINISHED = (".part", ".partial", ".crdownload", ".download", ".filepart")
_WHOLE_SLIDE_CLASS = "1.2.840.10008.5.1.4.1.1.77.1.6"


@dataclass(frozen=True)
class FileKind:
    """What a file is. ``reason`` says in whole sentences why it cannot be used, if it cannot.

    A ``"dicom"`` file is in one of its folder's `dicom_series`. An ``"unreadable"`` one is, or
    may be, a slide. An ``"other"`` one is not.
    """

    kind: Literal["slide", "dicom", "features", "unreadable", "other"]
    reason: str = ""


def known_suffix(name: str) -> str:
    """Return the recognised suffix of a file name in lower case, or an empty string."""
    lower = name.lower()
    return next(s for s in KNOWN if lower.endswith(s)) if lower.endswith(KNOWN) else ""


def strip_suffix(name: str) -> str:
    """Drop a recognised suffix only, so that ``a.1.svs`` and ``a.2`` keep their numbers."""
    return name[: len(name) - len(known_suffix(name))]


def is_feature_file(path: Path) -> bool:
    """Tell stored features from a slide. Both may be Zarr folders."""
    suffix = known_suffix(path.name)
    return suffix in FEATURES or (suffix in ZARR and (path / "features").is_dir())


def recognise(path: Path) -> FileKind:
    """Tell what a file or a Zarr folder is. A file is read only where its name does not say."""
    suffix = known_suffix(path.name)
    if not path.exists():
        fault = "is a link to something that is gone" if path.is_symlink() else "does not exist"
        return FileKind("unreadable", f"{path.name} {fault}.")
    if is_feature_file(path):
        return FileKind("features")
    if suffix in UNSUPPORTED:
        return FileKind("unreadable", f"{path.name} is not in a format that can be read. {CONVERT}")
    if suffix in SLIDE and suffix not in DICOM:
        return FileKind("slide")
    try:
        return _recognise_content(path)
    except OSError as error:
        return FileKind("unreadable", f"{path.name} cannot be read: {error.strerror or error}.")


def refuse_unreadable(path: Path) -> None:
    """Raise the cause where a file is known not to be readable."""
    if (found := recognise(path)).kind == "unreadable":
        raise JigsawError(found.reason)


def _recognise_content(path: Path) -> FileKind:
    found = container(path)
    if _is_dicom_index(path):
        return FileKind("other", "It is the index of a DICOM folder.")
    if found is None:
        return FileKind("other", "It is not a slide, an image or a feature file.")
    if path.name.lower().endswith(_UNFINISHED):
        return FileKind("unreadable", f"{path.name} is an unfinished download. Fetch it again.")
    if found == "dicom" and not _dicom_header(path).is_whole_slide:
        return FileKind("unreadable", f"{path.name} is DICOM, but not a whole-slide image.")
    return FileKind("dicom" if found == "dicom" else "slide")


def container(path: Path) -> Container | None:
    """Tell how a slide is stored: by its first bytes, which a wrong suffix does not change."""
    by_name = _BY_SUFFIX.get(known_suffix(path.name))
    if path.is_dir():
        return "zarr" if by_name == "zarr" or _is_zarr_image(path) else None
    if by_name in {"vendor", "dicom"} or not path.is_file():  # An MRXS file is itself a JPEG.
        return by_name
    with path.open("rb") as file:
        head = file.read(132)
    found = [name for name, signature in _SIGNATURES.items() if re.match(signature, head, re.S)]
    return found[0] if found and by_name not in found else by_name


def _is_zarr_image(folder: Path) -> bool:
    described = (file for name in (".zattrs", "zarr.json") if (file := folder / name).is_file())
    return any(re.search(rb'"multiscales"|"bioformats2raw', f.read_bytes()) for f in described)


def slide_parts(path: Path) -> list[Path]:
    """Return the other files that a slide's file, or its folder, stands for."""
    if folder := _folder_of_parts(path):
        parts = _files_under(folder)
    elif path.is_dir():
        parts = dicom_slide(path)
    elif known_suffix(path.name) in {".vms", ".vmu"} and path.is_file():
        listed = re.findall(rb"=[ \t]*([^\r\n]*\S)", path.read_bytes())
        parts = sorted(file for file in path.parent.iterdir() if os.fsencode(file.name) in listed)
    else:
        parts = dicom_slide(path) if is_dicom(path) else []
    return [part for part in parts if part != path]


def is_part_of(file: Path, slide: Path) -> bool:
    """Tell whether a file is among a slide's parts, without listing a million chunks."""
    if folder := _folder_of_parts(slide):
        return file.resolve().is_relative_to(folder.resolve())
    if slide.is_dir():
        return is_dicom(file) and file.resolve().parent == slide.resolve()
    if is_dicom(slide) and not is_dicom(file):
        return False
    return file.resolve() in {part.resolve() for part in slide_parts(slide)}


def _folder_of_parts(path: Path) -> Path | None:
    """Return the folder that is all one slide's, in the formats that have one."""
    if path.is_dir():
        return path if container(path) else None
    if known_suffix(path.name) == ".mrxs":
        return path.with_suffix("")
    if known_suffix(path.name) == ".vsi":
        return path.with_name(f"_{path.stem}_")
    return None


def _files_under(folder: Path) -> list[Path]:
    return sorted(file for file in folder.rglob("*") if file.is_file())


@dataclass(frozen=True)
class _DicomHeader:
    series: str
    study: str = ""
    is_whole_slide: bool = True
    is_tissue: bool = True


def is_dicom(path: Path) -> bool:
    """Tell whether a file is one of a DICOM slide's, or their index."""
    return _is_dicom_index(path) or recognise(path).kind == "dicom"


def _is_dicom_index(path: Path) -> bool:
    return path.name.upper() == "DICOMDIR" and path.is_file()


def _dicom_header(path: Path) -> _DicomHeader:
    status = path.stat()
    return _read_dicom_header(path, status.st_size, status.st_mtime_ns)


@lru_cache(16_384)
def _read_dicom_header(path: Path, _size: int, _changed: int) -> _DicomHeader:
    import pydicom

    tags = ["SeriesInstanceUID", "StudyInstanceUID", "SOPClassUID", "ImageType"]
    try:
        header = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=tags)
        return _DicomHeader(
            series=header.SeriesInstanceUID,
            study=header.get("StudyInstanceUID", ""),
            is_whole_slide=header.get("SOPClassUID", _WHOLE_SLIDE_CLASS) == _WHOLE_SLIDE_CLASS,
            is_tissue=not {"LABEL", "OVERVIEW", "THUMBNAIL"} & set(header.get("ImageType") or ()),
        )
    except Exception as error:  # The parser's errors have no common base.
        if isinstance(error, OSError) and error.errno:
            raise
        return _DicomHeader(series=path.name)  # Opening it will say what is wrong.


def dicom_files(folder: Path) -> list[Path]:
    """Return the files of DICOM slides directly inside a folder, whatever their names."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    return sorted(path for path in visible if recognise(path).kind == "dicom")


def dicom_series(folder: Path) -> list[list[Path]]:
    """Group a folder's DICOM files into slides. A slide is a series, with a file per level."""
    return _grouped(dicom_files(folder))


def _grouped(files: list[Path]) -> list[list[Path]]:
    """Group by series. A label or thumbnail in a series of its own goes with its study's slide."""
    headers = {path: _dicom_header(path) for path in files}
    scanned = {header.series for header in headers.values() if header.is_tissue}
    of_study = {header.study: header.series for header in headers.values() if header.is_tissue}
    series = defaultdict(list)
    for path, header in sorted(headers.items(), key=lambda item: item[1].series not in scanned):
        is_stray = header.series not in scanned and header.study in of_study
        series[of_study[header.study] if is_stray else header.series].append(path)
    return list(series.values())


def main_series(files: list[Path]) -> list[Path]:
    """Leave out, of a DICOM slide's files, the pictures that are a series of their own."""
    return [path for path in files if _dicom_header(path).series == _dicom_header(files[0]).series]


def dicom_slide(path: Path) -> list[Path]:
    """Return all files of the DICOM slide that a file, a folder or a DICOMDIR stands for."""
    if path.is_dir():
        series = dicom_series(path)
    elif _is_dicom_index(path):
        series = _grouped([f for f in _files_under(path.parent) if recognise(f).kind == "dicom"])
    else:
        return next((files for files in dicom_series(path.parent) if path in files), [path])
    if len(series) != 1:
        raise JigsawError(f"{path.name} holds {len(series)} DICOM slides. Open a file of one.")
    return series[0]
