"""Import libraries that change the process as they load, and undo the change."""

import importlib
import logging
import os
import sys
import threading
from functools import cache
from types import ModuleType

_LOCK = threading.RLock()
_QT_VARIABLES = ("QT_QPA_PLATFORM_PLUGIN_PATH", "QT_QPA_FONTDIR")


def _not_from_toolbox(record: logging.LogRecord) -> bool:
    return "tiatoolbox" not in record.pathname


@cache
def import_cleanly(name: str) -> ModuleType:
    """Import a module of TIAToolbox or OpenCV.

    TIAToolbox takes over the root logger, fills it with remarks on metadata that is judged here,
    and reroutes all warnings. OpenCV points Qt at its own plugins, which can abort napari.
    """
    with _LOCK:
        variables = {key: os.environ.get(key) for key in _QT_VARIABLES}
        capturing = getattr(logging, "_warnings_showwarning", None) is not None
        placeholder = logging.NullHandler()
        logging.getLogger().addHandler(placeholder)
        logging.getLogger().addFilter(_not_from_toolbox)
        try:
            return importlib.import_module(name)
        finally:
            logging.getLogger().removeHandler(placeholder)
            logging.captureWarnings(capturing)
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
