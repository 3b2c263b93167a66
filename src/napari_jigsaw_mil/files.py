"""Write files so that a crash leaves nothing half-written and nothing is replaced unasked."""

import filecmp
import hashlib
import json
import os
import re
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from napari_jigsaw_mil.errors import JigsawError

_SOFTWARE = "napari-jigsaw-mil"

StrPath = str | os.PathLike[str]


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a temporary path that takes the place of ``path`` once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        yield temporary
        _replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def _replace(temporary: Path, path: Path) -> None:
    try:
        temporary.replace(path)
    except PermissionError as error:  # Windows does not replace a file that is open.
        if not (path.is_file() and filecmp.cmp(temporary, path, shallow=False)):
            raise JigsawError(
                f"{path} cannot be replaced. If another program has it open, close it there."
            ) from error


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
    return JigsawError(f"{path} already exists. Choose another place, or use --overwrite.")


def refuse_inputs(outputs: Iterable[Path | None], inputs: Iterable[Path | None]) -> None:
    """Refuse an output that is also an input, under any name. No option allows that."""
    existing = {_identity(path): path for path in outputs if path and path.exists()}
    if not existing:
        return
    for path in inputs:
        if path and path.exists() and (output := existing.get(_identity(path))):
            raise JigsawError(
                f"{output} is an input of this job, and would be replaced by its output. "
                "Write to another place."
            )


def _identity(path: Path) -> object:
    """Know a file through links and letter case. Some network disks give files no number."""
    status = path.stat()
    return (status.st_dev, status.st_ino) if status.st_ino else path.resolve()


def picture_mark(model: str) -> dict[str, str]:
    """Return the PNG metadata by which a heatmap is known as ours, and as one model's."""
    return {"Software": f"{_SOFTWARE} ({model})"}


def picture_model(path: Path) -> str | None:
    """Return the model in a PNG file's `picture_mark`, or None where it has none."""
    with suppress(OSError), path.open("rb") as file:
        found = re.search(rf"Software\0{_SOFTWARE} \((.*?)\)".encode(), file.read(256))
        return found[1].decode(errors="replace") if found else None
    return None


def check_writable(folder: Path) -> None:
    """Refuse an output folder before the work that would fill it."""
    nearest = next(filter(Path.exists, (folder.absolute(), *folder.absolute().parents)))
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise JigsawError(f"Cannot write to {folder}: {nearest} is not a writable folder.")


def check_version(path: Path, stored: int, current: int) -> None:
    """Refuse a file in a format that is yet to come."""
    if stored > current:
        raise JigsawError(f"{path} was written by a newer napari-jigsaw-mil. Upgrade to open it.")


def digest(*parts: object) -> str:
    """Return a short, stable hash of JSON-like values, to name a file by."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:32]
