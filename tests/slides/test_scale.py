import numpy as np
import pytest
import tifffile
from PIL import Image
from support import tissue, write_tiff

from napari_jigsaw_mil import JigsawError, Progress, analyse, open_slide
from napari_jigsaw_mil.errors import ScaleError
from napari_jigsaw_mil.extraction import tiler as scans
from napari_jigsaw_mil.extraction.tiler import SlideTiler
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.settings import Runtime, Tiling
from napari_jigsaw_mil.tiling.tiles import lattice_for


@pytest.mark.parametrize(
    ("resolution", "unit", "mpp"),
    [
        ((40_000_000, 1000), "CENTIMETER", 0.25),
        (50_800, "INCH", 0.5),
        (72, "INCH", None),
        (300, "INCH", None),
        (2_004_008, "CENTIMETER", None),
        (2, "NONE", None),
    ],
)
@pytest.mark.parametrize("tile", [(256, 256), None])
def test_only_a_plausible_resolution_tag_is_a_scale(tmp_path, resolution, unit, mpp, tile):
    path = write_tiff(
        tmp_path / "a.tif", tissue(), resolution=(resolution,) * 2, resolutionunit=unit, tile=tile
    )
    with open_slide(path) as slide:
        assert slide.mpp == (mpp and pytest.approx(mpp))


@pytest.mark.parametrize(("size", "unit"), [(500, "nm"), (0.5, "µm"), (0.0005, "mm")])
def test_ome_units_are_honoured(tmp_path, size, unit):
    sizes = {
        f"PhysicalSize{axis}{key}": v for axis in "XY" for key, v in (("", size), ("Unit", unit))
    }
    tifffile.imwrite(tmp_path / "a.ome.tif", tissue(), tile=(256, 256), metadata=sizes)
    with open_slide(tmp_path / "a.ome.tif") as slide:
        assert slide.mpp == pytest.approx(0.5)


@pytest.mark.parametrize(
    ("field", "mpp"), [("AppMag = 20", None), ("AppMag = 40|MPP = 0,2520", 0.252)]
)
def test_the_objective_is_never_taken_for_a_scale(tmp_path, field, mpp):
    path = write_tiff(
        tmp_path / "a.svs", tissue(), None, description=f"Aperio Image Library\n896x672|{field}"
    )
    with open_slide(path) as slide:
        assert slide.mpp == mpp


@pytest.mark.parametrize(("field", "mpp"), [("AppMag = 20", None), ("AppMag = 20|MPP = 0.5", 0.5)])
def test_the_objective_of_a_jpeg_2000_file_is_never_taken_for_a_scale(tmp_path, field, mpp):
    """This fails if TIAToolbox renames the private method that `reader_class` overrides."""
    (tmp_path / "a.xml").write_text(f"<metadata><description>{field}</description></metadata>")
    glymur = import_cleanly("glymur")
    box = glymur.jp2box.XMLBox(filename=str(tmp_path / "a.xml"))
    glymur.Jp2k(tmp_path / "a.jp2", data=tissue()).append(box)
    with open_slide(tmp_path / "a.jp2") as slide:
        assert slide.mpp == mpp


def test_an_unknown_scale_names_the_slide_and_both_remedies(tmp_path):
    Image.fromarray(tissue()).save(tmp_path / "plain.png", dpi=(96, 96))
    slide = open_slide(tmp_path / "plain.png")
    with pytest.raises(JigsawError, match=r"plain\.png.*implausible.*--slide-mpp.*--native"):
        lattice_for(slide, Tiling(), slide.mpp)


def test_tiles_are_defined_in_microns(tmp_path):
    with open_slide(write_tiff(tmp_path / "a.tif", tissue(1000, 1000), 0.265)) as slide:
        lattice = lattice_for(slide, Tiling(tile_px=512), slide.mpp)
        tile = lattice.read(slide, 0, 0)
    assert lattice.size == 966
    expected = np.asarray(
        Image.fromarray(tissue(1000, 1000)[:966, :966]).resize((512, 512), Image.LANCZOS)
    )
    assert np.abs(tile.astype(int) - expected).mean() < 1.5


def test_a_scan_far_too_coarse_is_refused(tmp_path):
    with (
        open_slide(write_tiff(tmp_path / "a.tif", tissue(), 4)) as slide,
        pytest.raises(JigsawError, match="too coarse"),
    ):
        lattice_for(slide, Tiling(), slide.mpp)


@pytest.mark.parametrize("unit", ["microns", "micron", "um", "\\u00B5m", "Micrometers"])
def test_imagej_units_are_honoured(tmp_path, unit):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, tissue(), imagej=True, resolution=(4, 4), metadata={"unit": unit})
    with open_slide(path) as slide:
        assert slide.mpp == 0.25


def scan_of(path, stated=None, **options):
    return SlideTiler.of(Source("a", path, mpp=stated), Runtime(**options))


@pytest.mark.parametrize("claimed", [0.05, 0.06])
def test_a_scale_that_no_scanner_gives_is_asked_about(tmp_path, claimed):
    path = write_tiff(tmp_path / "a.tif", tissue(), claimed)
    with scan_of(path) as scan, pytest.raises(ScaleError, match=rf"{claimed:g} µm.*--slide-mpp"):
        scan.tissue(Tiling(), Progress())
    with scan_of(path, slide_mpp=0.5) as scan:
        assert (scan.mpp, "0.5 was used in place" in scan.scale_note) == (0.5, True)
    for answered in (scan_of(path, slide_mpp=claimed), scan_of(path, claimed, slide_mpp=0.5)):
        assert (answered.mpp, answered.scale_note) == (claimed, "")


def test_exactly_one_micron_is_believed_and_pointed_out(tmp_path):
    with scan_of(write_tiff(tmp_path / "a.tif", tissue(), 1.0)) as tiler:
        assert (tiler.mpp, "never calibrated" in tiler.scale_note) == (1.0, True)


def test_a_scale_that_the_file_contradicts_is_said_whatever_the_cache_holds(run, tmp_path):
    path = write_tiff(tmp_path / "a.tif", tissue(448, 448), 0.25)
    for given, is_said in ((0.5, True), (None, False), (0.252, False), (0.5, True)):
        analysis = analyse(run, path, slide_mpp=given)
        assert analysis.bag.provenance.slide_mpp == 0.25
        assert ("--slide-mpp 0.5 was not used" in " ".join(analysis.notes)) == is_said


def test_remembered_scales_end_with_the_method_that_read_them(tmp_path, monkeypatch):
    path = write_tiff(tmp_path / "a.tif", tissue(), 0.25)
    assert scan_of(path, cache=tmp_path).mpp == 0.25
    (remembered,) = (tmp_path / "scales").iterdir()
    remembered.write_text('{"mpp": 0.3}')
    assert scan_of(path, cache=tmp_path).mpp == 0.3
    monkeypatch.setattr(scans, "SCALE_METHOD", scans.SCALE_METHOD + 1)
    assert scan_of(path, cache=tmp_path).mpp == 0.25
