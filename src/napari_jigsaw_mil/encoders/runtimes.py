"""Run an encoder fast: OpenVINO on x86 processors, torch elsewhere."""

import queue
import threading
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from typing import Any, Protocol

import numpy as np
import torch
from numpy.typing import NDArray

from napari_jigsaw_mil.devices import cpu_has_bf16, on_device
from napari_jigsaw_mil.encoders.graph import to_graph
from napari_jigsaw_mil.encoders.int8 import calibration_tiles, quantise
from napari_jigsaw_mil.encoders.networks import TileNetwork
from napari_jigsaw_mil.encoders.winograd import apply_winograd
from napari_jigsaw_mil.errors import SetupError, is_out_of_memory
from napari_jigsaw_mil.imports import import_openvino
from napari_jigsaw_mil.pixels import Pixels
from napari_jigsaw_mil.threads import worker_count

Features = NDArray[np.float32]

_REFERENCE_AREA = 224**2
_MIN_INT8_COSINE = 0.97


class Engine(Protocol):
    """Encodes up to ``batch_size`` tiles a call, and is kept busy by ``threads`` callers."""

    batch_size: int
    threads: int
    description: str

    def __call__(self, tiles: Pixels) -> Features: ...


def cpu_batch_size(tile_px: int) -> int:
    """Small batches stay in the processor's cache."""
    return int(np.clip(2 * _REFERENCE_AREA // tile_px**2, 1, 16))


class PixelEngine:
    """For an encoder that is part of the model: each tile's pixels, as a row."""

    batch_size, threads, description = 64, 1, "pixels"

    def __call__(self, tiles: Pixels) -> np.ndarray:
        return tiles.reshape(len(tiles), -1)


class TorchEngine:
    """Uploads 8-bit pixels, and normalises them on the device. On CUDA, in mixed precision."""

    def __init__(
        self, network: TileNetwork, tile_px: int, device: torch.device, exact: bool
    ) -> None:
        move = partial(network.to, memory_format=torch.channels_last)
        self._network = on_device(device, move, device)
        self._device = device
        self._half = device.type == "cuda" and not exact
        self._lock = threading.Lock()
        if device.type == "cpu":
            self.batch_size, self.threads = 2 * cpu_batch_size(tile_px), 2
        else:
            self.batch_size = int(np.clip(64 * _REFERENCE_AREA // tile_px**2, 4, 512))
            self.threads = worker_count()
        self.description = f"torch on {device}, {'fp16' if self._half else 'fp32'}"
        self._fits = self.batch_size

    def __call__(self, tiles: Pixels) -> Features:
        batch = torch.from_numpy(tiles)
        if self._device.type == "cuda":
            with torch.cuda.device(self._device):  # Pinning would otherwise start the first card.
                batch = batch.pin_memory()
        result = on_device(self._device, self._start, batch, self._half)()
        if self._half and not np.isfinite(result).all():
            return on_device(self._device, self._start, batch, False)()
        return result

    @torch.inference_mode()
    def _start(self, batch: torch.Tensor, half: bool) -> Callable[[], Features]:
        """Return a function that waits for the features, so that CUDA's queue can be kept full."""
        with self._lock:
            features = self._shrinking(batch, half)
        if not features.is_cuda:
            return features.cpu().numpy
        result = features.to("cpu", non_blocking=True)
        arrived = torch.cuda.Event(blocking=True)
        arrived.record(torch.cuda.current_stream(self._device))

        def wait() -> Features:
            arrived.synchronize()
            return result.numpy().copy()

        return wait

    def _shrinking(self, batch: torch.Tensor, half: bool) -> torch.Tensor:
        """Encode in halves, quarters and so on for as long as memory runs out."""
        while True:
            try:
                with torch.autocast("cuda", torch.float16, enabled=half):
                    parts = (
                        part.to(self._device, non_blocking=self._device.type == "cuda")
                        for part in batch.split(self._fits)
                    )
                    return torch.cat([self._network(part).float() for part in parts])
            except RuntimeError as error:
                if self._fits == 1 or not is_out_of_memory(error):
                    raise
                self._fits //= 2


class OpenVinoEngine:
    """One stream per core, in bf16 where the processor has it."""

    def __init__(self, network: TileNetwork, tile_px: int, arithmetic: str) -> None:
        core = import_openvino().Core()
        # More tiles then share each fetch of the filters, which Winograd's form enlarges.
        convolutional = network.input_px is None and arithmetic != "int8"
        self.batch_size = cpu_batch_size(tile_px) * (2 if convolutional else 1)
        model = to_graph(network, (self.batch_size, tile_px, tile_px, 3))
        if arithmetic == "int8":
            quantise(model)
        elif arithmetic == "fp32":
            apply_winograd(model)
        streams = worker_count()
        compiled = core.compile_model(
            model,
            "CPU",
            {
                "PERFORMANCE_HINT": "THROUGHPUT",
                "NUM_STREAMS": streams,
                "INFERENCE_PRECISION_HINT": "bf16" if arithmetic == "bf16" else "f32",
                "ENABLE_CPU_PINNING": False,
            },
        )
        self.threads = streams + 1
        self.description = f"OpenVINO on cpu, {arithmetic}"
        self._requests: queue.SimpleQueue[Any] = queue.SimpleQueue()
        for _ in range(self.threads):
            self._requests.put(compiled.create_infer_request())

    def __call__(self, tiles: Pixels) -> Features:
        request = self._requests.get()
        try:
            # The shape is fixed, so a tile's features do not depend on its batch.
            request.get_input_tensor().data[: len(tiles)] = tiles
            request.start_async()
            request.wait()
            return request.get_output_tensor().data[: len(tiles)].copy()
        finally:
            self._requests.put(request)


def _check_faithful(engine: Engine, network: TileNetwork, tile_px: int) -> None:
    """Some encoders, vision Transformers above all, have outliers that 8 bits cannot hold."""
    tiles = calibration_tiles(tile_px)[:4]
    rounded = torch.from_numpy(np.concatenate([engine(tile[None]) for tile in tiles]))
    cosine = torch.cosine_similarity(rounded, network(torch.from_numpy(tiles))).mean()
    if cosine < _MIN_INT8_COSINE:
        raise SetupError(
            f"This encoder does not survive int8 (cosine {cosine:.2f} to fp32). "
            "Use --precision auto."
        )


def fastest_arithmetic(device: torch.device) -> str:
    """Return 16 bits where a device computes faster in them, and otherwise fp32."""
    if device.type == "cuda":
        return "fp16"
    return "bf16" if device.type == "cpu" and cpu_has_bf16() else "fp32"


def choose_engine(
    network: TileNetwork, tile_px: int, device: torch.device, arithmetic: str
) -> Engine:
    """Return the fastest way to run a network here."""
    if find_spec("openvino") and device.type == "cpu":
        engine = OpenVinoEngine(network, tile_px, arithmetic)
        if arithmetic == "int8":
            _check_faithful(engine, network, tile_px)
        return engine
    if arithmetic == "int8":
        raise SetupError("int8 features need OpenVINO, on an x86 processor. Use --precision auto.")
    return TorchEngine(network, tile_px, device, exact=arithmetic == "fp32")
