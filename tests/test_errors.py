"""How errors reach the user."""

import pickle
import traceback

import pytest
from support import feature_cohort

import napari_jigsaw_mil as jm
from napari_jigsaw_mil import errors
from napari_jigsaw_mil.inputs.discovery import discover
from napari_jigsaw_mil.options import kind_of
from napari_jigsaw_mil.parallel.mapping import each_slide
from napari_jigsaw_mil.settings import Runtime
from napari_jigsaw_mil.verbs import VERBS, options_of


@pytest.mark.parametrize(
    ("message", "keywords"),
    [
        ("It exists. Add --overwrite.", "overwrite=True"),
        ("Give --slide-mpp, or --native; see --slide-mpp.", "slide_mpp=..., native=True"),
        ("Use --device cpu or --no-calibrate.", 'device="cpu", calibrate=False'),
    ],
)
def test_a_traceback_gives_flags_as_keywords_and_the_command_line_does_not(message, keywords):
    error = pickle.loads(pickle.dumps(errors.AmbiguousError(message, "sheet", ["a"])))
    assert traceback.format_exception_only(error)[1:] == [f"In Python, write {keywords}.\n"]
    assert errors.explain(error) == message


def test_names_and_whole_commands_are_not_flags():
    error = jm.JigsawError("a--b.svs, in/--c.svs and '--d': see `jigsaw-mil cache --clear`.")
    assert not hasattr(error, "__notes__")


def test_every_switch_is_known_as_one():
    options = {name: entry for verb in VERBS for name, entry in options_of(verb).items()}
    assert {name for name, entry in options.items() if kind_of(entry) is bool} <= errors.SWITCHES


def test_a_bug_within_slides_shows_its_traceback_once_and_bad_input_shows_none(tmp_path, caplog):
    def faulty(source, _):
        if source.slide_id == "a0":
            raise jm.JigsawError("It is damaged.")
        return {"a1": 1}[source.slide_id]

    sources = discover(feature_cohort(tmp_path, (2, 2)))
    outcomes = list(each_slide(faulty, sources, Runtime(), jm.Progress()))
    assert [outcome.status for outcome in outcomes] == ["failed", "ok", "failed", "failed"]
    assert ["bug" in outcome.note for outcome in outcomes] == [False, False, True, True]
    assert caplog.text.count("Traceback") == 1
    assert "in faulty" in caplog.text
    assert "KeyError: 'b0'" in caplog.text
