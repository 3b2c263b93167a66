"""Open feature files, and read their arrays within bounds."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from napari_jigsaw_mil.errors import JigsawError

MAX_FEATURE_VALUES = 4_000_000_000


@contextmanager
def open_hdf5(path: Path) -> Iterator[h5py.File]:
    """Open a file to read, also where this process has it open already, as a notebook may."""
    with ExitStack() as stack:
        try:
            # Files are replaced whole and never changed, so a lock would only get in the way.
            file = h5py.File(path, "r", locking=False)
        except OSError:
            # HDF5 refuses a second handle with other flags, but not a stream, which is slower.
            file = h5py.File(stack.enter_context(path.open("rb")), "r")
        yield stack.enter_context(file)


def stored_array(path: Path, file: h5py.File, name: str) -> np.ndarray:
    """Read a dataset, unless its bytes are in another file or past the size limit."""
    linked = isinstance(file.get(name, getlink=True), h5py.ExternalLink | h5py.SoftLink)
    if linked or file[name].is_virtual or file[name].external:
        raise JigsawError(
            f"{path.name} points to data in other files, which is not followed. Save it whole."
        )
    return whole_array(path, file[name])


def whole_array(path: Path, array: Any) -> np.ndarray:
    if array.size > MAX_FEATURE_VALUES:
        raise JigsawError(
            f"{path.name} holds {array.size:,} values; the limit is {MAX_FEATURE_VALUES:,}."
        )
    return np.asarray(array[...])
