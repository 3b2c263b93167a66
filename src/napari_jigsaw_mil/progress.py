"""The one channel through which long work reports, and learns that it should stop."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from napari_jigsaw_mil.errors import Cancelled


@dataclass(frozen=True)
class Step:
    """``done`` of ``total`` units of a named task are finished."""

    task: str
    done: int
    total: int
    counts_tiles: bool = False


@dataclass(frozen=True)
class Note:
    """A choice that was made, or something that the user should know."""

    text: str


@dataclass(frozen=True)
class Epoch:
    """A point of the learning curves."""

    model: str
    repeat: int
    fold: int
    epoch: int
    loss: float
    held_out_loss: float | None
    planned_epochs: int


class Progress:
    """Passes events from the core to a front end, and a request to stop the other way.

    Parameters
    ----------
    listener
        Called from a working thread with each `Step`, `Note` and partial result.

    Examples
    --------
    >>> import napari_jigsaw_mil as jm
    >>> table = jm.extract("sample_data/new", "features", progress=jm.Progress.in_lines())
    Slides: 1/2
    Slides: 2/2

    Any thread can stop the work:

    >>> progress = jm.Progress()
    >>> progress.cancel()
    >>> jm.extract("sample_data/slides", "more_features", progress=progress)
    Traceback (most recent call last):
    napari_jigsaw_mil.errors.Cancelled
    """

    def __init__(self, listener: Callable[[object], None] | None = None) -> None:
        self._listener = listener
        self._stop = threading.Event()
        self._parent: Progress | None = None

    @classmethod
    def in_lines(cls, write: Callable[[str], object] = print) -> "Progress":
        """Return a channel that writes each note, and a line for each tenth of a task."""

        def listen(event: object) -> None:
            match event:
                case Note(text):
                    write(text)
                case Step(task, done, total, False) if done and done * 10 % total < 10:
                    write(f"{task}: {done}/{total}")

        return cls(listen)

    def cancel(self) -> None:
        """Make the work raise `Cancelled` at its next check. Safe from any thread."""
        self._stop.set()

    def check(self) -> None:
        """Raise `Cancelled` if the work should stop."""
        if self._stop.is_set():
            raise Cancelled
        if self._parent is not None:
            self._parent.check()

    def show(self, event: object) -> None:
        """Hand an event to the front end."""
        if self._listener is not None:
            self._listener(event)

    def step(self, task: str, done: int, total: int, *, counts_tiles: bool = False) -> None:
        """Report how far a task is, and stop here if asked to."""
        self.show(Step(task, done, total, counts_tiles))
        self.check()

    def note(self, text: str) -> None:
        """Tell the user something."""
        self.show(Note(text))

    def branch(self, listener: Callable[[object], None] | None = None) -> "Progress":
        """Return a channel that stops when this one does, and can also be stopped alone.

        With a ``listener``, its events go there instead.
        """
        child = Progress(listener or self._listener)
        child._parent = self
        return child


def duration(seconds: float) -> str:
    """Return a rough length of time in words."""
    if seconds < 90:
        return f"{max(seconds, 1):.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"
