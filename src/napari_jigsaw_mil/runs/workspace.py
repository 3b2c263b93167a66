"""A run's folder while it is being made: who may write to it, and the folds that are finished."""

import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from napari_jigsaw_mil import files
from napari_jigsaw_mil.errors import JigsawError

_NAME = ".jigsaw-mil-unfinished"
_LOCK = ".jigsaw-mil-lock"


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
        """Tell whether a folder holds a stopped run, and not one that is still going."""
        with suppress(JigsawError, OSError):
            if (out / _NAME).exists():
                with _locked(out):
                    return True
        return False

    @contextmanager
    def claim(self, outputs: Sequence[Path], *, overwrite: bool) -> Iterator[None]:
        """Keep other trainings out of the outputs' folders, and tidy up once all is written.

        Outputs that exist are refused, unless an interrupted run of this very job wrote them.
        """
        files.check_writable(self.out)
        with ExitStack() as locks:
            for folder in dict.fromkeys([self.out, *(path.parent for path in outputs)]):
                locks.enter_context(_locked(folder))
            if not overwrite and not (self.folder / self.signature).exists():
                for path in filter(Path.exists, outputs):
                    raise files.already_exists(path)
            yield
            shutil.rmtree(self.folder, ignore_errors=True)

    def begin_writing(self) -> None:
        files.write(self.folder / self.signature, "", overwrite=True)


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    """The system frees the lock of a process that dies, so a killed run can be resumed."""
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / _LOCK).acquire(blocking=False)
    except Timeout:
        raise JigsawError(
            f"Another training is writing to {folder}. Wait for it, or choose another place."
        ) from None
    with lock:
        try:
            yield
        finally:
            with suppress(OSError):  # A folder with files in it stays. Windows removes the lock.
                (folder / _LOCK).unlink()
                if is_new:
                    folder.rmdir()
