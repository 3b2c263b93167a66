import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from napari_jigsaw_mil.encoders.graph import to_graph
from napari_jigsaw_mil.encoders.winograd import apply_winograd
from napari_jigsaw_mil.imports import import_openvino

try:
    openvino = import_openvino()
except ImportError:
    pytest.skip("OpenVINO is for x86 processors", allow_module_level=True)


class Convolution(torch.nn.Conv2d):
    def forward(self, pixels):
        return super().forward(pixels.permute(0, 3, 1, 2).float() / 255)


def with_winograd(network, shape):
    """Return how far the changed graph is from torch, and whether it has a convolution left."""
    pixels = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    graph = to_graph(network.eval().requires_grad_(False), shape)
    apply_winograd(graph)
    run = openvino.Core().compile_model(graph, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    gap = np.abs(run(pixels)[0] - network(torch.from_numpy(pixels)).numpy()).max()
    return gap, "Convolution" in {node.get_type_name() for node in graph.get_ordered_ops()}


@settings(max_examples=12)
@given(st.integers(1, 3), st.integers(11, 23), st.integers(11, 23))
def test_winograds_convolution_equals_the_plain_one(batch, height, width):
    gap, is_left = with_winograd(Convolution(256, 260, 3, padding=1), (batch, height, width, 256))
    assert gap < 1e-3
    assert not is_left


@pytest.mark.parametrize(
    "options",
    [{"stride": 2}, {"dilation": 2}, {"padding": 0}, {"kernel_size": 5}, {"in_channels": 3}],
)
def test_other_convolutions_are_left_alone(options):
    usual = {"in_channels": 64, "out_channels": 64, "kernel_size": 3, "padding": 1}
    network = Convolution(**usual | options)
    gap, is_left = with_winograd(network, (2, 24, 24, network.in_channels))
    assert gap < 1e-4
    assert is_left
