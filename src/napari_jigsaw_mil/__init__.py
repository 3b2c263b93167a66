"""Slide-level models for whole-slide images. The names in ``__init__.pyi`` load on first use."""

import lazy_loader

from napari_jigsaw_mil.imports import load_torch_runtime

load_torch_runtime()

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
