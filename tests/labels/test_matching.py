"""Which row, and which column, gives a slide its label."""

import pytest
from label_cases import join, labels_of, question

from napari_jigsaw_mil import JigsawError

NUMBERED = "1 2 3 4"
RIGHT = ["b", "a", "b", "a"]


def with_counter(counter, slide):
    return f"{counter},{slide},label\n1,4,a\n2,3,b\n3,2,a\n4,1,b\n"


@pytest.mark.parametrize(
    ("counter", "slide"),
    [("id", "slide"), ("ID", "Präparat"), ("No", "id"), ("Slide No", "accession"), ("", "name")],
)
def test_a_counter_that_could_name_the_slides_is_asked_about(tmp_path, counter, slide):
    table = with_counter(counter, slide)
    assert question(tmp_path, NUMBERED, table) == ("id_column", (counter or "column 1", slide))
    assert labels_of(tmp_path, NUMBERED, table, id_column=slide) == RIGHT


@pytest.mark.parametrize("counter", ["", "index", "#", "No.", "Unnamed: 0"])
def test_a_plain_counter_does_not_rival_a_plain_slide_column(tmp_path, counter):
    assert labels_of(tmp_path, NUMBERED, with_counter(counter, "slide")) == RIGHT


@pytest.mark.parametrize("header", ["id,slide", "id,code", "slide no,code", "index,code"])
def test_a_counter_does_not_win_by_fitting_more_slides(tmp_path, header):
    table = f"{header},label\n1,4,a\n2,90,b\n3,91,a\n4,92,b\n"
    assert question(tmp_path, NUMBERED, table) == ("id_column", tuple(header.split(",")))


def test_numbers_of_other_things_are_not_taken_for_slides(tmp_path):
    table = "slide,patient,age,grade,label\n4,1,1,1,a\n3,1,2,1,b\n2,2,3,2,a\n1,3,4,2,b\n"
    assert labels_of(tmp_path, NUMBERED, table) == RIGHT


def test_numbered_samples_are_slides_beside_a_table_of_numbered_patients(tmp_path):
    slides = "slide,patient\n1,2\n2,1\n3,4\n4,3\n"
    assert labels_of(tmp_path, NUMBERED, "sample,label\n1,b\n2,a\n3,b\n4,a", slides) == RIGHT


def test_the_id_column_may_be_that_of_the_points_alone(tmp_path):
    (points := tmp_path / "points.csv").write_text("id,image,x,y\n1,2,1,2\n2,1,2,1")
    labels = "slide,label\n1,a\n2,b"
    assert question(tmp_path, "1 2", labels, points=points) == ("id_column", ("id", "image"))
    sources = join(tmp_path, "1 2", labels, points=points, id_column="image").sources
    assert [source.points for source in sources] == [((2, 1),), ((1, 2),)]


def test_a_counter_in_a_table_of_patients_is_not_taken_for_slides(tmp_path):
    slides = "slide,patient\n1,2\n2,1\n3,4\n4,3\n"
    rows = "patient,label\n1,a\n2,b\n3,a\n4,b"
    assert labels_of(tmp_path, NUMBERED, rows, slides) == RIGHT
    counted = "id,patient,label\n1,1,a\n2,2,b\n3,3,a\n4,4,b"
    assert question(tmp_path, NUMBERED, counted, slides) == ("id_column", ("id", "patient"))
    assert labels_of(tmp_path, NUMBERED, counted, slides, id_column="patient") == RIGHT


@pytest.mark.parametrize("suffix", ["", ".h5"])
@pytest.mark.parametrize(
    ("slides", "rows"),
    [
        ("siteA/1 siteB/3", "siteA/1.svs siteA/3.svs"),
        ("siteB/1 siteB/3", "siteB/1.svs siteA\\3.svs"),
        ("siteA/1 siteB/3", "1.svs siteC/3.svs"),
        ("siteA/HE/1 siteB/HE/3", "/scans/siteA/HE/1.svs /scans/siteA/HE/3.svs"),
    ],
)
def test_a_row_does_not_label_a_namesake_in_another_folder(tmp_path, slides, rows, suffix):
    table = "slide,label\n{},a\n{},b\n".format(*rows.split())
    labelled = join(tmp_path, [name + suffix for name in slides.split()], table)
    assert [source.label for source in labelled.sources] == ["a", None]
    assert "row 3 names a slide of this name in another folder" in labelled.sources[1].label_from
    assert "1 rows of labels.csv match no slide" in labelled.notes[1]
    assert "/scans" not in labelled.notes[1]


def test_a_table_wholly_about_another_folder_is_refused(tmp_path):
    with pytest.raises(JigsawError, match=r"it has siteA/3.svs, but 3.svs lies in siteB"):
        join(tmp_path, "siteB/3", "slide,label\nsiteA/3.svs,a\n")


@pytest.mark.parametrize(
    ("slides", "rows"),
    [
        ("1 2", "scans/1.svs scans/2.svs"),
        ("tumour/1 normal/2", "D:\\scans\\2020\\1.svs D:\\scans\\2021\\2.svs"),
        ("20x/uni/1.h5 20x/uni/2.h5", "tumour/1.svs normal/2.svs"),
        ("siteA/h5/1.h5 siteB/h5/2.h5", "siteA/1.svs ./siteB/2.svs"),
    ],
)
def test_slides_that_were_moved_or_encoded_keep_their_rows(tmp_path, slides, rows):
    table = "slide,label\n{},a\n{},b\n".format(*rows.split())
    assert labels_of(tmp_path, slides, table) == ["a", "b"]


def test_a_patients_label_is_not_that_of_their_normal_tissue(tmp_path):
    names = [f"TCGA-AB-1234-{code}A-01-TS1" for code in ("01", "06", "10", "11", "19")]
    slides = "\n".join(["slide,patient", *(f"{name},TCGA-AB-1234" for name in names)])
    for slide_table in (None, slides):
        sources = join(tmp_path, names, "patient,label\nTCGA-AB-1234,MSI", slide_table).sources
        assert [source.label for source in sources] == ["MSI", "MSI", None, None, None]
        assert {source.patient for source in sources} == {"TCGA-AB-1234"}
        assert "normal tissue" in sources[3].label_from
    assert labels_of(tmp_path, names[3:4], f"slide,label\n{names[3]},normal") == ["normal"]


@pytest.mark.parametrize(
    "word",
    ["Unknown", "Not Performed", "n.a.", "N.D.", "not_done", "[Not Reported]", "--", "pending"],
)
def test_a_word_for_not_known_is_no_label(tmp_path, word):
    sources = join(tmp_path, "s1 s2 s3", f"slide,label\ns1,1\ns2,{word}").sources
    assert [(source.label, source.label_from) for source in sources] == [
        ("1", "column 'label' of labels.csv, row 2"),
        (None, f"{word!r} in column 'label' of labels.csv, row 3"),
        (None, "not in labels.csv"),
    ]
    assert labels_of(tmp_path, "s1", f"slide,size\ns1,{word}", task="regression") == [None]


def test_classes_picks_among_the_labels_of_a_table(tmp_path):
    slides, table = "s1 s2 s3 s4", "slide,HER2\ns1,Positive\ns2,Negative\ns3,Equivocal\ns4,Unknown"
    assert "'Equivocal' counts as a class" in join(tmp_path, slides, table).notes[-1]
    sources = join(tmp_path, slides, table, classes="negative, positive").sources
    assert [source.label for source in sources] == ["Positive", "Negative", None, None]
    assert sources[2].label_from.startswith("not among --classes")
    kept = labels_of(tmp_path, slides, table, classes=["Positive", "Unknown"])
    assert kept == ["Positive", None, None, "Unknown"]
    with pytest.raises(JigsawError, match="'Postive', which is not among the labels"):
        join(tmp_path, slides, table, classes="Negative,Postive")


def test_classes_picks_among_folders(tmp_path):
    slides = "a/1 b/2 c/3 unknown/4"
    assert labels_of(tmp_path, slides) == ["a", "b", "c", None]
    sources = join(tmp_path, slides, classes="a,c").sources
    assert [source.label for source in sources] == ["a", None, "c", None]
    assert sources[0].label_from == "folder 'a'"


@pytest.mark.parametrize("model", [("label", ("no", "yes")), (None, ("no", "yes")), ("size", ())])
def test_a_model_is_not_scored_against_an_unrelated_column(tmp_path, model):
    table = "slide,smoker\ns1,yes\ns2,no"
    assert question(tmp_path, "s1 s2", table, model=model) == ("target", ("smoker",))
    assert labels_of(tmp_path, "s1 s2", table, model=model, target="smoker") == ["yes", "no"]
    assert labels_of(tmp_path, "s1 s2", "slide,patient\ns1,p\ns2,q", model=model) == [None, None]


def test_a_model_is_scored_against_its_own_column(tmp_path):
    table = "slide,label,Grade\ns1,a,b\ns2,b,Unknown"
    model = ("grade", ("a", "b", "Unknown"))
    assert labels_of(tmp_path, "s1 s2", table, model=model) == ["b", "Unknown"]


def test_a_model_of_folders_is_scored_against_the_one_column_of_its_classes(tmp_path):
    model = (None, ("benign", "malignant"))
    table = "slide,sex,diagnosis\ns1,f,Benign\ns2,m,malignant"
    assert join(tmp_path, "s1 s2", table, model=model).target == "diagnosis"
    table = "slide,first,final\ns1,benign,benign\ns2,benign,malignant"
    assert question(tmp_path, "s1 s2", table, model=model) == ("target", ("first", "final"))


def test_a_covariate_does_not_replace_class_folders(tmp_path):
    slides, table = "a/1 a/2 b/3 b/4", "slide,patient,sex\n1,p,f\n2,q,m\n3,r,f\n4,s,m"
    assert question(tmp_path, slides, table) == ("target", ("sex",))
    assert labels_of(tmp_path, slides, slide_table=table) == ["a", "a", "b", "b"]
