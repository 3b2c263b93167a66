"""Where a run keeps its finished folds until it is complete."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from napari_jigsaw_mil import files

_NAME = ".jigsaw-mil-unfinished"


@dataclass(frozen=True)
class Workspace:
    """The finished folds of work in progress, kept under the output folder until it is complete."""

    out: Path
    signature: str

    @property
    def folder(self) -> Path:
        return self.out / _NAME

    @staticmethod
    def is_unfinished(out: Path) -> bool:
        return (out / _NAME).exists()

    def claim(self, outputs: list[Path], *, overwrite: bool) -> None:
        """Refuse outputs that exist, unless an interrupted run of this very job wrote them."""
        files.check_writable(self.out)
        if not overwrite and not (self.folder / self.signature).exists():
            for path in filter(Path.exists, outputs):
                raise files.already_exists(path)

    def begin_writing(self) -> None:
        files.write(self.folder / self.signature, "", overwrite=True)

    def finish(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
