"""GPUs that cannot be had here, as far as mocks and torch's ``meta`` device can show them."""

import ctypes
import pickle
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
import torch
import torchgen
import yaml
from support import SAMPLES, classes, grid, supervision
from torch.utils._python_dispatch import TorchDispatchMode

import napari_jigsaw_mil as jm
from napari_jigsaw_mil import devices, imports
from napari_jigsaw_mil.catalogue import MODELS, ModelEntry
from napari_jigsaw_mil.commands.doctor import examine
from napari_jigsaw_mil.encoders import encoder, runtimes
from napari_jigsaw_mil.errors import explain
from napari_jigsaw_mil.extraction.cache import FeatureCache
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.models import baselines, operations
from napari_jigsaw_mil.models.base import Architecture, build_network
from napari_jigsaw_mil.models.batch import Batch
from napari_jigsaw_mil.parallel.mapping import check_devices
from napari_jigsaw_mil.settings import Runtime, Training
from napari_jigsaw_mil.training.fit import FoldData, fit
from napari_jigsaw_mil.training.store import BagStore, Summary

OURS = [name for name, entry in MODELS.items() if not entry.compare_only]
OLD_DRIVER = "The NVIDIA driver on your system is too old (found version 12040). Please update"
OLD_CARD = "CUDA error: no kernel image is available for execution on the device\nFor debugging"


@pytest.fixture
def cards(monkeypatch):
    """Install NVIDIA cards. Each is the error that its kernels raise, or None if it works."""

    def install(*faults):
        def try_kernels(gpu):
            if fault := faults[torch.device(gpu).index]:
                raise RuntimeError(fault)

        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(faults))
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(devices, "_try_kernels", try_kernels)
        devices._fault.cache_clear()

    yield install
    devices._fault.cache_clear()


def notes_of(runtime):
    notes = []
    check_devices(runtime, jm.Progress.in_lines(notes.append))
    return notes


@pytest.mark.parametrize(
    ("fault", "cause", "remedy"),
    [
        (OLD_DRIVER, "too old", "Update the NVIDIA driver"),
        (OLD_CARD, "no kernel image", "CUDA 12.6"),
        ("CUDA error: out of memory", "out of memory", "Close the programs"),
    ],
)
def test_a_card_that_torch_cannot_use_is_passed_over_and_explained(
    cards, tmp_path, fault, cause, remedy
):
    cards(fault)
    assert devices.pick_device("auto").type == "cpu"
    (note,) = notes_of(Runtime())
    finding = next(f for f in examine(FeatureCache(tmp_path)) if f.subject == "device")
    with pytest.raises(jm.JigsawError, match="--device cpu") as refusal:
        devices.pick_device("cuda")
    assert finding.remedy
    for text in (note, finding.state, str(refusal.value)):
        assert cause in text
        assert remedy in text
    assert not notes_of(Runtime(device="cpu"))


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a computer without a working GPU")
def test_a_card_that_is_only_listed_fails_the_real_kernel(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    try:
        assert devices.pick_device("auto").type != "cuda"
    finally:
        devices._fault.cache_clear()


def test_a_device_that_works_passes_the_real_kernels():
    assert devices._fault("cpu") == ""


def test_the_first_card_that_works_is_taken(cards):
    cards(OLD_CARD, None)
    assert devices.pick_device("auto") == torch.device("cuda:1")
    assert not notes_of(Runtime())


def test_a_torch_without_cuda_beside_a_driver_is_explained(cards, monkeypatch):
    cards()
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    monkeypatch.setattr(torch.version, "cuda", None)
    assert "built without CUDA" in notes_of(Runtime())[0]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert not notes_of(Runtime())


def test_a_store_needs_its_device_only_to_read_a_bag(cards):
    cards()
    bag = Bag(np.ones((4, 3), np.float32), grid(4), 1, 1)
    store = BagStore([Bag], [Summary.of(bag)], "cuda")
    assert store.summaries[0].placed
    assert not Summary.joined([Summary.of(bag), Summary.of(Bag(bag.features))]).placed
    assert pickle.loads(pickle.dumps(store)).statistics([0])[0].tolist() == [1, 1, 1]
    with pytest.raises(jm.JigsawError, match="no device 'cuda'"):
        store.device  # noqa: B018


def test_one_thread_does_all_of_a_gpu_s_work_in_true_fp32(
    caller_allows_tf32, monkeypatch, tmp_path
):
    """The CPU stands in for the GPU."""
    monkeypatch.setattr(devices, "_OWNED", {"cpu"})
    monkeypatch.setattr(runtimes, "find_spec", lambda _: None)
    monkeypatch.setattr(encoder, "_engine", encoder._engine.__wrapped__)
    seen, slides = set(), SAMPLES / "slides"

    def record(*_):
        tf32 = torch.backends.cudnn.allow_tf32 or torch.backends.cuda.matmul.allow_tf32
        seen.add((threading.current_thread().name, tf32))

    options = {"device": "cpu", "cache": tmp_path / "cache"}
    small = {"mpp": 8, "tile_px": 32, "epochs": 2, "folds": 2, "patience": 1}
    with torch.nn.modules.module.register_module_forward_hook(record):
        run = jm.train(slides, tmp_path / "run", labels=slides / "labels.csv", **small, **options)
        assert set(jm.predict(run, SAMPLES / "new", **options)["status"]) == {"ok"}
        assert jm.analyse(run, slides / "synthetic_40.tiff", **options).dependency(0)
    assert seen == {("jigsaw-mil-gpu_0", False)}
    assert torch.backends.cudnn.allow_tf32
    assert torch.backends.cuda.matmul.allow_tf32


@pytest.fixture(scope="module")
def missing_on_mps():
    """The operators that have a kernel for CUDA and none for MPS, by torch's own table."""
    path = Path(torchgen.__file__).parent / "packaged/ATen/native/native_functions.yaml"
    entries = yaml.load(path.read_text("utf-8"), getattr(yaml, "CSafeLoader", yaml.SafeLoader))
    table = {entry["func"].partition("(")[0]: entry for entry in entries}

    def backends(entry):
        own = ",".join(entry.get("dispatch", ())).replace(" ", "").split(",")
        delegate = table.get(entry.get("structured_delegate"))
        return {*own, *(backends(delegate) if delegate else ())}

    everywhere = {"MPS", "CompositeExplicitAutograd", "CompositeImplicitAutograd"}
    found = {name: backends(entry) for name, entry in table.items()}
    missing = {name for name, has in found.items() if "CUDA" in has and not has & everywhere}
    assert missing, "torch's table has changed its form"
    return missing


class Recorder(TorchDispatchMode):
    """Notes each operator that gives a tensor on the ``meta`` device, and what it gives."""

    def __init__(self):
        super().__init__()
        self.names, self.types, self.largest = set(), set(), 0

    def __torch_dispatch__(self, operator, _, arguments=(), keywords=None):
        result = operator(*arguments, **keywords or {})
        if isinstance(result, torch.Tensor) and result.is_meta:
            self.names.add(operator.name().removeprefix("aten::"))
            self.types.add(result.dtype)
            self.largest = max(self.largest, result.numel())
        return result


@pytest.mark.parametrize(
    ("name", "trained", "tiles"),
    [(name, None, 50) for name in OURS]
    + [(name, None, 6000) for name in OURS if name.startswith("sa-")]
    + [("abmilp", name, 4) for name in ("lenet5", "sc-cnn", "resnet18-finetune")],
)
def test_every_model_trains_with_what_apple_s_gpus_have(missing_on_mps, name, trained, tiles):
    width = 3 * 32**2 if trained else 16
    network = build_network(Architecture(name, width, 2, encoder=trained)).to("meta").train()
    x = torch.empty(tiles, width, dtype=torch.uint8 if trained else torch.float32, device="meta")
    cells = np.column_stack([np.zeros(tiles, int), grid(tiles)])
    batch = Batch(x, [tiles], [cells], np.random.default_rng(0), 0.25, Training().augmentations)
    targets, weights = torch.tensor([1], device="meta"), torch.ones(1, device="meta")
    with Recorder() as used:
        network.loss(batch, supervision(targets, weights), Training()).backward()
    assert network.embed.project.weight.grad.is_meta
    assert not used.names & missing_on_mps
    assert torch.float64 not in used.types
    assert used.largest <= 2**25


def test_the_laplace_kernel_of_gpus_equals_plain_distances(monkeypatch):
    monkeypatch.setattr(operations, "_DIFFERENCES", 200)
    generator = torch.Generator().manual_seed(0)
    q, k, pull = (torch.randn(n, m, generator=generator) for n, m in ((11, 5), (13, 5), (11, 13)))
    k[0] = q[0]
    plain = -(q.requires_grad_()[:, None] - k.requires_grad_()).abs().sum(2)
    plain.backward(pull)
    with torch.no_grad():
        to_q, to_k = operations._broadcast_manhattan_gradients(q, k.T, pull)
        torch.testing.assert_close(operations._broadcast_manhattan(q, k.T), plain)
    torch.testing.assert_close((to_q, to_k.T), (q.grad, k.grad))


def test_a_model_with_torch_s_dropout_repeats_and_leaves_torch_s_seed_alone(monkeypatch):
    masks = []

    class Dropping(baselines.AbMilp):
        def evidence(self, z):
            mask = torch.nn.Dropout().train(self.training)(torch.ones_like(z))
            masks.extend([mask.numpy().tobytes()] * self.training)
            return super().evidence(z * mask)

    monkeypatch.setattr(baselines, "Dropping", Dropping, raising=False)
    monkeypatch.setitem(MODELS, "dropping", ModelEntry("baselines:Dropping", ""))
    bags = [Bag(x) for x in np.random.default_rng(0).normal(size=(6, 5, 8)).astype(np.float32)]
    store = BagStore([lambda b=b: b for b in bags], list(map(Summary.of, bags)), "cpu")
    fold, states = FoldData(store, classes(), np.arange(6) % 2, np.arange(4), np.arange(4, 6)), []
    for seed in (1, 2):
        before = torch.manual_seed(seed).get_state()
        network, _ = fit(Architecture("dropping", 8, 2), fold, Training(epochs=2), jm.Progress())
        states.append(network.state_dict())
        assert torch.equal(before, torch.get_rng_state())
    torch.testing.assert_close(*states, atol=0, rtol=0)
    assert len(set(masks)) == len(masks) / 2


def test_on_windows_torch_s_runtime_loads_early_and_its_failure_is_explained(monkeypatch):
    loaded = []
    with monkeypatch.context() as patch:
        patch.setattr(ctypes, "CDLL", loaded.append)
        patch.setattr(sys, "platform", "win32")
        imports.load_torch_runtime()
    assert loaded == [str(Path(torch.__file__).parent / "lib" / "c10.dll")]
    error = OSError(r'A DLL initialization routine failed. Error loading "torch\lib\c10.dll"')
    error.winerror = 1114
    assert "PyQt6>=6.11" in explain(error)


@pytest.mark.parametrize("limit", ["AVX2", "avx512_core"])
def test_bf16_is_not_chosen_where_onednn_is_kept_from_it(monkeypatch, limit):
    monkeypatch.setenv("ONEDNN_MAX_CPU_ISA", limit)
    assert not devices.cpu_has_bf16.__wrapped__()


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="Linux lists the instructions")
def test_bf16_is_chosen_where_the_processor_has_it(monkeypatch):
    monkeypatch.delenv("ONEDNN_MAX_CPU_ISA", raising=False)
    has_it = "avx512_bf16" in Path("/proc/cpuinfo").read_text()
    assert devices.cpu_has_bf16.__wrapped__() == has_it
