"""Import libraries that change the process as they load, and undo the change."""

import ctypes
import importlib
import logging
import os
import sys
import threading
import warnings
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType

_LOCK = threading.RLock()
_QT_VARIABLES = ("QT_QPA_PLATFORM_PLUGIN_PATH", "QT_QPA_FONTDIR")


def _not_from_toolbox(record: logging.LogRecord) -> bool:
    return "tiatoolbox" not in record.pathname


def shield_triton() -> None:
    """Keep torch from crashing a process in which Mesa draws, as napari does on many Linux systems.

    Mesa loads its LLVM globally. Triton, which torchvision and torch's optimisers import, has its
    own, and crashes unless it is loaded so that it prefers its own symbols.
    """
    if sys.platform != "linux" or not hasattr(ctypes.CDLL(None), "LLVMContextCreate"):
        return
    if "triton" not in sys.modules and (spec := find_spec("triton")) and spec.origin:
        for library in Path(spec.origin).parent.glob("_C/libtriton*.so"):
            ctypes.CDLL(str(library), os.RTLD_DEEPBIND | os.RTLD_LOCAL)


def load_torch_runtime() -> None:
    """On Windows, have torch load Microsoft's C++ runtime. This takes effect only before Qt loads.

    A process gets one copy of that runtime, and torch cannot start with that of an older PyQt.
    Loading torch's smallest library takes a moment, where importing torch takes seconds.
    """
    if sys.platform == "win32" and (spec := find_spec("torch")) and spec.origin:
        with suppress(OSError):  # Importing torch will say what is wrong, if torch is needed.
            ctypes.CDLL(str(Path(spec.origin).parent / "lib" / "c10.dll"))


@cache
def import_cleanly(name: str) -> ModuleType:
    """Import a module of TIAToolbox, OpenCV, timm or torchmil.

    TIAToolbox takes over the root logger, fills it with remarks on metadata that is judged here,
    and reroutes all warnings. OpenCV points Qt at its own plugins, which can abort napari.
    """
    with _LOCK:
        if name.startswith(("tiatoolbox", "timm", "torch")):
            shield_triton()
        variables = {key: os.environ.get(key) for key in _QT_VARIABLES}
        show_warning = warnings.showwarning
        placeholder = logging.NullHandler()
        logging.getLogger().addHandler(placeholder)
        logging.getLogger().addFilter(_not_from_toolbox)
        try:
            return importlib.import_module(name)
        finally:
            logging.getLogger().removeHandler(placeholder)
            if warnings.showwarning is not show_warning:
                logging.captureWarnings(False)
            for key, value in variables.items():
                os.environ.pop(key, None)
                if value is not None:
                    os.environ[key] = value


@cache
def import_openvino() -> ModuleType:
    """Import OpenVINO without its telemetry, which would otherwise report the import itself."""
    with _LOCK:
        # A None entry makes the import fail, upon which OpenVINO uses its own silent stand-in.
        sys.modules.setdefault("openvino_telemetry", None)  # type: ignore[arg-type]
        return importlib.import_module("openvino")
