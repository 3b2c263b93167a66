import bz2
import gzip
import lzma
import zipfile

import pytest
from label_cases import join, labels_of, question, write_book, write_text

from napari_jigsaw_mil import JigsawError
from napari_jigsaw_mil.settings import Labelling
from napari_jigsaw_mil.tables.table import column_names

SLIDES = "s1 s2"
NEW, OLD = "slide,label\ns1,a\ns2,b", "slide,label\ns1,b\ns2,a"


def rewrite_sheet(path, old, new):
    """Change a workbook's XML, to store what only other programs write."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert old in parts["xl/worksheets/sheet1.xml"]
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(old, new))


def test_a_hidden_sheet_is_read_only_when_named(tmp_path):
    book = write_book(tmp_path / "t.xlsx", {"Old": OLD, "Cases": NEW}, hidden=["Old"])
    labelled = join(tmp_path, SLIDES, book)
    assert [source.label for source in labelled.sources] == ["a", "b"]
    assert labelled.sources[1].label_from == "column 'label' of t.xlsx, sheet 'Cases', row 3"
    assert "Labels come from the column 'label' of t.xlsx, sheet 'Cases'." in labelled.notes
    assert labels_of(tmp_path, SLIDES, book, sheet="old") == ["b", "a"]
    write_book(book, {"Old": OLD, "Cover": "Study"}, hidden=["Old"])
    assert question(tmp_path, SLIDES, book) == ("sheet", ("Old",))


def test_two_sheets_about_the_slides_are_asked_about(tmp_path):
    sheets = {"Key": "code,meaning\na,benign\nb,malignant", "Old": OLD, "New": NEW}
    book = write_book(tmp_path / "t.xlsx", sheets)
    assert question(tmp_path, SLIDES, book) == ("sheet", ("Old", "New"))
    assert labels_of(tmp_path, SLIDES, book, sheet="New") == ["a", "b"]
    assert question(tmp_path, SLIDES, book, sheet="Newer") == ("sheet", ("Key", "Old", "New"))


def test_the_one_sheet_with_the_slides_or_the_target_needs_no_option(tmp_path):
    book = write_book(tmp_path / "t.xlsx", {"Key": "code,meaning\na,benign", "Cases": NEW})
    assert labels_of(tmp_path, SLIDES, book) == ["a", "b"]
    write_book(book, {"Cases": NEW, "IHC": "slide,ER\ns1,pos\ns2,neg"})
    assert labels_of(tmp_path, SLIDES, book, target="ER") == ["pos", "neg"]


def test_one_workbook_may_hold_both_tables(tmp_path):
    sheets = {"Clinic": "patient,label\np,a\nq,b", "Scans": "slide,patient\ns1,q\ns2,p"}
    book = write_book(tmp_path / "t.xlsx", sheets)
    assert labels_of(tmp_path, SLIDES, book, book, sheet="Clinic") == ["b", "a"]


def test_the_columns_on_offer_follow_the_sheet_and_the_encoding(tmp_path):
    book = write_book(tmp_path / "t.xlsx", {"A": NEW, "B": "slide,ER\ns1,pos"})
    assert column_names(Labelling(labels=book)) == ["slide", "label", "ER"]
    assert column_names(Labelling(labels=book, sheet="B")) == ["slide", "ER"]
    text = write_text(tmp_path / "t.csv", "slide,诊断\ns1,a".encode("gbk"))
    assert column_names(Labelling(labels=text, encoding="gbk")) == ["slide", "诊断"]


def test_a_merged_cell_holds_for_all_its_rows(tmp_path):
    rows = "Study,,\nslide,patient,label\ns1,p,a\ns2,,\ns3,q,b\ns4,,a\ns5,r,"
    book = write_book(tmp_path / "t.xlsx", {"S": rows}, merged=["A1:C1", "B3:B4", "C3:C4", "B5:B6"])
    sources = join(tmp_path, "s1 s2 s3 s4 s5", book).sources
    assert [s.patient for s in sources] == ["p", "p", "q", "q", "r"]
    assert [s.label for s in sources] == ["a", "a", "b", "a", None]


@pytest.mark.parametrize(
    ("suffix", "compress"), [("gz", gzip.compress), ("bz2", bz2.compress), ("xz", lzma.compress)]
)
def test_a_compressed_table_is_read(tmp_path, suffix, compress):
    path = write_text(tmp_path / f"t.csv.{suffix}", compress(NEW.encode()))
    assert labels_of(tmp_path, SLIDES, path) == ["a", "b"]
    write_text(path, path.read_bytes()[:-9])
    with pytest.raises(JigsawError, match="Copy it again"):
        join(tmp_path, SLIDES, path)


def test_an_archive_is_read_if_it_holds_one_table(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "t.zip", "w") as archive:
        archive.write(write_book(tmp_path / "t.xlsx", {"S": NEW}), "study/t.xlsx")
        archive.writestr("__MACOSX/study/._t.xlsx", "")
    assert labels_of(tmp_path, SLIDES, path) == ["a", "b"]
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr("old.csv", OLD)
    with pytest.raises(JigsawError, match="holds 2 files"):
        join(tmp_path, SLIDES, path)


def test_the_limit_on_size_holds_for_the_unpacked_table(tmp_path, monkeypatch):
    monkeypatch.setattr("napari_jigsaw_mil.tables.table_files.MAX_BYTES", 1000)
    path = write_text(tmp_path / "t.csv.gz", gzip.compress(f"{NEW}\n".encode() * 100))
    with pytest.raises(JigsawError, match="limit"):
        join(tmp_path, SLIDES, path)


@pytest.mark.parametrize(
    "rows",
    [
        "slide,label\ns1,=1+1\ns2,=1+2",
        'slide,label\n="s"&1,a\n="s"&2,b',
        "slide,patient,label\ns1,=A2,a\ns2,=A3,b",
    ],
)
@pytest.mark.parametrize("stored", [b"<v></v>", b"<v>0</v>"])
def test_formulas_without_results_are_named_as_the_cause(tmp_path, rows, stored):
    book = write_book(tmp_path / "t.xlsx", {"S": rows})
    rewrite_sheet(book, b"<v></v>", stored)
    with pytest.raises(JigsawError, match=r"row 2: \w+ is a formula with no stored value"):
        join(tmp_path, SLIDES, book)


def test_formulas_are_no_obstacle_if_calculated_or_unused(tmp_path):
    book = write_book(tmp_path / "t.xlsx", {"S": "slide,label,sum\ns1,a,=1+1\ns2,b,=1+1"})
    assert labels_of(tmp_path, SLIDES, book) == ["a", "b"]
    rewrite_sheet(book, b"<v></v>", b"<v>2.0</v>")
    assert labels_of(tmp_path, SLIDES, book, target="sum") == ["2", "2"]
    write_book(book, {"S": 'slide,label\ns1,a\ns2,=""'})
    rewrite_sheet(book, b'<c r="B3"', b'<c r="B3" t="str"')
    assert labels_of(tmp_path, SLIDES, book) == ["a", None]


@pytest.mark.parametrize(
    "table",
    [
        "slide,patient,label\n7,1.21E+11,a\n8,1.22E+11,b",
        "slide;label\n1,21E+11;a\n7;b",
        "slide,label\n1.21E+11,a\n1.22E+11,b",
        "scanned as,label\n1.21E+11,a\n1.22E+11,b",
        [["slide", "MRN", "label"], [7, 1234567890123450000, "a"]],
    ],
)
def test_ids_that_a_spreadsheet_rounded_are_refused(tmp_path, table):
    table = table if isinstance(table, str) else write_book(tmp_path / "t.xlsx", {"S": table})
    with pytest.raises(JigsawError, match=r"row 2.*has rounded"):
        join(tmp_path, "7 8 121000000001", table)


def test_long_ids_that_a_workbook_holds_in_full_are_read(tmp_path):
    book = write_book(tmp_path / "t.xlsx", {"S": [["slide", "label"], [121000000001, "a"]]})
    assert labels_of(tmp_path, "121000000001", book) == ["a"]


def table_in(encoding, classes):
    return "slide,label\ns1,{}\ns2,{}\n".format(*classes).encode(encoding)


@pytest.mark.parametrize(
    ("encoding", "classes"),
    [
        ("gbk", ["良性", "恶性"]),
        ("gbk", ["I期", "II期"]),
        ("gbk", ["是", "否"]),
        ("big5", ["良性", "惡性"]),
        ("cp932", ["陰性", "陽性"]),
        ("cp949", ["정상", "암"]),
        ("cp1251", ["норма", "опухоль"]),
        ("cp1251", ["да", "0"]),
        ("cp1250", ["łagodny", "złośliwy"]),
        ("mac-roman", ["bénin", "métastase"]),
        ("mac-roman", ["gutartig", "bösartig"]),
    ],
)
def test_classes_in_another_encoding_are_asked_about_and_then_read(tmp_path, encoding, classes):
    table = table_in(encoding, classes)
    option, choices = question(tmp_path, SLIDES, table)
    assert option == "encoding"
    assert encoding in choices
    assert labels_of(tmp_path, SLIDES, table, encoding=encoding) == classes


@pytest.mark.parametrize(
    "classes",
    [["bénin", "élevé"], ["größer", "Ödem"], ["REGRESSÃO", "não"], ["à revoir", "1–2 µm²"]],
)
def test_western_classes_are_read_with_a_note_that_shows_one(tmp_path, classes):
    labelled = join(tmp_path, SLIDES, table_in("cp1252", classes))
    assert [source.label for source in labelled.sources] == classes
    assert f"read as Windows-1252, which gives {classes[0]!r}" in labelled.notes[-1]
    unicode = join(tmp_path, SLIDES, table_in("utf-8", classes))
    assert [source.label for source in unicode.sources] == classes
    assert "1252" not in " ".join(unicode.notes)


@pytest.mark.parametrize("classes", [["未转移", "胃炎"], ["胃炎", "未转移"]])
def test_short_utf8_is_not_taken_for_another_encoding(tmp_path, classes):
    assert labels_of(tmp_path, SLIDES, table_in("utf-8", classes)) == classes


def test_a_column_or_slides_lost_to_the_encoding_are_traced_to_it(tmp_path):
    table = "slide,诊断\n甲,a\ns2,b".encode("gbk")
    assert question(tmp_path, "s2", table, target="诊断")[0] == "encoding"
    assert question(tmp_path, "甲", table)[0] == "encoding"
    assert labels_of(tmp_path, "甲 s2", table, target="诊断", encoding="gbk") == ["a", "b"]


def test_windows_1252_is_not_doubted_once_it_is_given(tmp_path):
    table = table_in("cp1252", ["½", "¾"])
    assert question(tmp_path, SLIDES, table)[0] == "encoding"
    assert labels_of(tmp_path, SLIDES, table, encoding="windows-1252") == ["½", "¾"]


def test_the_note_on_an_encoding_shows_no_patient(tmp_path):
    table = "slide,patient,label\ns1,Müller,a\ns2,Meier,b".encode("cp1252")
    assert "which gives 'ü'." in join(tmp_path, SLIDES, table).notes[-1]


def test_an_encoding_leaves_a_unicode_table_beside_it_alone(tmp_path):
    labels, slides = "患者,label\n张,良性\n李,恶性".encode("gbk"), "slide,患者\ns1,李\ns2,张"
    assert labels_of(tmp_path, SLIDES, labels, slides, encoding="gbk") == ["恶性", "良性"]


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (NEW, {"sheet": "A"}, "--sheet needs a workbook"),
        (None, {"sheet": "A"}, "--sheet needs a workbook"),
        (None, {"encoding": "gbk"}, "--encoding is for text"),
        (table_in("utf-8", ["良性", "恶性"]), {"encoding": "gbk"}, "--encoding is for text"),
        (NEW, {"encoding": "klingon"}, "not known"),
        (None, {"id_column": "slide"}, "needs a table"),
        (NEW, {"classes": "a", "task": "regression"}, "a regression has none"),
    ],
)
def test_an_option_that_cannot_act_is_refused(tmp_path, table, options, message):
    with pytest.raises(JigsawError, match=message):
        join(tmp_path, SLIDES, table, **options)
