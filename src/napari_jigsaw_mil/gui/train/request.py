"""What the Train dock's form asks for, as a command or as work for a thread."""

import os
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.runs.workspace import Workspace
from napari_jigsaw_mil.verbs import command_line

if TYPE_CHECKING:
    from napari_jigsaw_mil.commands.compare import Comparison
    from napari_jigsaw_mil.runs.run import Run


@dataclass(frozen=True)
class Request:
    folder: Path
    out: Path
    models: list[str]
    options: dict[str, Any]

    def command(self) -> str:
        if len(self.models) == 1:
            options = {"model": self.models[0], **self.options}
            return command_line("train", [self.folder], self.out, options)
        options = {"models": ",".join(self.models), **self.options}
        return command_line("compare", [self.folder], self.out, options)

    def run(self, progress: Progress) -> "Run | Comparison":
        from napari_jigsaw_mil.commands.compare import compare
        from napari_jigsaw_mil.commands.train import train

        options = {"progress": progress, **self.options}
        if len(self.models) == 1:
            return train(self.folder, self.out, model=self.models[0], **options)
        return compare(self.folder, self.out, self.models, **options)

    def survey(self, progress: Progress) -> None:
        from napari_jigsaw_mil.commands.check import survey

        survey(self.folder, self.models, self.options, progress)


def folder_beside(slides: Path) -> Path:
    """Return the first folder that holds no finished run: beside the slides, or else at home."""
    parent = slides.parent if os.access(slides.parent, os.W_OK) else Path.home()
    beside = (parent / f"{slides.name}-run{number}" for number in count(1))
    return next(path for path in beside if not path.exists() or Workspace.is_unfinished(path))
