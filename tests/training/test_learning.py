import numpy as np
import pandas as pd
import pytest
import torch
from support import (
    SAMPLES,
    classes,
    digit_cohort,
    feature_cohort,
    grid,
    held_out,
    python,
    read_csv,
    write_bag,
)

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.models.base import Architecture
from napari_jigsaw_mil.settings import Training
from napari_jigsaw_mil.training import store as stores
from napari_jigsaw_mil.training.fit import FoldData, evaluate, fit


def fold_of(bags, targets, trained_on, **more):
    store = stores.BagStore(
        [lambda b=b: b for b in bags], [stores.Summary.of(b) for b in bags], "cpu"
    )
    return FoldData(
        store,
        classes(),
        np.array(targets),
        np.arange(trained_on),
        np.arange(trained_on, len(bags)),
        **more,
    )


def held_out_auc(name, fold, **options):
    architecture = Architecture(name, fold.store[0][0].shape[1], 2)
    network, _ = fit(architecture, fold, Training(**options), jm.Progress())
    p = evaluate(network, fold.store, fold.held_out, jm.Progress())[0].softmax(1).numpy()
    return held_out(classes(), fold.targets[fold.held_out], p[None]).values()["auc"]


def marked_bags(count, tiles=25, marked=8, seed=0):
    features = np.random.default_rng(seed).normal(size=(count, tiles, 8)).astype(np.float32)
    features[1::2, :marked, :2] += 3
    return [Bag(x, grid(tiles), 1, 1) for x in features], np.arange(count) % 2


@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns(name):
    assert held_out_auc(name, fold_of(*marked_bags(64), 32), epochs=8, learning_rate=2e-3) > 0.9


def test_a_small_lesion_in_a_large_bag_is_found():
    features = np.random.default_rng(0).normal(size=(44, 900, 16)).astype(np.float32)
    features[1::2, [93, 94, 95, 123, 124, 125, 153, 154, 155], :8] += 3
    bags = [Bag(x, grid(900), 1, 1) for x in features]
    fold = fold_of(bags, np.arange(44) % 2, 24)
    assert held_out_auc(Training().model, fold, max_tiles=180) > 0.95


@pytest.mark.parametrize("patience", [None, 2])
def test_held_out_bags_do_not_shape_the_network(patience):
    bags, targets = marked_bags(30)
    other = [*bags[:20], *(Bag(100 * bag.features + 7, bag.coords, 1, 1) for bag in bags[20:])]
    more = {"stopping": np.arange(4)} if patience else {}
    folds = (
        fold_of(bags, targets, 20, **more),
        fold_of(other, np.r_[targets[:20], [0] * 10], 20, **more),
    )
    a, b = (
        fit(
            Architecture("jigsaw-sa", 8, 2, 16),
            fold,
            Training(epochs=3, patience=patience, max_tiles=20),
            jm.Progress(),
        )[0]
        for fold in folds
    )
    torch.testing.assert_close(a.state_dict(), b.state_dict(), rtol=0, atol=0)


def test_bags_that_do_not_fit_in_memory_give_the_same_network(monkeypatch):
    def trained():
        fold = fold_of(*marked_bags(12), 10)
        return fit(Architecture("abmilp", 8, 2, 16), fold, Training(epochs=2), jm.Progress())[
            0
        ].state_dict(), fold.store

    kept, _ = trained()
    monkeypatch.setattr(stores, "HOST_BYTES", 0)
    streamed, store = trained()
    assert not store._kept
    torch.testing.assert_close(kept, streamed, rtol=0, atol=0)


def test_early_stopping_ends_training():
    fold = fold_of(*marked_bags(40, marked=0), 20, stopping=np.arange(20, 30))
    assert (
        len(
            fit(
                Architecture("abmilp", 8, 2),
                fold,
                Training(epochs=200, patience=3),
                jm.Progress(),
            )[1]
        )
        < 50
    )


def test_random_labels_on_a_patients_similar_slides_score_near_chance(tmp_path):
    random = np.random.default_rng(0)
    for patient in range(120):
        own_look = random.normal(size=128)
        for slide in range(3):
            write_bag(
                tmp_path / "in" / "ab"[patient % 2] / f"p{patient}_{slide}.h5",
                own_look + random.normal(size=(12, 128)),
            )
    honest = jm.train(
        tmp_path / "in", tmp_path / "honest", patient_pattern="(.*)_", model="abmilp", folds=3
    )
    leaky = jm.train(tmp_path / "in", tmp_path / "leaky", model="abmilp", folds=3)
    assert 0.3 < honest.metrics["auc"] < 0.7
    assert leaky.metrics["auc"] > 0.8
    assert "each slide counted as its own patient" in (leaky.folder / "report.html").read_text(
        "utf-8"
    )


def test_three_unbalanced_classes(tmp_path):
    run = jm.train(feature_cohort(tmp_path / "in", (50, 9, 9)), tmp_path / "run", folds=3)
    assert run.metrics["balanced_accuracy"] > 0.85
    table = read_csv(run.folder / "cv_predictions.csv")
    np.testing.assert_allclose(table[["prob_a", "prob_b", "prob_c"]].sum(axis=1), 1)


def test_regression_answers_in_the_targets_unit(tmp_path):
    random, rows = np.random.default_rng(0), []
    for number in range(48):
        features = random.normal(size=(24, 8))
        features[: number // 2, :2] += 3
        rows.append(
            (write_bag(tmp_path / "in" / f"s{number}.h5", features).stem, 1000 + 10 * (number // 2))
        )
    pd.DataFrame(rows, columns=["slide", "count"]).to_csv(tmp_path / "t.csv", index=False)
    run = jm.train(
        tmp_path / "in", tmp_path / "run", labels=tmp_path / "t.csv", task="regression", folds=3
    )
    assert run.metrics["r2"] > 0.8
    prediction = jm.analyse(run.model_path, tmp_path / "in" / "s30.h5").prediction
    assert prediction.label == pytest.approx(1150, abs=40)
    assert prediction.base + prediction.contributions.sum() == pytest.approx(prediction.label)


def test_a_patients_slides_can_form_one_bag(tmp_path):
    random = np.random.default_rng(0)
    for patient in range(30):
        for slide in range(5):
            features = random.normal(size=(9, 8))
            features[:4, :3] += 4 * (patient % 2 and slide in (1, 3))
            write_bag(tmp_path / "in" / "ab"[patient % 2] / f"p{patient}_{slide}.h5", features)
    options = {"patient_pattern": "(.*)_"}
    run = jm.train(tmp_path / "in", tmp_path / "run", patient_bags=True, folds=3, **options)
    assert run.metrics["auc"] > 0.95
    assert (
        len(read_csv(run.folder / "cv_predictions.csv")),
        len(read_csv(run.folder / "cv_patients.csv")),
    ) == (150, 30)
    jm.predict(run.model_path, tmp_path / "in", patients=tmp_path / "p.csv", **options)
    patients = read_csv(tmp_path / "p.csv")
    assert (patients["n_slides"] == 5).all()
    assert (patients["prediction"] == patients["label"]).all()


@pytest.mark.parametrize("encoder", ["lenet5", "sc-cnn"])
def test_digit_bags_are_learned_from_pixels(tmp_path, encoder):
    options = {
        "encoder": encoder,
        "native": True,
        "tile_px": 28,
        "tissue": "all",
        "augment": "noise",
        "model": "sa-abmilp",
        "folds": 2,
    }
    run = jm.train(digit_cohort(tmp_path / "in", 200), tmp_path / "run", **options)
    assert run.metrics["auc"] > 0.9
    analysis = jm.analyse(
        run.model_path, next((digit_cohort(tmp_path / "new", 2, seed=1) / "with").iterdir())
    )
    assert analysis.prediction.label == "with"
    assert analysis.prediction.contributions[:, 1].argmax() == 2
    assert analysis.dependency(2).weights.sum() == pytest.approx(1)


def test_fine_tuning_starts_from_imagenet_and_travels_with_the_model(tmp_path):
    slides = SAMPLES / "slides"
    options = {
        "encoder": "resnet18-finetune",
        "mpp": 4,
        "tile_px": 32,
        "epochs": 1,
        "folds": 2,
        "max_tiles": 8,
    }
    model = jm.load_model(
        jm.train(slides, tmp_path, labels=slides / "labels.csv", **options).model_path
    )
    change = (
        (
            model.networks[0].embed.backbone.conv1.weight
            - jm.toolbox_model().network.backbone.conv1.weight
        )
        .abs()
        .max()
    )
    assert 0 < change < 0.01
    assert len(jm.analyse(model, next(slides.glob("*.tiff"))).bag) > 8


@pytest.mark.parametrize(
    ("name", "tiles"),
    [("jigsaw-cnn", 100_000), ("jigsaw-transformer", 100_000), ("jigsaw-sa", 20_000)],
)
def test_memory_grows_with_the_tiles_not_their_square(name, tiles):
    code = """
import sys, numpy as np, psutil, threading, time, torch
from napari_jigsaw_mil.models.base import *
name, n = sys.argv[1], int(sys.argv[2])
cells = np.column_stack([np.zeros(n, int), *np.divmod(np.arange(n), 300)])
batch = Batch(torch.randn(n, 16), [n], [cells])
network, process = build_network(Architecture(name, 16, 2, 32)), psutil.Process()
sizes = [process.memory_info().rss]
worker = threading.Thread(target=lambda: network(batch).logits[0, 0].backward())
worker.start()
while worker.is_alive():
    sizes.append(process.memory_info().rss)
    time.sleep(0.005)
assert network.classifier.weight.grad is not None
print(max(sizes) - sizes[0])
"""
    assert int(python(code, name, tiles)) < 1e9
