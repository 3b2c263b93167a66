"""Our encoders as models for TIAToolbox's ``DeepFeatureExtractor``."""

from typing import Any

import numpy as np
import torch

from napari_jigsaw_mil.encoders.networks import load_network
from napari_jigsaw_mil.encoders.weights import encoder_entry, make_recipe, weights_file
from napari_jigsaw_mil.errors import SetupError
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.settings import Runtime, Tiling


def toolbox_model(encoder: str = "resnet18", weights: StrPath | None = None) -> Any:
    """Return a frozen encoder, with its normalisation and pooling, as a TIAToolbox ``ModelABC``.

    Give the extractor tiles of the encoder's input size: see ``jigsaw-mil encoders``.
    """
    runtime, entry = Runtime.pick({"weights": weights}), encoder_entry(encoder)
    if entry.trained:
        raise SetupError(f"{encoder} is trained with a model, so it has no features of its own.")
    file = weights_file(make_recipe(Tiling(encoder), runtime), runtime.weights)
    base: Any = import_cleanly("tiatoolbox.models.models_abc").ModelABC

    class ToolboxEncoder(base):
        def __init__(self) -> None:
            super().__init__()
            self.network = load_network(encoder, entry, file)

        def forward(self, pixels: torch.Tensor) -> torch.Tensor:
            return self.network(pixels)

        @staticmethod
        def infer_batch(model: Any, batch_data: torch.Tensor, device: str) -> list[np.ndarray]:
            with torch.inference_mode():
                return [model(batch_data.to(device)).cpu().numpy()]

    return ToolboxEncoder()
