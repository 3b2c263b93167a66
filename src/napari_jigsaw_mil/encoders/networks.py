"""Build an encoder as a plain fp32 torch module: the reference for every faster runtime."""

import sys
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from napari_jigsaw_mil.catalogue import EncoderEntry
from napari_jigsaw_mil.errors import SetupError
from napari_jigsaw_mil.imports import import_cleanly

# Buffers that older Swin files hold, and timm now computes.
_DERIVED = ("relative_position_index", "attn_mask")


class TileNetwork(nn.Module):
    """(B, H, W, 3) pixels from 0 to 255 in, (B, D) features out, normalised as its makers say."""

    mean: Tensor
    std: Tensor

    def __init__(self, backbone: nn.Module, entry: EncoderEntry) -> None:
        super().__init__()
        self.backbone: Any = backbone
        self.input_px = entry.input_px
        self.with_mean_token = entry.with_mean_token
        for name, values in zip(("mean", "std"), entry.normalisation, strict=True):
            self.register_buffer(name, 255 * torch.tensor(values).view(1, 3, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        output = self.backbone((pixels.permute(0, 3, 1, 2).float() - self.mean) / self.std)
        if not self.with_mean_token:
            return output
        patches = output[:, self.backbone.num_prefix_tokens :]
        return torch.cat([output[:, 0], patches.mean(1)], dim=1)


class ConvStem(nn.Module):
    """CTransPath's patch embedding: two strided convolutions and a projection."""

    def __init__(self, embed_dim: int = 96, **_: Any) -> None:
        super().__init__()
        self.grid_size = (224 // 4, 224 // 4)
        self.proj = nn.Sequential()
        for before, after in ((3, embed_dim // 8), (embed_dim // 8, embed_dim // 4)):
            self.proj.extend(
                [nn.Conv2d(before, after, 3, 2, 1, bias=False), nn.BatchNorm2d(after), nn.ReLU()]
            )
        self.proj.append(nn.Conv2d(embed_dim // 4, embed_dim, 1))
        self.norm = nn.LayerNorm(embed_dim)

    def forward(self, images: Tensor) -> Tensor:
        return self.norm(self.proj(images).permute(0, 2, 3, 1))


def build_backbone(entry: EncoderEntry) -> nn.Module:
    """Build a timm architecture with random weights and no classifier."""
    timm = import_cleanly("timm")
    layers = {"swiglu": timm.layers.SwiGLUPacked, "conv-stem": ConvStem, "silu": nn.SiLU}
    arguments = {key: layers.get(value, value) for key, value in entry.arguments.items()}
    return timm.create_model(entry.architecture, num_classes=0, **arguments)


def load_network(name: str, entry: EncoderEntry, weights: Path) -> TileNetwork:
    """Build an encoder and load its weights, as tensors only: no code in the file is run."""
    loaders = {"timm": _load_timm, "tiatoolbox": _load_toolbox, "torchvision": _load_torchvision}
    try:
        return (
            TileNetwork(loaders[entry.library](entry, weights), entry).eval().requires_grad_(False)
        )
    except (SetupError, MemoryError, ImportError):
        raise
    except Exception as error:  # Unpickling, safetensors and shape errors have no common base.
        raise SetupError(
            f"{weights} does not hold weights for {name} ({str(error)[:120].strip()}). "
            "Check --encoder and --weights."
        ) from error


def _load_timm(entry: EncoderEntry, weights: Path) -> nn.Module:
    timm = import_cleanly("timm")
    backbone: Any = build_backbone(entry)
    state = timm.models.load_state_dict(str(weights), weights_only=True)
    # A family's filter renames old keys and fits position embeddings to the input size. Swin's
    # takes any file without a classifier for an old one, so it is kept from files that fit.
    convert = getattr(sys.modules[type(backbone).__module__], "checkpoint_filter_fn", None)
    fits = all(k in state and state[k].shape == v.shape for k, v in backbone.state_dict().items())
    state = convert(state, backbone) if convert and not fits else state
    missing, surplus = backbone.load_state_dict(state, strict=False)
    classifier = backbone.pretrained_cfg.get("classifier") or "head"
    surplus = [key for key in surplus if not (key.startswith(classifier) or key.endswith(_DERIVED))]
    if wrong := missing + surplus:
        raise ValueError(f"{len(wrong)} tensors differ, such as {wrong[0]}")
    return backbone


def _load_torchvision(entry: EncoderEntry, weights: Path) -> nn.Module:
    model = import_cleanly("torchvision.models").get_model(entry.architecture)
    model.load_state_dict(torch.load(weights, map_location="cpu", weights_only=True))
    return nn.Sequential(model.features, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def _load_toolbox(entry: EncoderEntry, weights: Path) -> nn.Module:
    zoo = import_cleanly("tiatoolbox.models.architecture")
    model, _ = zoo.get_pretrained_model(entry.architecture, pretrained_weights=weights)
    return nn.Sequential(model.feat_extract, model.pool, nn.Flatten())
