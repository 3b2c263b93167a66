"""Write files so that a crash leaves nothing half-written and nothing is replaced unasked."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from napari_jigsaw_mil.errors import JigsawError

StrPath = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of ``path`` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)


def write(path: Path, content: bytes | memoryview | str, *, overwrite: bool) -> None:
    """Write atomically. Finding the same content there is no conflict, so reruns go through."""
    data = content.encode() if isinstance(content, str) else content
    if not overwrite and path.exists():
        if path.is_file() and path.read_bytes() == data:
            return
        raise already_exists(path)
    with atomic(path) as temporary:
        temporary.write_bytes(data)


def already_exists(path: Path) -> JigsawError:
    """Return the error for an output that is in the way."""
    return JigsawError(f"{path} already exists. Choose another place, or pass --overwrite.")


def check_writable(folder: Path) -> None:
    """Refuse an output folder before the work that would fill it."""
    nearest = next(
        path for path in (folder.absolute(), *folder.absolute().parents) if path.exists()
    )
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise JigsawError(f"Cannot write to {folder}: {nearest} is not a writable folder.")
