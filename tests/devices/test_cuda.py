"""A real NVIDIA GPU against the CPU. Nothing is downloaded."""

import copy

import numpy as np
import pytest
import safetensors.torch
import torch
from support import (
    LESION_SLIDE,
    SAMPLES,
    classes,
    cosines,
    feature_cohort,
    grid,
    read_csv,
    supervision,
    tissue,
)

import napari_jigsaw_mil as jm
from napari_jigsaw_mil.catalogue import ENCODERS, MODELS
from napari_jigsaw_mil.commands.doctor import examine
from napari_jigsaw_mil.devices import on_device, pick_device
from napari_jigsaw_mil.encoders.networks import TileNetwork, build_backbone
from napari_jigsaw_mil.encoders.runtimes import TorchEngine
from napari_jigsaw_mil.extraction.cache import FeatureCache
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.models.batch import Batch
from napari_jigsaw_mil.settings import Training
from napari_jigsaw_mil.training.fit import FoldData, evaluate, fit
from napari_jigsaw_mil.training.store import BagStore, Summary

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA GPU")
OURS = [name for name, entry in MODELS.items() if not entry.compare_only]
GPU, SLIDES = torch.device("cuda:0"), SAMPLES / "slides"


def tiles(count):
    return np.stack([tissue()[3 * n : 3 * n + 224, 5 * n : 5 * n + 224] for n in range(count)])


def tile_network(name="resnet18"):
    """With random weights. timm starts each block's last norm at zero, which would hide it."""
    torch.manual_seed(0)
    network = TileNetwork(build_backbone(ENCODERS[name]), ENCODERS[name])
    for layer in network.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.reset_parameters()
    return network.eval().requires_grad_(False)


def error(values, reference):
    values, reference = (torch.as_tensor(x).cpu().double() for x in (values, reference))
    return float((values - reference).norm() / reference.norm().clamp_min(1e-9))


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    path = tmp_path_factory.mktemp("weights") / "resnet18.safetensors"
    safetensors.torch.save_file(tile_network().backbone.state_dict(), path)
    return path


def test_auto_and_doctor_find_the_gpu(tmp_path):
    assert pick_device("auto") == pick_device("cuda") == GPU
    finding = next(f for f in examine(FeatureCache(tmp_path)) if f.subject == "device")
    assert torch.cuda.get_device_name() in finding.state
    assert not finding.remedy


@pytest.mark.parametrize("name", ["resnet18", "swin-t", "dinov2"])
def test_fp32_is_fp32_whatever_the_caller_set_and_fp16_is_close(caller_allows_tf32, name):
    network, pixels = tile_network(name), tiles(4)
    plain = network(torch.from_numpy(pixels)).numpy()
    assert error(TorchEngine(network, 224, GPU, exact=True)(pixels), plain) < 2e-5
    assert cosines(TorchEngine(network, 224, GPU, exact=False)(pixels), plain).min() > 0.9999


def test_features_that_overflow_fp16_are_computed_in_fp32():
    network, pixels = tile_network(), tiles(4)
    network.backbone.conv1.weight *= 1e5
    plain = network(torch.from_numpy(pixels)).numpy()
    assert error(TorchEngine(network, 224, GPU, exact=False)(pixels), plain) < 2e-5


def test_a_gpu_with_little_memory_encodes_in_smaller_batches():
    pixels = tiles(64)
    expected = TorchEngine(tile_network(), 224, GPU, exact=True)(pixels)
    engine = TorchEngine(tile_network(), 224, GPU, exact=True)
    torch.cuda.empty_cache()
    room = torch.cuda.memory_reserved() + 250e6
    torch.cuda.set_per_process_memory_fraction(room / torch.cuda.mem_get_info()[1])
    try:
        assert error(engine(pixels), expected) < 2e-5
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)
    assert engine._fits < 64


def loss_and_gradients(network, device, sizes):
    network, random = copy.deepcopy(network).to(device).train(), np.random.default_rng(0)
    x = torch.from_numpy(random.standard_normal((sum(sizes), 32), np.float32)).to(device)
    cells = [np.column_stack([np.zeros(size, int), grid(size)]) for size in sizes]
    targets = torch.arange(len(sizes), device=device) % 2
    loss = network.loss(
        Batch(x, sizes, cells, random, 0.25), supervision(targets, 1 + targets), Training()
    )
    loss.backward()
    return loss.item(), torch.cat(
        [p.grad.ravel().cpu() for p in network.parameters() if p.grad is not None]
    )


@pytest.mark.parametrize(
    ("name", "sizes"),
    [(name, [1, 70, 300]) for name in OURS] + [(n, [12_000]) for n in OURS if "sa" in n.split("-")],
)
def test_losses_and_gradients_are_those_of_the_cpu(name, sizes):
    network = build_network(Architecture(name, 32, 2))
    torch.manual_seed(0)
    for parameter in network.parameters():
        parameter.data += 0.05 * torch.randn_like(parameter)
    torch.cuda.reset_peak_memory_stats()
    held = torch.cuda.memory_allocated()
    loss, gradients = on_device(GPU, loss_and_gradients, network, GPU, sizes)
    assert torch.cuda.max_memory_allocated() - held < 2e9
    expected_loss, expected = loss_and_gradients(network, "cpu", sizes)
    assert loss == pytest.approx(expected_loss, rel=1e-4)
    assert error(gradients, expected) < 2e-3


@pytest.mark.parametrize("name", MODELS)
def test_every_model_learns_and_repeats_exactly(name):
    features = np.random.default_rng(0).normal(size=(24, 1500, 8)).astype(np.float32)
    features[1::2, :500, :2] += 3
    bags = [Bag(x, grid(len(x)), 1, 1) for x in features]
    store = BagStore([lambda b=b: b for b in bags], list(map(Summary.of, bags)), "cuda")
    fold = FoldData(store, classes(), np.arange(24) % 2, np.arange(16), np.arange(16, 24))
    training, progress = Training(epochs=4, learning_rate=3e-3), jm.Progress()
    first, second = (fit(Architecture(name, 8, 2), fold, training, progress)[0] for _ in "ab")
    torch.testing.assert_close(first.state_dict(), second.state_dict(), atol=0, rtol=0)
    margins = evaluate(first, store, fold.held_out, progress)[0].diff()[:, 0]
    assert margins[1::2].min() > margins[::2].max()


@pytest.mark.parametrize(
    ("name", "encoder"),
    [(name, "resnet18") for name in OURS]
    + [("sa-abmilp", name) for name, entry in ENCODERS.items() if entry.trained],
)
def test_a_run_repeats_and_its_maps_are_those_of_the_cpu(tmp_path, weights, name, encoder):
    shared = {"weights": weights} if "resnet" in encoder else {}
    options = {"model": name, "encoder": encoder, "mpp": 4, "tile_px": 32, "folds": 2, "epochs": 2}
    first, second = (
        jm.train(SLIDES, tmp_path / out, labels=SLIDES / "labels.csv", **options, **shared)
        for out in "ab"
    )
    assert first.model_path.read_bytes() == second.model_path.read_bytes()
    here = jm.analyse(first, LESION_SLIDE, **(shared if encoder == "resnet18" else {}))
    assert here.model.device == GPU
    model = jm.load_model(first.model_path)
    there = model.predict(here.bag)
    assert error(here.prediction.scores, there.scores) < 1e-4
    np.testing.assert_allclose(here.prediction.outputs, there.outputs, atol=1e-4)
    if dependency := model.dependencies(here.bag):
        assert error(here.dependency(3).weights, dependency(3).weights) < 1e-3


def test_regression_and_early_stopping_run(tmp_path):
    cohort = feature_cohort(tmp_path / "in")
    rows = [f"{path.stem},{10 * (path.stem[0] == 'b')}" for path in cohort.rglob("*.h5")]
    (table := tmp_path / "t.csv").write_text("\n".join(["slide,size", *rows]))
    run = jm.train(cohort, tmp_path / "run", labels=table, task="regression", patience=3, folds=2)
    predicted = jm.predict(run, cohort)["prediction"]
    assert predicted[12:].mean() > predicted[:12].mean() + 3


def test_a_client_without_a_gpu_trains_on_a_worker_s(tmp_path, weights, monkeypatch):
    from distributed import LocalCluster

    options = {"labels": SLIDES / "labels.csv", "weights": weights, "folds": 2, "device": "cuda"}
    jm.train(SLIDES, tmp_path / "local", **options)
    places = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "memory_limit": None}
    with LocalCluster(n_workers=1, threads_per_worker=2, **places) as cluster:
        monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
        options |= {"scheduler": cluster.scheduler_address, "cache": tmp_path / "cache"}
        jm.train(SLIDES, tmp_path / "remote", **options)
    local, remote = (read_csv(tmp_path / n / "cv_predictions.csv") for n in ("local", "remote"))
    np.testing.assert_allclose(remote["prob_lesion"], local["prob_lesion"], atol=1e-3)
