"""Winograd's minimal filtering (Lavin and Gray, CVPR 2016), applied to an OpenVINO graph in fp32.

OpenVINO runs a 3×3 convolution at the processor's peak rate, so only less arithmetic is faster.
Transformed, a block of m×m outputs takes (m+2)² products per pair of channels in place of 9m²:

    outputs = A [(G filter Gᵀ) ⊙ (B inputs Bᵀ)] Aᵀ
"""

import math
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from napari_jigsaw_mil.encoders.graph import constant_weights
from napari_jigsaw_mil.imports import import_openvino

_POINTS = (0, 1, -1, 2, -2, 0.5)
_PLAIN_3X3 = {"strides": [1, 1], "dilations": [1, 1], "pads_begin": [1, 1], "pads_end": [1, 1]}
# With fewer blocks than this in a batch, fetching the larger weights costs more than is saved.
_MIN_BLOCKS = 8
_MIN_CHANNELS = 64
_BLOCK_EDGES = (4, 5)


def apply_winograd(model: Any) -> None:
    """Replace, in place, the 3×3 convolutions that gain by it."""
    for node in model.get_ordered_ops():
        if node.get_type_name() != "Convolution" or (weights := constant_weights(node)) is None:
            continue
        if weights.shape[2:] != (3, 3) or not _PLAIN_3X3.items() <= node.get_attributes().items():
            continue
        batch, _, height, width = node.get_output_shape(0)
        edge = _best_edge(batch, height, width)
        if edge and min(weights.shape[:2]) >= _MIN_CHANNELS:
            replacement = _convolution(node.input_value(0), weights, edge)
            node.output(0).replace(replacement.output(0))
    model.validate_nodes_and_infer_types()


def _best_edge(batch: int, height: int, width: int) -> int | None:
    """Return the m that takes the fewest products, or None if it does not halve them."""
    blocks = {m: math.ceil(height / m) * math.ceil(width / m) for m in _BLOCK_EDGES}
    products = {m: count * (m + 2) ** 2 for m, count in blocks.items()}
    edge = min(_BLOCK_EDGES, key=lambda m: products[m])
    halves = 2 * products[edge] < 9 * height * width
    return edge if halves and batch * blocks[edge] >= _MIN_BLOCKS else None


def _convolution(source: Any, weights: np.ndarray, edge: int) -> Any:
    ops = import_openvino().opset13
    batch, channels, height, width = source.get_shape()
    a, g, b = _transforms(edge)
    read, write = _block_indices(batch, height, width, edge)
    points = (edge + 2) ** 2
    # In double precision, so that the order of the sums leaves no trace in the features.
    filters = np.kron(g, g).astype(float) @ weights.transpose(2, 3, 1, 0).reshape(9, -1)
    filters = filters.astype(np.float32).reshape(points, channels, -1)

    def reshape(x: Any, *shape: int) -> Any:
        return ops.reshape(x, np.array(shape), False)

    def matmul(left: Any, right: Any) -> Any:
        return ops.matmul(left, right, False, False)

    def transform(matrix: np.ndarray, blocks: Any) -> Any:
        """Return ``matrix @ block @ matrix.T`` for every block."""
        rows, columns = matrix.shape
        one_side = matmul(matrix, reshape(blocks, columns, -1))
        return matmul(matrix, reshape(one_side, rows, columns, -1))

    pixels = reshape(ops.transpose(source, np.array((0, 2, 3, 1))), -1, channels)
    padded = ops.concat([pixels, np.zeros((1, channels), np.float32)], 0)
    inputs = transform(b, ops.gather(padded, ops.constant(read), 0))
    products = matmul(reshape(inputs, points, -1, channels), ops.constant(filters))
    outputs = reshape(transform(a, products), -1, len(weights))
    return ops.transpose(ops.gather(outputs, ops.constant(write), 0), np.array((0, 3, 1, 2)))


def _transforms(edge: int) -> list[np.ndarray]:
    """Return A, G and B: multiplying polynomials through their values at a few points."""

    def values(terms: int) -> np.ndarray:
        finite = np.vander(_POINTS[: edge + 1], terms, increasing=True)
        return np.vstack([finite, np.eye(terms)[-1]])

    matrices = values(edge).T, values(3), np.linalg.inv(values(edge + 2)).T
    return [np.ascontiguousarray(matrix, np.float32) for matrix in matrices]


def _block_indices(batch: int, height: int, width: int, edge: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the pixels that each block reads, and each output pixel's place among the blocks.

    Blocks are laid out as (row in block, column in block, block). One past the last pixel is zero.
    """
    down, across = math.ceil(height / edge), math.ceil(width / edge)
    pixels = np.arange(batch * height * width).reshape(batch, height, width)
    margins = (0, 0), (1, down * edge + 1 - height), (1, across * edge + 1 - width)
    padded = np.pad(pixels, margins, constant_values=pixels.size)
    windows = sliding_window_view(padded, (1, edge + 2, edge + 2))[:, ::edge, ::edge, 0]
    places = np.arange(edge**2 * batch * down * across).reshape(edge, edge, batch, down, across)
    places = places.transpose(2, 3, 0, 4, 1).reshape(batch, down * edge, across * edge)
    return windows.transpose(3, 4, 0, 1, 2).ravel(), places[:, :height, :width].copy()
