"""All that changes features is in the cache's key, and a stored model is fed as it was trained."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pytest
from support import LESION_SLIDE, ROOT, tissue, write_tiff

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.catalogue import ENCODERS
from napari_jigsaw_mil.encoders.weights import encoder_entry, make_recipe
from napari_jigsaw_mil.errors import SetupError
from napari_jigsaw_mil.extraction.cache import FeatureCache
from napari_jigsaw_mil.extraction.encoding import features_key
from napari_jigsaw_mil.extraction.tiler import SlideTiler
from napari_jigsaw_mil.features.compatibility import describe_mismatch
from napari_jigsaw_mil.inputs.discovery import discover
from napari_jigsaw_mil.recipe import READ_METHOD, Preprocessing, Recipe
from napari_jigsaw_mil.settings import Runtime, Tiling

V1 = ROOT / "tests" / "formats" / "v1"
CORRECTIONS = {
    "normalisation": ((0.5, 0.5, 0.5), (0.5, 0.5, 0.5)),
    "input_px": 256,
    "with_mean_token": True,
    "arguments": {"global_pool": "max"},
}


def key(**options):
    runtime = Runtime(**options)
    with SlideTiler.of(discover(LESION_SLIDE)[0], runtime) as scan:
        return features_key(scan, make_recipe(Tiling(), runtime))


def correct(monkeypatch, name):
    entry = replace(ENCODERS["resnet18"], **{name: CORRECTIONS[name]})
    monkeypatch.setitem(ENCODERS, "resnet18", entry)


@pytest.mark.parametrize("name", CORRECTIONS)
def test_a_corrected_encoder_has_other_features(monkeypatch, name):
    stored, before = jm.read_features(V1 / "synthetic_53.h5").provenance, key()
    correct(monkeypatch, name)
    assert key() != before
    today = replace(stored, recipe=make_recipe(stored.recipe.tiling, Runtime()))
    assert describe_mismatch(512, stored, 512, today).startswith(("the ", "pooling"))


def test_the_key_follows_the_arithmetic_that_is_really_used(monkeypatch):
    keys = {}
    for fastest in ("fp32", "bf16", "fp16"):
        monkeypatch.setattr(
            "napari_jigsaw_mil.encoders.encoder.fastest_arithmetic", lambda _, name=fastest: name
        )
        keys[fastest] = key()
    assert len({*keys.values(), key(precision="int8")}) == 4
    assert key(precision="fp32") == keys["fp32"]


def test_features_record_how_they_were_read_and_fit_those_of_format_1(tmp_path):
    jm.extract(LESION_SLIDE, tmp_path, mpp=1.5)
    new, old = (jm.read_features(at / "synthetic_53.h5").provenance for at in (tmp_path, V1))
    assert (new.recipe.read_method, old.recipe.read_method) == (READ_METHOD, 2)
    assert new.recipe.preprocessing == Preprocessing.of(ENCODERS["resnet18"])
    assert new.recipe.colour_profile is old.recipe.colour_profile is False
    assert describe_mismatch(512, new, 512, old) is describe_mismatch(512, old, 512, new) is None


def test_a_stored_model_is_fed_as_it_was_trained_or_says_why_not(monkeypatch, tmp_path):
    slide, model = write_tiff(tmp_path / "a.tif", tissue()), V1 / "run"
    before = jm.analyse(model, slide, cache=tmp_path / "1").bag.features
    correct(monkeypatch, "normalisation")
    correct(monkeypatch, "input_px")
    assert np.array_equal(jm.analyse(model, slide, cache=tmp_path / "2").bag.features, before)
    correct(monkeypatch, "arguments")
    with pytest.raises(SetupError, match="other arguments than when the model was trained"):
        jm.analyse(model, slide, cache=tmp_path / "3")


def test_a_timm_name_of_format_1_is_keyed_by_what_timm_says_today():
    stored = {"tiling": {"encoder": "resnet10t"}, "revision": None, "weights_sha256": "0"}
    old = Recipe.from_dict(stored)
    today = replace(old, preprocessing=Preprocessing.of(encoder_entry("resnet10t")))
    other = replace(today, preprocessing=replace(today.preprocessing, input_px=64))
    with SlideTiler.of(discover(LESION_SLIDE)[0], Runtime()) as scan:
        assert features_key(scan, old) == features_key(scan, today) != features_key(scan, other)


def test_a_file_cannot_ask_for_enormous_tiles():
    stored = asdict(make_recipe(Tiling(), Runtime()))
    stored["preprocessing"]["input_px"] = 10**6
    with pytest.raises(ValueError, match="1000000 px"):
        Recipe.from_dict(stored)


def test_the_share_of_marker_is_reported_also_from_the_cache(tmp_path):
    image = tissue(896, 448)
    image[:, 448:] = (200, 30, 40)
    slide = write_tiff(tmp_path / "a.tif", image)
    for folder in "ab":
        assert jm.extract(slide, tmp_path / folder)["n_tiles"][0] == 4
        provenance = jm.read_features(tmp_path / folder / "a.h5").provenance
        assert provenance.marker_share == pytest.approx(0.5, abs=0.05)
        assert "left out as marker" in provenance.notes[0]


def test_a_slides_pieces_are_found_without_listing_the_others(tmp_path, monkeypatch):
    cache, bag = FeatureCache.at(tmp_path), jm.read_features(V1 / "synthetic_53.h5")
    ours, other = "a" * 32, "b" * 32
    with monkeypatch.context() as patch:
        for listing in ("glob", "iterdir"):
            patch.delattr(Path, listing)
        for name, count in ((ours, 1), (other, 2), (ours, 3)):
            cache.add_piece(name, bag.subset(np.arange(count)))
        assert [len(piece) for piece in cache.pieces(ours)] == [1, 3]
        cache.finish(ours, bag)
    assert "1 slides finished, 1 begun" in cache.describe()
    cache.clear()
    assert not list(tmp_path.rglob("*.h5"))
