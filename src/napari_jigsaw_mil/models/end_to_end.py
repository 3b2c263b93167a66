"""Tile encoders that are trained together with the pooling, on bags of pixels."""

import math
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from napari_jigsaw_mil.devices import cpu_has_bf16
from napari_jigsaw_mil.imports import import_cleanly
from napari_jigsaw_mil.models.architecture import Architecture
from napari_jigsaw_mil.models.augment import augment
from napari_jigsaw_mil.models.batch import Batch
from napari_jigsaw_mil.models.layers import Embedding, dropout_mask

_PIXELS_AT_ONCE = defaultdict(lambda: 2**22, cpu=2**17, cuda=2**23)
# Per layer: channels and kernel. The sizes are those of Ilse and others, which the paper follows.
_CONVOLUTIONS = {"lenet5": ((20, 5), (50, 5)), "sc-cnn": ((36, 4), (48, 3))}
_GRID = 6


class PixelEmbedding(Embedding):
    """Augment, normalise and encode tiles that arrive as rows of (edge · edge · 3) pixels."""

    def __init__(self, architecture: Architecture) -> None:
        edge = math.isqrt(architecture.features // 3)
        backbone, features = _backbone(str(architecture.encoder), edge)
        super().__init__(features, architecture.width)
        self.backbone, self.edge, self.instance_norm = backbone, edge, architecture.instance_norm
        self.pretrained = architecture.encoder not in _CONVOLUTIONS
        self.mean = 255 * torch.tensor([0.485, 0.456, 0.406])
        self.std = 255 * torch.tensor([0.229, 0.224, 0.225])

    def adapt(self, mean: np.ndarray, std: np.ndarray) -> None:
        """Take the training slides' colours: see `Bag.descriptors`."""
        if not self.pretrained:
            super().adapt(mean[:3], np.hypot(std[:3], mean[3:]))

    def train(self, mode: bool = True) -> "PixelEmbedding":
        """Batch norm keeps its statistics. Those of one bag would leak its label to every tile."""
        super().train(mode)
        self.backbone.eval()
        return self

    def forward(self, batch: Batch) -> Tensor:
        at_once = max(4, _PIXELS_AT_ONCE[batch.features.device.type] // self.edge**2)
        parts = batch.features.split(at_once)
        if batch.random is None:  # In fp32, so that a model gives the same on every computer.
            return torch.cat(
                [self.project(self.backbone(self._input(p, batch))).relu() for p in parts]
            )
        # Convolutions run on pieces that stay in the cache, and the dense layers on all at once.
        convolutions, dense = (
            (self.backbone, nn.Identity()) if self.pretrained else _halves(self.backbone)
        )
        pooled = [_in_bf16(convolutions, self._input(part, batch)) for part in parts]
        features = _in_bf16(dense, torch.cat(pooled)).float()
        if batch.dropout:
            features = features * dropout_mask(features, batch.dropout, batch.random)
        return self.project(features).relu()

    def _input(self, rows: Tensor, batch: Batch) -> Tensor:
        batch.check()
        x = rows.view(-1, self.edge, self.edge, 3)
        x = x.float() if batch.random is None else augment(x, batch.augment, batch.random)
        if self.instance_norm:
            return nn.functional.layer_norm(x, x.shape[1:], eps=1.0).permute(0, 3, 1, 2)
        return self.standardise(x).permute(0, 3, 1, 2)


def _halves(layers: Any) -> tuple[nn.Module, nn.Module]:
    flatten = [isinstance(layer, nn.Flatten) for layer in layers].index(True)
    return layers[: flatten + 1], layers[flatten + 1 :]


def _in_bf16(layers: nn.Module, x: Tensor) -> Tensor:
    """Apply layers in bf16 where the device computes in it, and otherwise in fp32."""
    if not _has_bf16(x.device):
        return layers(x)
    with torch.autocast(x.device.type, torch.bfloat16):
        return layers(x)


def _has_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and cpu_has_bf16()


def _backbone(name: str, edge: int) -> tuple[nn.Module, int]:
    if name not in _CONVOLUTIONS:
        return import_cleanly("timm").create_model("resnet18", num_classes=0), 512
    layers, before = nn.Sequential(), 3
    for channels, kernel in _CONVOLUTIONS[name]:
        layers.extend([nn.Conv2d(before, channels, kernel), nn.MaxPool2d(2), nn.ReLU()])
        before, edge = channels, (edge - kernel + 1) // 2
    if edge > _GRID:  # Tiles larger than the paper's would make the next layer huge.
        layers.append(nn.AvgPool2d(stride := math.ceil(edge / _GRID)))
        edge //= stride
    layers.append(nn.Flatten())
    features = before * edge**2
    if name == "sc-cnn":
        layers.extend([nn.Linear(features, features := 512), nn.ReLU()])
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)  # type: ignore[arg-type]
    return layers, features
