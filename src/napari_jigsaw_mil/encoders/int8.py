"""Static 8-bit quantisation of an OpenVINO graph.

Ranges are calibrated on generated tiles, never on a user's slides, so that int8 features mean the
same everywhere. Changing anything here changes them, and so needs a new feature format.
"""

from typing import Any

import numpy as np

from napari_jigsaw_mil.encoders.graph import constant_weights
from napari_jigsaw_mil.imports import import_openvino
from napari_jigsaw_mil.pixels import Pixels, resize

_TILES = 24
_KEPT_SHARE = 0.9999
# Weights get 7 bits: on processors without VNNI, sums of 8-bit products overflow.
_WEIGHT_HEADROOM = 127 / 63


def calibration_tiles(edge: int) -> Pixels:
    """Return seeded textures of two stains, from faint to dense and from fine to coarse."""
    random, tiles = np.random.default_rng(0), []

    def texture(grain: float) -> np.ndarray:
        cells = int(edge / grain) + 2
        return resize(random.integers(256, size=(cells, cells), dtype=np.uint8), edge, edge) / 255

    for _ in range(_TILES):
        grain, gaps = random.uniform(4, 14), texture(40) > random.uniform(0, 0.4)
        nuclei = np.clip(8 * (texture(grain) - random.uniform(0.55, 0.85)), 0, 1)
        nuclei *= 0.5 + texture(2)
        stroma = texture(grain / 2) * (0.4 + texture(2))
        density = nuclei[..., None] * (0.65, 0.70, 0.29) + stroma[..., None] * (0.12, 0.80, 0.25)
        tiles.append(245 * np.exp(-random.uniform(0.5, 1.8) * density * gaps[..., None]))
    return np.array(tiles).astype(np.uint8)


def quantise(model: Any) -> None:
    """Put the inputs and weights of every convolution and linear layer in 8 bits, in place."""
    ops = import_openvino().opset13
    nodes = model.get_ordered_ops()
    layers = [
        node
        for node in nodes
        if node.get_type_name() in {"Convolution", "MatMul"} and constant_weights(node) is not None
    ]
    sources = list(dict.fromkeys(node.input_value(0) for node in layers))
    for source, (low, high) in zip(sources, _ranges(model, sources), strict=True):
        readers = list(source.get_target_inputs())
        limits = (np.float32(low), np.float32(high)) * 2
        rounded = ops.fake_quantize(source, *limits, 256).output(0)
        for reader in readers:  # Shortcuts too, so that a residual block stays in 8 bits.
            if reader.get_node().get_type_name() != "ShapeOf":
                reader.replace_source_output(rounded)
    for node in layers:
        weights = np.asarray(constant_weights(node))
        per_output = node.get_type_name() == "Convolution" or node.get_attributes()["transpose_b"]
        axes = tuple(range(1, weights.ndim)) if per_output else 0
        most = np.maximum(np.abs(weights).max(axes, keepdims=True), 1e-8) * _WEIGHT_HEADROOM
        node.input(1).replace_source_output(
            ops.fake_quantize(ops.constant(weights), -most, most, -most, most, 255).output(0)
        )
    model.validate_nodes_and_infer_types()


def _ranges(model: Any, sources: list[Any]) -> np.ndarray:
    """Return each source's (low, high), around zero and without its rarest extremes."""
    openvino = import_openvino()
    probe = openvino.Model(sources, model.get_parameters()).clone()
    run = openvino.Core().compile_model(probe, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    batch, edge = list(model.input(0).shape)[:2]
    tiles = calibration_tiles(edge)
    tiles = np.resize(tiles, (-(-len(tiles) // batch), batch, edge, edge, 3))
    tails = [1 - _KEPT_SHARE, _KEPT_SHARE]
    seen = [[np.quantile(x.ravel()[::7], tails) for x in run(part).to_tuple()] for part in tiles]
    low, high = np.min(seen, axis=0)[:, 0], np.maximum(np.max(seen, axis=0)[:, 1], 1e-6)
    signed = np.maximum(-low, high)
    return np.where(low[:, None] < 0, signed[:, None] * (-128 / 127, 1), high[:, None] * (0, 1))
