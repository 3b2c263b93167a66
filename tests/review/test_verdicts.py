from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st
from support import read_csv

from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.review.verdicts import Judged, Reviews

SLIDE = Source("s", Path("s.svs"))
ROWS = [
    {"fold": 0, "prediction": "normal"},
    {"fold": 1, "prediction": "normal"},
    {"prediction": "normal"},
    {"prediction": "lesion"},
    {"status": "failed"},
]


@given(
    st.lists(
        st.tuples(
            st.sampled_from(range(len(ROWS))),
            st.sampled_from(["review", "comment"]),
            st.sampled_from(["agree", "disagree", "µ, or not", ""]),
        )
    )
)
def test_each_prediction_is_exported_with_the_last_words_on_it_alone(tmp_path_factory, edits):
    folder = tmp_path_factory.mktemp("reviews")
    expected = [{"review": "", "comment": ""} for _ in ROWS]
    for row, name, text in edits:
        Reviews(folder).update(SLIDE, Judged.of(ROWS[row]), **{name: text})
        expected[row][name] = text
    Reviews(folder).export([(SLIDE, row) for row in ROWS], folder / "p.csv")
    table = read_csv(folder / "p.csv")
    assert table[["review", "comment"]].to_dict("records") == expected
    assert table["scored_by"].tolist() == ["fold 0", "fold 1", *["ensemble"] * 3]


def test_a_number_keeps_its_verdict_through_rounding_errors_but_not_through_a_change(tmp_path):
    reviews = Reviews(tmp_path)
    reviews.update(SLIDE, Judged.of({"prediction": 41.2}), review="agree")
    found = [reviews.get(SLIDE, Judged.of({"prediction": n})).review for n in (41.20001, 44.0)]
    assert found == ["agree", ""]


def test_a_test_set_is_scored_by_the_ensemble():
    assert Judged.of({"fold": "test", "prediction": "a"}) == Judged.of({"prediction": "a"})
