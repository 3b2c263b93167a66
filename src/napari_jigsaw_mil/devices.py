"""Choose where torch computes, and run work there."""

import os
import shutil
import threading
import warnings
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from importlib.util import find_spec
from typing import Any, TypeVar

import torch

from napari_jigsaw_mil.errors import SetupError, is_out_of_memory
from napari_jigsaw_mil.imports import import_openvino

Result = TypeVar("Result")

_OWNED = {"cuda", "mps"}
_OWNER_NAME = "jigsaw-mil-gpu"
_OWNER = ThreadPoolExecutor(1, thread_name_prefix=_OWNER_NAME)
_WITHOUT_BF16 = {"SSE41", "AVX", "AVX2", "AVX2_VNNI", "AVX512_CORE", "AVX512_CORE_VNNI"}
_TORCH_BUILDS = "https://pytorch.org/get-started/locally"


def pick_device(name: str) -> torch.device:
    """Resolve ``auto`` to the first GPU that works, or the CPU. Refuse a named one that fails."""
    if name == "cpu":
        return torch.device("cpu")
    gpus = _gpus()
    if name == "auto":
        return torch.device(next((gpu for gpu in gpus if not _fault(gpu)), "cpu"))
    gpu = {"cuda": "cuda:0", "mps": "mps:0"}.get(name, name)
    if gpu not in gpus:
        present = ", ".join([*gpus, "cpu"]).replace("mps:0", "mps")
        raise SetupError(
            f"There is no device {name!r} here. Use --device auto, or one of: {present}. "
            f"{_unseen_gpu()}".strip()
        )
    if fault := _fault(gpu):
        raise SetupError(f"{fault} Or use --device cpu.")
    return torch.device(gpu)


def why_no_gpu() -> str:
    """Say why ``auto`` passes over this computer's GPU and how to mend it, or return nothing."""
    if pick_device("auto").type != "cpu":
        return ""
    return _fault(gpus[0]) if (gpus := _gpus()) else _unseen_gpu()


def check_device(name: str) -> str:
    """Refuse a device that cannot be used. Return a note if ``auto`` has to pass over a GPU."""
    pick_device(name)
    reason = why_no_gpu() if name == "auto" else ""
    return reason and f"Working on the CPU. {reason}"


def on_device(device: torch.device, function: Callable[..., Result], *arguments: Any) -> Result:
    """Call a function that uses a device. One thread does all the work of GPUs, a call at a time.

    Two threads on Apple's MPS kill the process, and CUDA's switches are shared by all threads.
    Keep calls short, as the window's own work and Ctrl-C wait for them.
    """
    if device.type not in _OWNED or threading.current_thread().name.startswith(_OWNER_NAME):
        return function(*arguments)
    return _OWNER.submit(_as_owner, partial(function, *arguments)).result()


def _as_owner(work: Callable[[], Result]) -> Result:
    # Autograd would otherwise hand backward passes to a thread of its own.
    with torch.autograd.set_multithreading_enabled(False), _exact_cuda():
        return work()


@contextmanager
def _exact_cuda() -> Iterator[None]:
    """Keep fp32 from being rounded to TF32, and cuDNN to algorithms that repeat."""
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul
    before = _allows_tf32(cudnn), _allows_tf32(matmul), cudnn.benchmark, cudnn.deterministic
    cudnn.allow_tf32 = matmul.allow_tf32 = cudnn.benchmark = False
    cudnn.deterministic = True
    try:
        yield
    finally:
        cudnn.allow_tf32, matmul.allow_tf32, cudnn.benchmark, cudnn.deterministic = before


def _allows_tf32(backend: Any) -> bool:
    try:
        return backend.allow_tf32
    except RuntimeError:  # The caller has used torch's newer switch, which hides this one.
        return getattr(backend, "conv", backend).fp32_precision == "tf32"


def _gpus() -> list[str]:
    """List the GPUs that the drivers report, which torch may still be unable to use."""
    with warnings.catch_warnings(action="ignore"):
        cuda = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    return cuda + ["mps:0"] * torch.backends.mps.is_available()


@cache
def _fault(gpu: str) -> str:
    """Run real kernels on a GPU. Return why they fail and the remedy, or nothing."""
    try:
        with warnings.catch_warnings(action="ignore"):
            on_device(torch.device(gpu), _try_kernels, gpu)
    except Exception as error:  # noqa: BLE001  CUDA's start-up errors have no common base.
        cause = str(error).strip().partition("\n")[0].partition(". ")[0].rstrip(".")
        return f"The GPU {gpu} cannot be used ({cause}). {_remedy(gpu, error)}"
    return ""


def _try_kernels(gpu: str) -> None:
    """Torch, cuDNN and cuBLAS each support their own range of cards."""
    x = torch.ones(1, 8, 8, 8, device=gpu)
    (torch.conv2d(x, x.view(8, 8, 8, 1)) @ x).sum().item()


def _remedy(gpu: str, error: Exception) -> str:
    if is_out_of_memory(error) or "busy" in str(error):
        return "Close the programs that are using it, and start again."
    if gpu.startswith("mps"):
        return "Update macOS and torch."
    return (
        f"This torch is built for CUDA {torch.version.cuda}. Update the NVIDIA driver, or install "
        f"a torch for an older CUDA from {_TORCH_BUILDS}: a V100 or older card needs CUDA 12.6."
    )


def _unseen_gpu() -> str:
    hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in {"", "-1"}
    if hidden or torch.cuda.device_count() or not shutil.which("nvidia-smi"):
        return ""
    if torch.version.cuda is None:
        return (
            "An NVIDIA driver is installed, but this torch is built without CUDA. "
            f"Install one with it from {_TORCH_BUILDS}."
        )
    return "An NVIDIA driver is installed, but torch sees no GPU. Check that `nvidia-smi` lists it."


@cache
def cpu_has_bf16() -> bool:
    """Tell whether the processor computes in bf16 itself, and oneDNN is allowed to use that."""
    limit = os.environ.get("ONEDNN_MAX_CPU_ISA", "").upper()
    if limit in _WITHOUT_BF16 or not find_spec("openvino"):
        return False
    openvino = import_openvino()
    return openvino.Core().get_property("CPU", "INFERENCE_PRECISION_HINT") == openvino.Type.bf16
