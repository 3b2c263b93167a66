import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from napari_jigsaw_mil import JigsawError
from napari_jigsaw_mil.inputs.discovery import Source, discover, take_inventory
from napari_jigsaw_mil.labels.classes import name_classes
from napari_jigsaw_mil.labels.labelling import LabelSearch, label_slides
from napari_jigsaw_mil.labels.readers import ClassReader
from napari_jigsaw_mil.runs.load_cohort import label_for_training
from napari_jigsaw_mil.settings import Labelling
from napari_jigsaw_mil.tables import table as tables
from napari_jigsaw_mil.tables.table_files import read_sheets

CLEAN = "slide,patient,grade\ns1,p1,élevé\ns2,p1,bas\ns3,p2,élevé\n"
EXPECTED = {"s1": ("élevé", "p1"), "s2": ("bas", "p1"), "s3": ("élevé", "p2")}


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


def label(folder, table=None, **options):
    if table is not None:
        options["labels"] = folder / "t.csv"
        options["labels"].write_bytes(table if isinstance(table, bytes) else table.encode())
    return label_for_training(take_inventory(folder), options)


def found(labelled):
    return {m.slide_id: (m.label, m.patient) for m in labelled.sources}


@pytest.fixture
def slides(tmp_path):
    return touch(tmp_path, "s1.svs", "s2.svs", "s3.svs")


SAVED_AS = {
    "clean": CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "excel's separator line": "sep=;\n" + CLEAN.replace(",", ";"),
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "windows": CLEAN.replace("\n", "\r\n").encode("cp1252"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Cohort A, exported 2026, final\nSecond line,,\n\n" + CLEAN,
    "empty rows": CLEAN.replace("\n", "\n,,\n\n"),
    "empty columns": "," + CLEAN.replace("\n", ",\n,"),
    "untidy": ' Slide , PATIENT ,Grade\n S1 , p1, "élevé" \ns2.SVS,P1,bas\nx\\s3.h5,p2,élevé\n',
    "index column": ",slide,patient,grade\n0,s1,p1,élevé\n1,s2,p1,bas\n2,s3,p2,élevé\n",
    "a row twice, and a footer": CLEAN + "s1,p1,ÉLEVÉ\nTotal,3,\n",
    "two files joined": CLEAN + CLEAN,
}


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_table_reads_the_same_however_it_was_saved(slides, form):
    assert found(label(slides, SAVED_AS[form])) == EXPECTED


@given(
    st.sampled_from(",;\t"),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "cp1252", "utf-16"]),
    st.permutations(range(3)),
    st.booleans(),
)
def test_forms_can_be_combined(tmp_path_factory, delimiter, end, encoding, order, title):
    lines = [delimiter.join(line.split(",")[n] for n in order) for line in CLEAN.split()]
    folder = touch(tmp_path_factory.mktemp("t"), "s1.svs", "s2.svs", "s3.svs")
    assert (
        found(label(folder, end.join(["Labels", ""] * title + lines).encode(encoding))) == EXPECTED
    )


def test_a_workbook_with_a_title_and_numbers(tmp_path):
    book = openpyxl.Workbook()
    sheet = book.create_sheet()
    for row in (["Study"], [], ["Slide ID", "label"], [1, 0], [2, 1.0], ["007", 1]):
        sheet.append(row)
    book.save(tmp_path / "t.xlsx")
    labelled = label(touch(tmp_path, "1.svs", "2.svs", "007.svs"), labels=tmp_path / "t.xlsx")
    assert found(labelled) == {"007": ("1", None), "1": ("0", None), "2": ("1", None)}


def test_a_table_without_a_header_loses_no_row(slides):
    assert [m.label for m in label(slides, "s1,a\ns2,b\ns3,a\n").sources] == ["a", "b", "a"]


@pytest.mark.parametrize("header", ["slide,label\n", "slide,label\nabsent,case\n", ""])
def test_a_label_that_reads_like_a_heading_is_not_one(slides, header):
    labelled = label(slides, header + "s1,case\ns2,control\ns3,case\n")
    assert [source.label for source in labelled.sources] == ["case", "control", "case"]


def test_ids_and_the_class_none_stay_text(tmp_path):
    touch(tmp_path, "007.svs", "7.svs", "1e5.svs", "NA.svs")
    labelled = label(tmp_path, "id,label\n007,None\n7,-\n1e5,+\nNA,None\n")
    assert {m.slide_id: m.label for m in labelled.sources} == {
        "007": "None",
        "7": "-",
        "1e5": "+",
        "NA": "None",
    }


def test_missing_labels_and_strays_are_counted(slides):
    labelled = label(slides, "slide,label\ns1,a\ns2,N/A\ns9,b\n")
    assert [m.label for m in labelled.sources] == ["a", None, None]
    assert "1 rows of t.csv match no slide: s9." in labelled.notes


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("slide,label\ns1,a\ns2,b\nS1.svs,b\n", "'a' in row 2, 'b' in row 4"),
        ("slide,a,b\ns1,x,y\ns2,y,x\n", "--target, one of: a, b"),
        ("slide,label\nx,a\ny,b\n", "No row of t.csv names one of the slides"),
        ("slide,label\ns1,1,5\ns2,b\n", "row 2 has more cells"),
        ('slide,label\ns1,"a\ns2,b\ns3,c\n', "unclosed quote"),
        ("slide,label,label\ns1,a,b\n", "two different columns"),
        ("", "two or more columns"),
    ],
)
def test_an_ambiguous_table_is_refused_with_the_cause(slides, table, message):
    with pytest.raises(JigsawError, match=message):
        label(slides, table)


def test_a_table_past_the_limit_is_refused(slides, monkeypatch):
    monkeypatch.setattr("napari_jigsaw_mil.tables.table_files.MAX_ROWS", 2)
    with pytest.raises(JigsawError, match="limit"):
        label(slides, CLEAN)


def test_numbers_may_have_decimal_commas(slides):
    labelled = label(
        slides, "slide;size;MPP\ns1;1,5;0,25\ns2;1.234,5;0,5\ns3;-2;\n", task="regression"
    )
    assert [(m.label, m.mpp) for m in labelled.sources] == [
        (1.5, 0.25),
        (1234.5, 0.5),
        (-2, None),
    ]


@pytest.mark.parametrize(
    ("cell", "message"),
    [('"1,234"', "decimal or thousands"), ("big", "not a number"), ("inf", "not a number")],
)
def test_doubtful_numbers_are_refused(slides, cell, message):
    with pytest.raises(JigsawError, match=f"row 2.*{message}"):
        label(slides, f"slide,size\ns1,{cell}\n", task="regression")


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (["0", "1.0", "0,0", "1"], ("0", "1")),
        (["Tumor", "tumor ", "Tumor", "normal"], ("normal", "Tumor")),
        (["MUT", "WT"], ("WT", "MUT")),
        (["MSIH", "nonMSIH"], ("nonMSIH", "MSIH")),
        (["10", "9", "2"], ("2", "9", "10")),
    ],
)
def test_spellings_merge_and_the_positive_class_comes_last(labels, classes):
    assert name_classes(labels) == classes


def test_a_table_may_label_patients(tmp_path):
    touch(tmp_path, "P1_a.svs", "P1_b.svs", "P10.svs", "TCGA-AB-1234-01Z.x.svs")
    labelled = label(tmp_path, "Patient ID,label\nP1,a\nP10,b\nTCGA-AB-1234,b\n")
    assert list(found(labelled).values()) == [
        ("b", "P10"),
        ("a", "P1"),
        ("a", "P1"),
        ("b", "TCGA-AB-1234"),
    ]


def test_a_pair_of_tables_joins_on_the_patient(slides):
    (slides / "slides.csv").write_text("PATIENT,FILENAME\np1,s1.h5\np1,s2.h5\np2,s3.h5\n")
    labelled = label(slides, "PATIENT,msi\np1,yes\np2,no\n", slide_table=slides / "slides.csv")
    assert found(labelled) == {"s1": ("yes", "p1"), "s2": ("yes", "p1"), "s3": ("no", "p2")}


def test_class_folders_take_patients_from_a_table_or_a_pattern(tmp_path):
    touch(tmp_path, "all/a/x_1.svs", "all/a/deep/x_2.svs", "all/b/y_1.svs")
    expected = {"x_1": ("a", "x"), "x_2": ("a", "x"), "y_1": ("b", "y")}
    assert found(label(tmp_path, patient_pattern="(.*)_")) == expected
    assert found(label(tmp_path, "slide,case\nx_1,x\nx_2,x\ny_1,y\n")) == expected


def test_namesakes_are_kept_apart(tmp_path):
    touch(
        tmp_path,
        "a/x.svs",
        "b/x.svs",
        "b/a.1.svs",
        "b/a.2.SVS",
        "b/y.tif",
        "b/y.png",
        "b/z.czi",
        "b/.hidden.svs",
        "b/notes.txt",
        "b/m.mrxs",
        "b/m/preview.jpg",
    )
    assert sorted(s.slide_id for s in discover([tmp_path, tmp_path / "a"])) == [
        "a.1",
        "a.2",
        "a/x",
        "b/x",
        "m",
        "y.png",
        "y.tif",
        "z",
    ]
    labels = found(label(tmp_path, "slide,label\nA\\x.svs,one\nb/x,two\ny.tif,two\n"))
    assert [labels[name][0] for name in ("a/x", "b/x", "y.tif", "y.png")] == [
        "one",
        "two",
        "two",
        None,
    ]
    with pytest.raises(JigsawError, match="'x' could be a/x, b/x"):
        label(tmp_path, "slide,label\nx,one\na.1,two\n")


def test_a_dicom_folder_or_any_of_its_files_is_one_slide(data):
    folder = data / "slides" / "CMU-1-dicom"
    assert [s.slide_id for s in discover(folder)] == ["CMU-1-dicom"]
    assert len(discover(folder.iterdir())) == 1


@pytest.mark.parametrize(
    ("name", "id_column", "options", "classes"),
    [
        ("camelyon16_reference.csv", "image", {"target": "type"}, ("normal", "tumor")),
        ("clam_camelyon_clean.csv", "slide_id", {}, ("normal_tissue", "tumor_tissue")),
        ("slideflow_lung_labels.csv", "slide", {}, ("adenocarcinoma", "squamous")),
        ("stamp_TCGA-CRC-DX_CLINI.xlsx", "FILENAME", {"target": "ismsih"}, ("nonMSIH", "MSIH")),
    ],
)
def test_real_tables_load(data, tmp_path, name, id_column, options, classes):
    path = listed = data / "tables" / name
    if "stamp" in name:
        listed = data / "tables" / "stamp_TCGA-CRC-DX_SLIDE.csv"
        options = {**options, "slide_table": listed}
    table = tables.make_table(*tables.table_sheets(read_sheets(listed)))
    ids = {name.removesuffix(".tif") for name in table.columns[id_column]}
    sources = [Source(name, tmp_path / f"{name}.svs") for name in sorted(ids)]
    labelled = label_slides(sources, Labelling(labels=path, **options), LabelSearch(ClassReader()))
    labels = [source.label for source in labelled.sources if source.label]
    assert name_classes(labels) == classes
    assert len(labels) > 0.7 * len(sources)
