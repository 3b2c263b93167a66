import pytest
from label_cases import join, question


def patients_of(*arguments, **options):
    return [source.patient for source in join(*arguments, **options).sources]


@pytest.mark.parametrize(
    "header",
    [
        *("Patient #", "MRN", "Pt ID", "Patient No.", "Medical Record Number", "Patienten-ID"),
        *("anon_patient_id", "Patient ID (anonymised)", "ID patient", "Accession #", "donor_id"),
        *("case_submitter_id", "bcr_patient_barcode", "NHS number", "Fallnummer", "患者编号"),
    ],
)
def test_patients_are_found_under_the_headers_that_hospitals_use(tmp_path, header):
    table = f"slide,{header},label\ns1,7,a\ns2,7,a\ns3,8,b"
    assert patients_of(tmp_path, "s1 s2 s3", table) == ["7", "7", "8"]


@pytest.mark.parametrize("header", ["patient_age", "pT", "case", "Patient status", "study_id"])
def test_facts_about_patients_do_not_link_them(tmp_path, header):
    table = f"slide,{header},label\ns1,0,a\ns2,0,a\ns3,1,b"
    assert patients_of(tmp_path, "s1 s2 s3", table) == [None] * 3


@pytest.mark.parametrize("options", [{}, {"patient_column": "patient"}])
def test_every_column_links_slides(tmp_path, options):
    table = "slide,patient,MRN,label\ns1,p,1,a\ns2,p,2,a\ns3,q,2,a\ns4,,1,a\ns5,r,3,b"
    sources = join(tmp_path, "s1 s2 s3 s4 s5", table, **options).sources
    assert len({source.patient for source in sources[:4]}) == 1
    assert sources[4].patient != sources[0].patient
    assert set.intersection(*(set(source.links) for source in sources[:4]))
    assert not set(sources[4].links) & set(sources[0].links)
    assert sources[3].patient_from == "column 'MRN' of labels.csv"


def test_a_case_in_one_table_does_not_replace_the_patient_in_the_other(tmp_path):
    labels, slides = "slide,case,label\ns1,1,a\ns2,2,a\ns3,3,b", "slide,patient\ns1,p\ns2,p\ns3,q"
    assert patients_of(tmp_path, "s1 s2 s3", labels, slides) == ["p", "p", "q"]


def test_labels_may_be_listed_by_any_identifier_of_the_slide_table(tmp_path):
    slides = "slide,patient,case\ns1,1,2\ns2,1,3\ns3,2,1"
    sources = join(tmp_path, "s1 s2 s3", "Case No,label\n1,a\n2,b\n3,c", slides).sources
    assert [(s.label, s.patient) for s in sources] == [("b", "1"), ("c", "1"), ("a", "2")]


def test_rows_without_a_slide_or_a_label_still_link(tmp_path):
    table = "slide,patient,MRN,label\ns1,p,1,a\nlost,p,2,a\ns2,q,2,\ns3,q,3,a"
    assert len(set(patients_of(tmp_path, "s1 s2 s3", table))) == 1


def test_equal_numbers_in_unrelated_columns_do_not_link(tmp_path):
    table = "slide,patient,case,label\ns1,1,2,a\ns2,2,3,a\ns3,?,1,b"
    assert len(set(patients_of(tmp_path, "s1 s2 s3", table))) == 3


def test_a_pattern_and_barcodes_link_beside_columns(tmp_path):
    table = "slide,patient,label\nx_1,p,a\ny_1,p,a\ny_2,q,a\nz_1,r,b"
    found = patients_of(tmp_path, "x_1 y_1 y_2 z_1", table, patient_pattern="(.)_")
    assert found == ["x", "x", "x", "z"]
    names = ["TCGA-AB-1234-01", "TCGA-AB-1234-06"]
    table = "slide,case,label\n{},1,a\n{},2,a".format(*names)
    assert len(set(patients_of(tmp_path, names, table))) == 1


def test_unknown_patients_are_not_one_patient(tmp_path):
    table = "slide,patient,label\ns1,unknown,a\ns2,Unknown,a\ns3,-,a\ns4,-,b"
    assert [m.links for m in join(tmp_path, "s1 s2 s3 s4", table).sources] == [()] * 4


@pytest.mark.parametrize("other", ["batch", "case"])
def test_cells_that_were_merged_before_export_keep_slides_together(tmp_path, other):
    table = f"slide,patient,{other},label\ns1,p,1,a\ns2,,2,a\ns3,q,3,b\ns4,,4,b"
    links = [set(source.links) for source in join(tmp_path, "s1 s2 s3 s4", table).sources]
    assert links[0] & links[1]
    assert links[2] & links[3]
    assert not (links[0] | links[1]) & (links[2] | links[3])


def test_a_column_that_is_barely_filled_in_is_not_taken_for_merged_cells(tmp_path):
    names = [f"s{n}" for n in range(20)]
    table = "\n".join(["slide,label,patient", "s0,a,p", *(f"{name},a," for name in names[1:])])
    assert [m.links for m in join(tmp_path, names, table).sources[1:]] == [()] * 19


def test_a_column_that_would_link_everyone_is_asked_about(tmp_path):
    names = [f"s{n}" for n in range(20)]
    rows = [f"s{n},p{n // 2},{n % 2 + 1},a" for n in range(20)]
    table = "\n".join(["slide,patient,case no,label", *rows])
    assert question(tmp_path, names, table) == ("patient_column", ("patient", "case no"))
    found = patients_of(tmp_path, names, table, patient_column="patient")
    assert found == [f"p{n // 2}" for n in range(20)]


@pytest.mark.parametrize(
    "table",
    [
        "patient,label\nMeier,a\nSchulz,b",
        "slide,patient,label\nMeier_1,Meier,a\nSchulz_1,Schulz,b",
        "slide,patient,label\nMeier_1,Meier,a\n/home/Schulz/9.svs,77,b",
    ],
)
def test_what_a_report_shows_holds_no_patient_and_no_absolute_path(tmp_path, table):
    labelled = join(tmp_path, "Meier_1 other", table)
    origins = [text for m in labelled.sources for text in (m.label_from, m.patient_from)]
    shown = " ".join([*labelled.notes, *origins])
    assert "1 rows of labels.csv match no slide" in shown
    assert not any(secret in shown for secret in ("Meier", "Schulz", "/"))
