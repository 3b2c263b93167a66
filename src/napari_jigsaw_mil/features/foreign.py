"""Read the feature files of CLAM, TRIDENT, STAMP, Slideflow and TIAToolbox."""

import json
import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.features.bag import Bag, Provenance
from napari_jigsaw_mil.features.encoder_names import from_slideflow, from_trident
from napari_jigsaw_mil.features.hdf5 import open_hdf5, stored_array, whole_array

# STAMP 1 cut 224 px tiles of 256 µm, and recorded positions in those pixels.
_STAMP_1_UM, _STAMP_1_PX = 256, 224


def read_hdf5(path: Path, file: h5py.File) -> Bag:
    """Tell the writer by the name of the dataset: tile spacing alone would mistake it."""
    name = next((name for name in ("feats", "features") if name in file), None)
    if name is None:
        holds = "tile positions only" if "coords" in file else "no dataset named features or feats"
        raise JigsawError(
            f"{path.name} holds {holds}. Give the files that the feature extraction wrote."
        )
    features = stored_array(path, file, name)
    coords = stored_array(path, file, "coords") if "coords" in file else None
    if name == "feats":
        return _stamp(path, file, features, coords)
    described = dict(file["coords"].attrs) if coords is not None else {}
    encoder, tile_um = _text(file[name].attrs.get("encoder")), None
    is_tridents = path.parent.name.startswith("features_") and "patch_size_level0" in described
    if is_tridents and not encoder:
        encoder = path.parent.name.removeprefix("features_")
    if (power := described.get("target_magnification")) and "patch_size" in described:
        # TRIDENT's magnifications are buckets: 20x stands for about 0.5 µm/px.
        tile_um = 10 * float(described["patch_size"]) / float(power)
    size = _level_0_size(described) or _level_0_size(_clam_patches(path))
    provenance = Provenance(encoder=from_trident(encoder), tile_um=tile_um)
    return Bag(features, coords, tile_size=size, provenance=provenance)


def _level_0_size(attributes: Mapping[str, Any]) -> int | None:
    if "patch_size_level0" in attributes:
        return int(attributes["patch_size_level0"])
    if "patch_size" in attributes and "downsample" in attributes:
        return round(float(attributes["patch_size"] * np.ravel(attributes["downsample"])[0]))
    return None


def _clam_patches(path: Path) -> dict[str, Any]:
    """CLAM records the tile size only in its separate file of coordinates."""
    for folder in path.parents[:2]:
        if h5py.is_hdf5(patches := folder / "patches" / path.name):
            with open_hdf5(patches) as file:
                return dict(file["coords"].attrs) if "coords" in file else {}
    return {}


def _stamp(path: Path, file: h5py.File, features: np.ndarray, coords: np.ndarray | None) -> Bag:
    if _text(file.attrs.get("feat_type", "tile")) != "tile" or (
        coords is None and "encoder" in file.attrs
    ):
        raise JigsawError(f"{path.name} holds slide-level features. Use tile-level features.")
    size = file.attrs.get("tile_size_um", file.attrs.get("tile_size"))
    if size is None and coords is not None:
        size, coords = _STAMP_1_UM, coords * (_STAMP_1_UM / _STAMP_1_PX)
    if "augmented" in file and coords is not None:
        original = ~stored_array(path, file, "augmented").astype(bool)
        features, coords = features[original], coords[original]
    tile_um = float(size) if size else None
    provenance = Provenance(encoder=_text(file.attrs.get("extractor")), tile_um=tile_um)
    ordered = "unit" in file.attrs or "tile_size_um" in file.attrs
    return Bag(
        features,
        coords,
        tile_size=tile_um,
        provenance=provenance,
        unit="um" if ordered else "um-either-order",
    )


def read_tensor(path: Path) -> Bag:
    """Read a bare tensor, with Slideflow's index and settings where they lie beside it."""
    import torch

    try:
        tensor = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise JigsawError(
            f"{path.name} is not a plain tensor, and opening it could run code. Use the tool's "
            ".h5 output."
        ) from error
    if not isinstance(tensor, torch.Tensor):
        raise JigsawError(
            f"{path.name} holds a {type(tensor).__name__}, not a tensor of tile features."
        )
    features = whole_array(path, tensor.detach().float().numpy())
    index, config = path.with_suffix(".index.npz"), path.with_name("bags_config.json")
    if not index.exists():
        return Bag(features)
    with np.load(index) as arrays:
        centres = arrays[arrays.files[0]]
    settings = json.loads(config.read_bytes()) if config.exists() else {}
    encoder, tile_um = from_slideflow(settings.get("extractor")), settings.get("tile_um")
    provenance = Provenance(
        encoder=encoder, tile_um=tile_um if isinstance(tile_um, int | float) else None
    )
    return Bag(features, centres, provenance=provenance, unit="px-centre")


def read_toolbox_zarr(path: Path) -> Bag:
    """Read the output of ``DeepFeatureExtractor``, whose boxes are at an unrecorded scale."""
    import zarr

    group = zarr.open_group(path, mode="r")
    features = whole_array(path, group["features"])
    boxes = whole_array(path, group["coordinates"]) if "coordinates" in group else np.zeros((1, 4))
    if not boxes[:, :2].any() and len(features) > 1:  # Patch mode records no positions.
        return Bag(features)
    left, right = boxes[0, 0], boxes[0, 2]
    return Bag(features, boxes[:, :2], tile_size=int(right - left), unit="resampled")


def _text(value: Any) -> str | None:
    text = value.decode() if isinstance(value, bytes) else value
    return str(text) if text and text != "None" else None
