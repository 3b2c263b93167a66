"""Feature files: write ours, and read ours and other tools' through one door."""

import errno
import io
import json
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_jigsaw_mil import files, formats
from napari_jigsaw_mil.errors import JigsawError, NoTissueError
from napari_jigsaw_mil.features import foreign
from napari_jigsaw_mil.features.bag import Bag, Provenance
from napari_jigsaw_mil.features.hdf5 import open_hdf5, stored_array

FORMAT_VERSION = 2
_VERSION_KEY = "jigsaw_mil_format"
# No encoder makes one tile's values this many times as large as those of the others.
_CORRUPT_FACTOR = 1000


def write_features(path: Path, bag: Bag, notes: Mapping[str, str] | None = None) -> None:
    """Write a bag atomically, in a layout that CLAM, TRIDENT and torchmil also read."""
    image = io.BytesIO()  # HDF5 handles a full disk badly, so it never meets one.
    with h5py.File(image, "w") as file:
        features = file.create_dataset("features", data=bag.features)
        features.attrs["encoder"] = bag.provenance.encoder or ""
        coords = file.create_dataset("coords", data=bag.coords)
        coords.attrs.update(
            patch_size_level0=bag.tile_size,
            step_level0=bag.step,
            patch_size=bag.tile_size,
            patch_level=0,
        )
        file.attrs.update({_VERSION_KEY: FORMAT_VERSION, **(notes or {})})
        file.attrs["provenance"] = json.dumps(asdict(bag.provenance))
    files.write(path, image.getbuffer(), overwrite=True)


def read_attributes(path: Path) -> dict[str, Any]:
    """Return the attributes of one of our files, and nothing for any other file."""
    try:
        with open_hdf5(path) as file:
            return dict(file.attrs) if _VERSION_KEY in file.attrs else {}
    except OSError:
        return {}


def read_features(path: files.StrPath) -> Bag:
    """Read a feature file of ours, or of CLAM, TRIDENT, STAMP, Slideflow or TIAToolbox.

    Nothing in the file is run, and no file that it points to is opened.

    Parameters
    ----------
    path
        An ``.h5`` or ``.pt`` file, or a Zarr folder.

    Returns
    -------
    Bag
        With (N, D) ``features``, and (N, 2) ``coords`` where the file has them.

    Examples
    --------
    >>> import napari_jigsaw_mil as jm
    >>> table = jm.extract("sample_data/new/synthetic_52.tiff", "features")
    >>> bag = jm.read_features("features/synthetic_52.h5")
    >>> bag.features.shape[1], bag.tile_size, bag.provenance.encoder
    (512, 224, 'resnet18')
    """
    formats.refuse_unreadable(path := Path(path))
    try:
        return _checked(path.name, _read(path))
    except (JigsawError, MemoryError):
        raise
    except Exception as error:  # HDF5, pickle and Zarr errors have no common base.
        if isinstance(error, OSError) and error.errno not in {None, errno.EINVAL}:
            raise  # The disk or the network failed, and the file may be whole.
        reason = str(error).splitlines()[0][:120] if str(error) else type(error).__name__
        raise JigsawError(
            f"{path.name} is damaged or is not a feature file ({reason}). Extract or copy it again."
        ) from error


def _read(path: Path) -> Bag:
    suffix = formats.known_suffix(path.name)
    if suffix == ".pt":
        return foreign.read_tensor(path)
    if suffix in formats.ZARR:
        return foreign.read_toolbox_zarr(path)
    with open_hdf5(path) as file:
        read = _read_ours if _VERSION_KEY in file.attrs else foreign.read_hdf5
        return read(path, file)


def _read_ours(path: Path, file: h5py.File) -> Bag:
    files.check_version(path, file.attrs[_VERSION_KEY], FORMAT_VERSION)
    provenance = Provenance.from_dict(json.loads(file.attrs["provenance"]))
    features, coords = (stored_array(path, file, name) for name in ("features", "coords"))
    size, step = (int(file["coords"].attrs[key]) for key in ("patch_size_level0", "step_level0"))
    return Bag(features, coords, tile_size=size, step=step, provenance=provenance)


def _checked(name: str, bag: Bag) -> Bag:
    features, coords = bag.features, bag.coords
    if features.size == 0:
        raise NoTissueError(f"{name} holds no tiles.")
    if features.ndim != 2:
        raise JigsawError(
            f"{name} holds features of shape {features.shape}, not one row per tile. "
            "Use tile-level features."
        )
    if coords is not None and coords.shape != (len(features), 2):
        raise JigsawError(
            f"{name} has {len(features)} tiles but positions of shape {coords.shape}. "
            "Extract it again."
        )
    if features.dtype != np.uint8 or bag.provenance.recipe is None:
        features = np.ascontiguousarray(features, np.float32)
    peaks = np.maximum(features.max(1).astype(float), -features.min(1).astype(float))
    if not np.isfinite(peaks).all() or not (coords is None or np.isfinite(coords).all()):
        raise JigsawError(f"{name} holds NaN or infinite values. Extract it again.")
    if peaks.any() and peaks.max() > _CORRUPT_FACTOR * (usual := np.median(peaks[peaks > 0])):
        raise JigsawError(
            f"{name} is corrupt: tile {peaks.argmax()} has a value of size {peaks.max():.3g}, "
            f"where most tiles stay within {usual:.3g}. Extract it again."
        )
    return replace(bag, features=features)
