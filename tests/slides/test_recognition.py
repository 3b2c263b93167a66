import shutil

import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.dataset import Dataset, FileMetaDataset
from support import tissue, write_tiff

from napari_jigsaw_mil import JigsawError, formats, open_slide
from napari_jigsaw_mil.gui.reader import get_reader

IMAGE = tissue(256, 192)


def pillow(kind, **options):
    return lambda path: Image.fromarray(IMAGE).save(path, kind, **options)


def jpeg_2000(kind):
    return lambda path: path.write_bytes(imagecodecs.jpeg2k_encode(IMAGE, codecformat=kind))


WRITERS = {
    "a.webp": pillow("WEBP", lossless=True),
    "a.gif": pillow("GIF"),
    "a.ppm": pillow("PPM"),
    "a.tga": pillow("TGA"),
    "a.avif": pillow("AVIF", quality=95),
    "a.j2k": jpeg_2000("j2k"),
    "a.jpx": jpeg_2000("jp2"),
    "jp2": jpeg_2000("jp2"),
    "png.tif": pillow("PNG"),
    "jpeg.dat": pillow("JPEG", quality=95),
    "tiff.jpg": lambda path: write_tiff(path, IMAGE),
    "tiff": lambda path: write_tiff(path, IMAGE),
}


@pytest.mark.parametrize("name", WRITERS)
def test_what_is_called_a_slide_opens_whatever_its_name(tmp_path, name):
    WRITERS[name](path := tmp_path / name)
    assert formats.recognise(path).kind == "slide"
    assert get_reader(str(path))
    with open_slide(path) as slide:
        assert np.abs(slide.read(0, 0, 256, 192).astype(int) - IMAGE).mean() < 3


@pytest.mark.parametrize(
    ("name", "content", "kind", "reason"),
    [
        ("a.vsi", b"II*\0", "unreadable", "Convert it"),
        ("a.svs.part", b"II*\0", "unreadable", "unfinished"),
        ("notes.txt", b"BMI of the patients", "other", "not a slide"),
        ("empty", b"", "other", "not a slide"),
        ("DICOMDIR", bytes(128) + b"DICM", "other", "index"),
        ("a.h5", b"", "features", ""),
    ],
)
def test_any_other_file_has_its_reason(tmp_path, name, content, kind, reason):
    (tmp_path / name).write_bytes(content)
    found = formats.recognise(tmp_path / name)
    assert (found.kind, reason in found.reason) == (kind, True)


def test_a_dead_link_is_named(tmp_path):
    (tmp_path / "a.svs").symlink_to(tmp_path / "gone.svs")
    found = formats.recognise(tmp_path / "a.svs")
    assert (found.kind, found.reason) == (
        "unreadable",
        "a.svs is a link to something that is gone.",
    )


def test_a_czi_that_cannot_be_read_is_not_called_damaged(tmp_path):
    (tmp_path / "a.czi").write_bytes(b"ZISRAWFILE" + bytes(600))
    with pytest.raises(JigsawError, match=r"Only some CZI.*Convert"):
        open_slide(tmp_path / "a.czi")


def write_dicom(path, series, kind="VOLUME", stored_as="1.2.840.10008.5.1.4.1.1.77.1.6"):
    header = Dataset()
    header.SOPClassUID, header.SOPInstanceUID = stored_as, "1.9"
    header.StudyInstanceUID, header.SeriesInstanceUID = "1.1", series
    header.ImageType = ["ORIGINAL", "PRIMARY", kind]
    header.file_meta = FileMetaDataset()
    header.file_meta.TransferSyntaxUID = pydicom.uid.ExplicitVRLittleEndian
    header.save_as(path, enforce_file_format=True)
    return path


def test_dicom_is_grouped_by_its_content(tmp_path):
    one = [write_dicom(tmp_path / name, "1.2") for name in ("1.2.840.5", "IM0", "b.dcm")]
    label = write_dicom(tmp_path / "0", "1.3", "LABEL")
    scan = write_dicom(tmp_path / "ct.dcm", "1.4", stored_as=pydicom.uid.CTImageStorage)
    assert formats.dicom_series(tmp_path) == [[*one, label]]
    assert formats.slide_parts(one[0]) == [*one[1:], label]
    assert "not a whole-slide" in formats.recognise(scan).reason
    other = write_dicom(tmp_path / "z", "1.5")
    assert [files[0] for files in formats.dicom_series(tmp_path)] == [one[0], other]
    assert formats.is_part_of(one[1], one[0]) and formats.is_part_of(one[1], tmp_path)
    assert not formats.is_part_of(other, one[0]) and not formats.is_part_of(scan, tmp_path)


def test_real_dicom_opens_without_suffixes_and_by_its_index(data, tmp_path):
    original, folder = data / "slides" / "CMU-1-dicom", tmp_path / "IMAGES"
    folder.mkdir()
    for number, path in enumerate(sorted(original.iterdir())):
        shutil.copyfile(path, folder / f"IM{number}")
    label = pydicom.dcmread(folder / "IM2")
    label.SeriesInstanceUID = "1.2.3"
    label.save_as(folder / "IM2")
    (tmp_path / "DICOMDIR").touch()
    with open_slide(original) as slide:
        expected = slide.read(900, 900, 64, 64)
    for path in (folder, folder / "IM2", tmp_path / "DICOMDIR"):
        with open_slide(path) as slide:
            assert np.array_equal(slide.read(900, 900, 64, 64), expected)


def test_a_slides_parts_are_known(tmp_path):
    parts = {
        "a.vms": ["a.jpg", "a.opt", "a_macro.jpg", "a_x1.jpg"],
        "b.mrxs": ["b/Data0000.dat", "b/Slidedat.ini"],
        "c.vsi": ["_c_/stack1/frame_t.ets"],
    }
    for name in [*parts, "a_2.jpg", *(part for names in parts.values() for part in names)]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "a.vms").write_bytes(
        b"[Virtual Microscope Specimen]\r\nImageFile=a.jpg\r\nImageFile(1,0)=a_x1.jpg\r\n"
        b"OptimisationFile=a.opt\r\nMacroImage=a_macro.jpg\r\nNoLayers=1\r\n"
    )
    for name, expected in parts.items():
        assert formats.slide_parts(tmp_path / name) == [tmp_path / part for part in expected]
        others = [path for path in tmp_path.rglob("*") if path.is_file() and path.name != name]
        inside = {path for path in others if formats.is_part_of(path, tmp_path / name)}
        assert inside == {tmp_path / part for part in expected}


@pytest.mark.parametrize("name", ["a.bif", "a.tif"])
def test_a_ventana_slide_has_its_scale_under_either_name(tmp_path, name):
    xml = b'<iScan Magnification="40" ScanRes="0.25"/>'
    with tifffile.TiffWriter(tmp_path / name) as tiff:
        packet = [(700, 1, len(xml), xml)]
        tiff.write(IMAGE[:50], description="Label Image", extratags=packet, metadata=None)
        tiff.write(IMAGE, description="level=0 mag=40", tile=(64, 64), metadata=None)
    with open_slide(tmp_path / name) as slide:
        assert slide.mpp == 0.25
        assert np.array_equal(slide.read(0, 0, *slide.size), IMAGE)
