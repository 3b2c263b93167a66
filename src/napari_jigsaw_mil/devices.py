"""Choose where torch computes."""

import torch

from napari_jigsaw_mil.errors import SetupError


def pick_device(name: str) -> torch.device:
    """Resolve ``auto`` to CUDA, Apple's MPS or the CPU, and refuse a device that is not there."""
    present = [f"cuda:{number}" for number in range(torch.cuda.device_count())]
    present += ["cuda"] * bool(present) + ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name != "auto" and name not in present:
        raise SetupError(
            f"There is no device {name!r} here. Use --device auto, or one of: {', '.join(present)}."
        )
    return torch.empty(0, device=present[0] if name == "auto" else name).device


def cpu_has_bf16() -> bool:
    """Tell whether the processor computes in bf16 itself, and oneDNN is allowed to use that."""
    return torch.cpu._is_avx512_bf16_supported() and torch.ops.mkldnn._is_mkldnn_bf16_supported()


def cpu_has_matrix_unit() -> bool:
    """Tell whether the processor has Intel's AMX, on which bf16 products cost next to nothing."""
    return torch.cpu._is_amx_tile_supported()
