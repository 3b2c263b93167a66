"""An encoder as an OpenVINO graph."""

import warnings
from typing import Any

import numpy as np
import torch

from napari_jigsaw_mil.imports import import_openvino


def to_graph(network: torch.nn.Module, shape: tuple[int, ...]) -> Any:
    """Convert with the front end itself: ``openvino.convert_model`` reports usage."""
    import_openvino()
    from openvino.frontend import FrontEndManager
    from openvino.frontend.pytorch.ts_decoder import TorchScriptPythonDecoder

    example = torch.zeros(1, *shape[1:], dtype=torch.uint8)
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        decoder = TorchScriptPythonDecoder(
            network, example_input=example, trace_kwargs={"check_trace": False}
        )
        front_end = FrontEndManager().load_by_framework("pytorch")
        model = front_end.convert(front_end.load(decoder))
    model.reshape(list(shape))
    return model


def constant_weights(node: Any) -> np.ndarray | None:
    """Return the weights of a convolution or a matrix product, or None if they are computed."""
    source = node.input_value(1).get_node()
    while source.get_type_name() in {"Convert", "ConvertLike"}:
        source = source.input_value(0).get_node()
    return source.get_data().astype(np.float32) if source.get_type_name() == "Constant" else None
