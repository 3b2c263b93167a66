"""Labels from the folders that slides lie in."""

import os
from collections.abc import Sequence

from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.cohort.feature_file import read_notes
from napari_jigsaw_mil.cohort.tables import fold
from napari_jigsaw_mil.errors import JigsawError


def folder_labels(sources: Sequence[Source]) -> list[str | None]:
    """Take the first folder in which the slides' paths differ. Our feature files recall theirs."""
    folders = [source.folders for source in sources]
    if not any(source.slide for source in sources) and not all(folders):
        folders = [_recalled_folders(source) or source.folders for source in sources]
    nested = [parts for parts in folders if parts]
    depth = len(os.path.commonprefix(nested))  # noqa: RUF071
    labels = [parts[depth] if len(parts) > depth else None for parts in folders]
    names_a_split = any(fold(label) in {"train", "training"} for label in labels if label)
    if names_a_split and all(len(parts) > depth + 1 for parts in nested):
        raise JigsawError(
            "The sub-folders are a split, not classes. Give the training folder itself, or a "
            "table with --labels."
        )
    return labels


def _recalled_folders(source: Source) -> tuple[str, ...]:
    recalled = read_notes(source.path).get("folders")
    return tuple(recalled.split("/")) if recalled else ()
