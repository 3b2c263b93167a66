"""Labels from the folders that slides lie in."""

import os
from collections.abc import Sequence
from pathlib import Path

from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.features.feature_file import read_attributes
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.tables.table import normalise_text


def folder_labels(sources: Sequence[Source]) -> list[str | None]:
    """Take the first folder in which the slides' paths differ. Our feature files recall theirs."""
    folders = [source.folders for source in sources]
    if any(source.slide for source in sources) or all(folders):
        return _first_difference(folders)
    recalled = [recalled_folders(source.path) or source.folders for source in sources]
    labels = _first_difference(recalled)
    # A feature file that was moved into a class's folder is of that class, whatever it recalls.
    classes = {normalise_text(label) for label in labels if label}
    moved = [
        next((name for name in own if normalise_text(name) in classes), None) for own in folders
    ]
    return [lies_in or label for lies_in, label in zip(moved, labels, strict=True)]


def _first_difference(folders: Sequence[tuple[str, ...]]) -> list[str | None]:
    nested = [parts for parts in folders if parts]
    depth = len(os.path.commonprefix(nested))  # noqa: RUF071
    labels = [parts[depth] if len(parts) > depth else None for parts in folders]
    names_a_split = any(normalise_text(label) in {"train", "training"} for label in labels if label)
    if names_a_split and all(len(parts) > depth + 1 for parts in nested):
        raise JigsawError(
            "The sub-folders are a split, not classes. Give the training folder itself, or a "
            "table with --labels."
        )
    return labels


def recalled_folders(features: Path) -> tuple[str, ...]:
    """Return the sub-folders in which a slide lay when ``extract`` last saw it."""
    recalled = read_attributes(features).get("folders")
    return tuple(recalled.split("/")) if recalled else ()
