import pytest
from label_cases import labels_of, question

from napari_jigsaw_mil.errors import JigsawError

SLIDES = "a b c"


def table(*cells, times=("144", "20.5", "7")):
    rows = zip("abc", times, cells, strict=True)
    return "slide,os_days,status\n" + "\n".join(map(",".join, rows))


@pytest.mark.parametrize(
    ("option", "cells"),
    [
        ("event", ("1", "0.0", "")),
        ("event", ("Yes", " no", "NA")),
        ("event", ("TRUE", "False", "unknown")),
        ("event", ("Dead", "ALIVE", "[Not Available]")),
        ("event", ("1:DECEASED", "0:LIVING", "")),
        ("event", ("1:DEAD WITH TUMOR", "0:ALIVE OR DEAD TUMOR FREE", "")),
        ("censored", ("0", "1", "")),
        ("censored", ("uncensored", "Censored", "")),
    ],
)
def test_events_as_people_write_them(tmp_path, option, cells):
    found = labels_of(tmp_path, SLIDES, table(*cells), time="OS days", **{option: "status"})
    assert found == ["144", "20.5+", None]


def test_neither_column_is_guessed(tmp_path):
    text, columns = table("1", "0", "1"), ("os_days", "status")
    assert question(tmp_path, SLIDES, text, task="survival") == ("time", columns)
    assert question(tmp_path, SLIDES, text, time="os_days") == ("event", ("status",))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        (table("1", "2", "1"), {}, "row 3: status is '2'"),
        (table("1", "0", "1", times=("-1", "5", "-30")), {}, "-1 in row 2, -30 in row 4"),
        (table("1:DECEASED", "0", "1"), {"event": None, "censored": "status"}, "row 2: status"),
        (table("1", "0", "1"), {"censored": "status"}, "one of the two"),
        (table("1", "0", "1"), {"target": "os_days"}, "--target is not for survival"),
        (table("1", "0", "1"), {"task": "regression"}, "--time is only for --task survival"),
        (
            "slide,patient,os_days,status\na,P1,5,1\nb,P2,6,0\nc,P1,5,0",
            {},
            r"P1 has two outcomes: an event at 5 \(.*row 2\) and censored at 5 \(.*row 4\)",
        ),
    ],
)
def test_faults_are_refused_with_their_rows(tmp_path, text, options, message):
    with pytest.raises(JigsawError, match=message):
        labels_of(tmp_path, SLIDES, text, **{"time": "os_days", "event": "status", **options})


def test_regression_on_a_censored_time_points_to_survival(tmp_path):
    text = "slide,age_years,os_days,dss_event,os_event\na,50,9,1,1\nb,60,8,0,0\nc,70,7,0,1"
    with pytest.raises(JigsawError, match="--task survival with --time os_days and --event os_ev"):
        labels_of(tmp_path, SLIDES, text, task="regression", target="os_days")
    assert labels_of(tmp_path, SLIDES, text, task="regression", target="age_years") == [50, 60, 70]
    assert labels_of(tmp_path, SLIDES, table("1", "1", "1"), task="regression", target="os_days")
