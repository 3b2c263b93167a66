"""A reviewer's verdicts on a model's predictions, kept in the user's own data folder."""

import hashlib
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import platformdirs

from napari_jigsaw_mil import files
from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.files import digest

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Reviews:
    """A small file per slide, so that two windows never undo each other's work."""

    folder: Path

    @classmethod
    def of(cls, model: Path) -> Self:
        """Return the reviews of a model, which is known by its content wherever it is moved."""
        if not model.is_file():
            raise JigsawError(f"There is no model at {model}.")
        with model.open("rb") as file:
            name = hashlib.file_digest(file, "sha256").hexdigest()[:32]
        usual = platformdirs.user_data_path("napari-jigsaw-mil") / "reviews"
        return cls(Path(os.environ.get("JIGSAW_MIL_REVIEWS") or usual) / name)

    def get(self, source: Source) -> dict[str, str]:
        """Return a slide's ``review`` and ``comment``."""
        path = self._path(source)
        stored = json.loads(path.read_bytes()) if path.exists() else {}
        return {name: stored.get(name, "") for name in ("review", "comment")}

    def update(self, source: Source, **change: str) -> None:
        content = {
            "format_version": FORMAT_VERSION,
            "slide": str(source.path),
            **self.get(source),
            **change,
        }
        files.write(self._path(source), json.dumps(content), overwrite=True)

    def export(self, rows: Sequence[tuple[Source, dict[str, Any]]], path: Path) -> None:
        """Write predictions with their reviews."""
        import pandas as pd

        from napari_jigsaw_mil.export.tables import write_csv

        table = pd.DataFrame([row | self.get(source) for source, row in rows])
        fullest = max((row for _, row in rows), key=len)
        write_csv(table[list(dict.fromkeys([*fullest, *table]))], path, overwrite=True)

    def _path(self, source: Source) -> Path:
        return self.folder / f"{digest(source.path.resolve())}.json"
