"""A loaded encoder, shared by all work in the process."""

import threading
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from napari_jigsaw_mil.catalogue import find_encoder
from napari_jigsaw_mil.devices import pick_device
from napari_jigsaw_mil.encoders.networks import load_network
from napari_jigsaw_mil.encoders.runtimes import (
    Engine,
    Features,
    PixelEngine,
    choose_engine,
    fastest_arithmetic,
)
from napari_jigsaw_mil.encoders.weights import encoder_entry, starting_weights, weights_file
from napari_jigsaw_mil.pixels import Pixels, resize
from napari_jigsaw_mil.recipe import Recipe
from napari_jigsaw_mil.settings import Runtime, Tiling

_LOADING = threading.Lock()


@dataclass(frozen=True)
class Encoder:
    """Turns up to ``engine.batch_size`` tiles into features. Safe from several threads."""

    engine: Engine
    input_px: int
    flips: bool

    def __call__(self, tiles: Sequence[Pixels]) -> Features:
        batch = np.stack([resize(tile, self.input_px, self.input_px) for tile in tiles])
        if not self.flips:
            return self.engine(batch)
        mirrors = (np.ascontiguousarray(np.flip(batch, axes)) for axes in ((), 1, 2, (1, 2)))
        return np.mean([self.engine(mirror) for mirror in mirrors], axis=0)


def load_encoder(recipe: Recipe, runtime: Runtime) -> Encoder:
    """Load the encoder of a recipe, or return the one already loaded."""
    tiling = recipe.tiling
    if encoder_entry(tiling.encoder).trained:
        return Encoder(PixelEngine(), tiling.tile_px, flips=False)
    input_px = recipe.as_trained(encoder_entry(tiling.encoder)).input_px or tiling.tile_px
    any_tiling = replace(recipe, tiling=Tiling(tiling.encoder))
    device = "cpu" if recipe.int8 else runtime.device
    with _LOADING:
        engine = _engine(any_tiling, runtime.weights, input_px, device, arithmetic(recipe, runtime))
    return Encoder(engine, input_px, tiling.flips)


def arithmetic(recipe: Recipe, runtime: Runtime) -> str:
    """Return what `load_encoder` computes in here: pixels, int8, fp32, bf16 or fp16."""
    if (entry := find_encoder(recipe.tiling.encoder)) and entry.trained:
        return "pixels"
    if recipe.int8:
        return "int8"
    return (
        "fp32" if runtime.precision == "fp32" else fastest_arithmetic(pick_device(runtime.device))
    )


def starting_state(name: str, local: Path | None) -> dict[str, Any] | None:
    """Return the tensors that an encoder is fine-tuned from, or None if it starts from nothing."""
    weights = starting_weights(name, local)
    if weights is None:
        return None
    return load_network(name, encoder_entry(name), weights).backbone.state_dict()


@lru_cache(2)
def _engine(
    recipe: Recipe, weights: Path | None, input_px: int, device: str, arithmetic: str
) -> Engine:
    name = recipe.tiling.encoder
    network = load_network(
        name, recipe.as_trained(encoder_entry(name)), weights_file(recipe, weights)
    )
    return choose_engine(network, input_px, pick_device(device), arithmetic)
