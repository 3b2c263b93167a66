"""Say a note once, however many slides it holds for."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePosixPath

from napari_jigsaw_mil.wording import listing


def once_each(notes: Iterable[tuple[str, str]]) -> list[str]:
    """Turn (slide id, note) into a line per distinct note, which names the slides."""
    groups = defaultdict(list)
    for slide_id, note in notes:
        if note:
            groups[_without_name(note, slide_id)].append((slide_id, note))
    return [
        ": ".join(slides[0])
        if len(slides) == 1
        else f"{len(slides)} slides ({listing([name for name, _ in slides])}): {general}"
        for general, slides in groups.items()
    ]


def _without_name(note: str, slide_id: str) -> str:
    stem = re.escape(PurePosixPath(slide_id).name)
    with_suffix = rf"(?<!\S){stem}(\.[A-Za-z]\w*)+"
    after_of = rf"(?<=features of ){re.escape(slide_id)}(?!\S)"
    general = re.sub(f"{with_suffix}|{after_of}", "the file", note)
    return re.sub(r"(^|\. )the file", r"\1The file", general)
