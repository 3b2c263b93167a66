"""The feature cache, which every command and widget shares.

``features`` holds finished slides, ``pieces`` the tiles of unfinished ones, and ``scales`` what
each slide's file says of its scale, so that a cached slide need not be opened. Every file appears
atomically under a name that says what is in it, so processes share the cache without locks.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from itertools import count, takewhile
from pathlib import Path
from typing import NamedTuple, Self

import platformdirs

from napari_jigsaw_mil import files, formats
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.features.feature_file import read_features, write_features
from napari_jigsaw_mil.files import digest
from napari_jigsaw_mil.recipe import READ_METHOD, Recipe

_HASHED_WHOLE = 64 * 2**20
_OURS = re.compile(r"[0-9a-f]{32}(-[0-9a-f]+)?\.(h5|json)|\.[0-9a-f]{32}\.partial")


class _FileState(NamedTuple):
    """While these stay the same, a file need not be hashed again."""

    path: Path
    size: int
    modified_ns: int
    status_changed_ns: int

    @classmethod
    def of(cls, path: Path) -> Self:
        status = path.stat()
        return cls(path, status.st_size, status.st_mtime_ns, status.st_ctime_ns)


def fingerprint(path: Path) -> str:
    """Identify a slide by its content. Past 64 MB: by size, time of change and 64 samples."""
    paths = set(formats.slide_parts(path))
    if not path.is_dir():
        paths.add(path)
    return _hash(tuple(map(_FileState.of, sorted(paths))))


@lru_cache(16_384)
def _hash(states: tuple[_FileState, ...]) -> str:
    paths, sizes, changed, _ = zip(*states, strict=True)
    hashed = hashlib.sha256(str(list(sizes)).encode())
    if sum(sizes) <= _HASHED_WHOLE:
        for path in paths:
            hashed.update(path.read_bytes())
        return hashed.hexdigest()[:32]
    hashed.update(str(changed).encode())
    size = max(sizes)
    with paths[sizes.index(size)].open("rb") as file:
        for offset in range(0, size, size // 64 + 1):
            file.seek(offset)
            hashed.update(file.read(16_384))
    return hashed.hexdigest()[:32]


def cache_key(content: str, mpp: float | None, recipe: Recipe, arithmetic: str) -> str:
    """Name the features of a slide by all that changes them."""
    return digest(content, mpp, recipe.identity(), arithmetic, READ_METHOD)


@dataclass(frozen=True)
class FeatureCache:
    folder: Path

    @classmethod
    def at(cls, folder: Path | None = None) -> "FeatureCache":
        named = folder or os.environ.get("JIGSAW_MIL_CACHE")
        return cls(Path(named or platformdirs.user_cache_dir("napari-jigsaw-mil")).absolute())

    def path(self, key: str) -> Path:
        return self.folder / "features" / f"{key}.h5"

    def finished(self, key: str) -> Bag | None:
        """Return a slide's features. A damaged file counts as absent."""
        return next(_readable([self.path(key)]), None)

    def finish(self, key: str, bag: Bag) -> None:
        write_features(self.path(key), bag)
        for piece in reversed(self._piece_files(key)):  # The rest stay numbered from 0.
            with suppress(OSError):  # Another process has removed it, or is reading it.
                piece.unlink()

    def pieces(self, key: str) -> Iterator[Bag]:
        """Yield every tile of a slide that has been encoded."""
        return _readable([self.path(key), *self._piece_files(key)])

    def add_piece(self, key: str, bag: Bag) -> None:
        """Should two processes take the same number, one's tiles are merely encoded again."""
        write_features(self._piece_file(key, len(self._piece_files(key))), bag)

    def scale(self, content: str) -> dict[str, float | None]:
        """Return ``{"mpp": ...}`` as remembered, or nothing."""
        try:
            return json.loads((self.folder / "scales" / f"{content}.json").read_bytes())
        except (OSError, ValueError):
            return {}

    def remember_scale(self, content: str, mpp: float | None) -> None:
        files.write(
            self.folder / "scales" / f"{content}.json", json.dumps({"mpp": mpp}), overwrite=True
        )

    def contents(self) -> list[Path]:
        """Return the cache's own files, and none that a user keeps beside them."""
        parts = (self.folder / name for name in ("features", "pieces", "scales"))
        return [path for part in parts for path in part.glob("*") if _OURS.fullmatch(path.name)]

    def describe(self) -> str:
        paths = self.contents()
        done, begun = (
            len({p.name[:32] for p in paths if p.parent.name == part and p.suffix == ".h5"})
            for part in ("features", "pieces")
        )
        size = sum(path.stat().st_size for path in paths)
        return f"{self.folder}: {done} slides finished, {begun} begun, {size / 1e6:,.1f} MB"

    def clear(self) -> None:
        for path in self.contents():
            path.unlink(missing_ok=True)

    def _piece_file(self, key: str, number: int) -> Path:
        return self.folder / "pieces" / f"{key}-{number}.h5"

    def _piece_files(self, key: str) -> list[Path]:
        """Pieces are numbered, so that finding one slide's never lists those of the others."""
        return list(takewhile(Path.exists, (self._piece_file(key, number) for number in count())))


def _readable(paths: list[Path]) -> Iterator[Bag]:
    for path in filter(Path.exists, paths):
        with suppress(JigsawError):
            yield read_features(path)
