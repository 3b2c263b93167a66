"""Recognise inputs without reading their pixels."""

from pathlib import Path

from napari_jigsaw_mil.errors import JigsawError

TIFF = (".ome.tiff", ".ome.tif", ".tiff", ".tif", ".btf", ".tf8", ".qptiff")
VENDOR = (".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide")
PICTURE = (".png", ".jpg", ".jpeg", ".bmp")
ZARR = (".ome.zarr", ".zarr")
SLIDE = (*TIFF, *VENDOR, *PICTURE, *ZARR, ".dcm", ".jp2")
FEATURES = (".h5", ".hdf5", ".pt")
# Slides that cannot be read. They are listed with the reason, never passed over in silence.
UNSUPPORTED = (".czi", ".isyntax", ".i2syntax", ".vsi", ".kfb", ".sdpc", ".lif", ".nd2", ".tmap")
KNOWN = (*SLIDE, *FEATURES, *UNSUPPORTED)


def known_suffix(name: str) -> str:
    """Return the recognised suffix of a file name in lower case, or an empty string."""
    lower = name.lower()
    return next(s for s in KNOWN if lower.endswith(s)) if lower.endswith(KNOWN) else ""


def strip_suffix(name: str) -> str:
    """Drop a recognised suffix only, so that ``a.1.svs`` and ``a.2`` keep their numbers."""
    return name[: len(name) - len(known_suffix(name))]


def dicom_files(folder: Path) -> list[Path]:
    """Return the DICOM files directly inside a folder."""
    return sorted(
        path
        for path in folder.iterdir()
        if known_suffix(path.name) == ".dcm" and not path.name.startswith(".")
    )


def is_feature_file(path: Path) -> bool:
    """Tell stored features from a slide. Both may be Zarr folders."""
    suffix = known_suffix(path.name)
    return suffix in FEATURES or (suffix in ZARR and (path / "features").is_dir())


def dicom_series(folder: Path) -> list[list[Path]]:
    """Group a folder's DICOM files into slides. A slide is a series, with a file per level."""
    import pydicom

    series: dict[str, list[Path]] = {}
    for path in dicom_files(folder):
        try:
            header = pydicom.dcmread(
                path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"]
            )
            series.setdefault(header.SeriesInstanceUID, []).append(path)
        except (pydicom.errors.InvalidDicomError, AttributeError, OSError, EOFError):
            series[path.name] = [path]  # Opening it will say what is wrong.
    return list(series.values())


def dicom_slide(path: Path) -> list[Path]:
    """Return all files of the DICOM slide that a file or a folder stands for."""
    series = dicom_series(path if path.is_dir() else path.parent)
    if path.is_dir() and len(series) > 1:
        raise JigsawError(f"{path.name} holds {len(series)} DICOM slides. Open a file of one.")
    return next(files for files in series if path.is_dir() or path in files)
