import pytest
from label_cases import join

from napari_jigsaw_mil.errors import JigsawError

SLIDES = "a b c d"
TABLE = """slide;label;Age;sex;copy;site;remark
a;1;61,5;Male;1.0;x;one
b;0;NA;male ;0.0;x;two
c;1;70;F;1.0;x;three
d;0;48;unknown;0.0;x;four"""


def test_numbers_categories_and_missing_values(tmp_path):
    labelled = join(tmp_path, SLIDES, TABLE, covariates="age, SEX")
    assert [list(source.covariates.values()) for source in labelled.sources] == [
        [61.5, "Male"],
        [None, "Male"],
        [70, "F"],
        [48, None],
    ]
    assert "Age as a number, missing for 1 slides; sex as categories (F, Male)" in str(
        labelled.notes
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"covariates": "age,LABEL"}, "'label' is what is to be predicted"),
        ({"covariates": "copy"}, "is a copy of 'label'"),
        ({"covariates": "age", "time": "age", "event": "label"}, "'Age' is what is to be"),
        ({"covariates": "label", "time": "age", "event": "label"}, "'label' is what is to be"),
        ({"covariates": "site"}, "has one value"),
        ({"covariates": "remark"}, "too many for categories"),
        ({"covariates": "stage"}, "no single column 'stage'"),
    ],
)
def test_what_cannot_be_a_covariate_is_refused(tmp_path, options, message):
    with pytest.raises(JigsawError, match=message):
        join(tmp_path, SLIDES, TABLE, **options)


def test_one_word_among_many_numbers_is_a_fault_and_not_a_category(tmp_path):
    ages, names = [*range(50, 69), ">89"], [f"s{n}" for n in range(20)]
    rows = [f"s{n},{n % 2},{age}" for n, age in enumerate(ages)]
    with pytest.raises(JigsawError, match="row 21: age is '>89'"):
        join(tmp_path, names, "\n".join(["slide,label,age", *rows]), covariates="age")
