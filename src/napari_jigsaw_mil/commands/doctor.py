"""``doctor``: what works on this computer, and how to mend what does not."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import metadata
from importlib.util import find_spec

from napari_jigsaw_mil import files
from napari_jigsaw_mil.encoders.weights import is_at_hand
from napari_jigsaw_mil.errors import explain
from napari_jigsaw_mil.extraction.cache import FeatureCache
from napari_jigsaw_mil.imports import import_cleanly, import_openvino
from napari_jigsaw_mil.runs.run import versions
from napari_jigsaw_mil.settings import Runtime, Tiling
from napari_jigsaw_mil.threads import usable_cores


@dataclass(frozen=True)
class Finding:
    """``remedy`` is empty where all is well."""

    subject: str
    state: str
    remedy: str = ""


def examine(cache: FeatureCache) -> Iterator[Finding]:
    """Try each part in turn. Nothing is downloaded."""
    yield Finding(
        "versions", ", ".join(f"{name} {version}" for name, version in versions().items())
    )
    checks: list[tuple[str, Callable[[], str], str]] = [
        ("device", _device, "Until that is mended, work runs on the CPU."),
        ("CPU runtime", _runtime, "On x86, pip install openvino. Elsewhere torch is used."),
        (
            "slide readers",
            _readers,
            "Reinstall tiatoolbox. On Linux it also needs libgl1 and libglib2.0-0.",
        ),
        ("JP2 reader", _jp2, "Install OpenJPEG (Debian: libopenjp2-7) to read .jp2 slides."),
        ("napari", _qt, 'pip install PyQt6. On Linux, see "System libraries" in the manual.'),
        ("default encoder", _encoder, "It is downloaded on first use; offline, give --weights."),
        (
            "cache",
            lambda: _cache(cache),
            "Set JIGSAW_MIL_CACHE to a writable folder, or give --cache.",
        ),
    ]
    for subject, check, remedy in checks:
        try:
            yield Finding(subject, check())
        except Exception as error:  # noqa: BLE001  Any failure is the finding.
            yield Finding(subject, explain(error), remedy)


def has_display() -> bool:
    """Tell whether a window can be shown."""
    return sys.platform != "linux" or bool(
        os.environ.get("DISPLAY") or os.environ.get("WAYLAND_DISPLAY")
    )


def _device() -> str:
    import torch

    from napari_jigsaw_mil.devices import pick_device, why_no_gpu

    if reason := why_no_gpu():
        raise OSError(reason)
    device = pick_device("auto")
    name = f" ({torch.cuda.get_device_name(device)})" if device.type == "cuda" else ""
    return f"{device}{name}, {usable_cores()} cores"


def _runtime() -> str:
    from napari_jigsaw_mil.devices import cpu_has_bf16

    import_openvino().Core()
    return f"OpenVINO, {'with' if cpu_has_bf16() else 'without'} bf16"


def _readers() -> str:
    import_cleanly("tiatoolbox.wsicore.wsireader")
    return f"OpenSlide {import_cleanly('openslide').__library_version__}, " + ", ".join(
        f"{name} {metadata.version(name)}" for name in ("tifffile", "wsidicom", "zarr")
    )


def _jp2() -> str:
    if (version := import_cleanly("glymur").version.openjpeg_version) == "0.0.0":
        raise OSError("OpenJPEG is missing.")
    return f"OpenJPEG {version}"


def _qt() -> str:
    if not any(map(find_spec, ("PyQt6", "PySide6", "PyQt5"))):
        raise OSError("No Qt binding is installed.")
    if not has_display():
        return f"napari {metadata.version('napari')}; no display, so only the command line and API"
    # A missing library aborts Qt's process, so another one tries.
    trial = subprocess.run(
        [sys.executable, "-c", "from qtpy.QtWidgets import QApplication; QApplication([])"],
        capture_output=True,
        text=True,
        timeout=60,
    )
    if trial.returncode:
        raise OSError(f"Qt cannot start: {trial.stderr.strip()[:200]}")
    return f"napari {metadata.version('napari')}"


def _encoder() -> str:
    if not is_at_hand(name := Tiling().encoder, Runtime()):
        raise OSError(f"{name} is not downloaded yet.")
    return f"{name} is downloaded"


def _cache(cache: FeatureCache) -> str:
    files.check_writable(cache.folder)
    return cache.describe()
