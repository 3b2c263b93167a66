"""Choose how to open a file."""

from contextlib import ExitStack
from pathlib import Path

from napari_jigsaw_mil import formats
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.slides import toolbox
from napari_jigsaw_mil.slides.damage import is_access_error
from napari_jigsaw_mil.slides.mosaic import SceneImage, lay_out
from napari_jigsaw_mil.slides.ome_zarr import open_ome_zarr
from napari_jigsaw_mil.slides.pictures import open_picture
from napari_jigsaw_mil.slides.slide import Slide
from napari_jigsaw_mil.slides.tiff import open_tiff


def open_slide(path: StrPath, *, for_display: bool = False) -> Slide:
    """Open a slide or a plain image, with all its scenes. A pyramid is read lazily.

    Parameters
    ----------
    path
        A file, or the folder of a DICOM or OME-Zarr slide.
    for_display
        Apply its colour profile. A JPEG-tiled TIFF or SVS is then not first checked by
        TIAToolbox, whose import takes seconds.

    Returns
    -------
    Slide
        Use it as a context manager, or call its ``close``.

    Examples
    --------
    >>> import napari_jigsaw_mil as jm
    >>> with jm.open_slide("sample_data/new/synthetic_52.tiff") as slide:
    ...     pixels = slide.read(x=400, y=200, width=64, height=32, downsample=4)
    >>> slide.size, slide.mpp
    ((1792, 1344), 0.5)
    >>> pixels.shape
    (32, 64, 3)
    """
    path = Path(path)
    if not path.exists():
        raise JigsawError(f"{path} does not exist.")
    try:
        with ExitStack() as stack:
            slide = lay_out(path.name, _open_scenes(path, stack, for_display))
            slide.close = stack.pop_all().close
    except (JigsawError, MemoryError, PermissionError):
        raise
    except Exception as error:  # The readers' errors have no common base.
        raise JigsawError(
            f"{path.name} cannot be read ({type(error).__name__}: {error}). {_remedy(path, error)}"
        ) from error
    return slide.in_true_colours() if for_display else slide


def _open_scenes(path: Path, stack: ExitStack, for_display: bool) -> list[SceneImage]:
    formats.refuse_unreadable(path)
    match formats.container(path):
        case "tiff":
            return open_tiff(path, stack, for_display)
        case "zarr":
            return open_ome_zarr(path)
        case "picture":
            return [open_picture(path)]
        case "jpeg2000":
            return [toolbox.open_jpeg_2000(path)]
        case "vendor":
            return [toolbox.open_with_openslide(path, stack)]
    if formats.is_dicom(path) or (path.is_dir() and formats.dicom_files(path)):
        files = formats.main_series(formats.dicom_slide(path))
        return [toolbox.open_dicom(path, files, stack)]
    raise JigsawError(f"{path.name} is not in a format that can be read. {formats.CONVERT}")


def _remedy(path: Path, error: Exception) -> str:
    if is_access_error(error):
        return "Check that its disk and all its files can be reached, and try again."
    if formats.known_suffix(path.name) == ".czi":
        return f"Only some CZI files can be, and none compressed as JPEG XR. {formats.CONVERT}"
    return "It may be damaged or incomplete: copy or export it again."
