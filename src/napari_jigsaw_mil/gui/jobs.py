"""Work in a background thread, with its events delivered on the GUI thread.

The thread touches no Qt object: it fills a queue that a timer empties. So it cannot crash on a
widget that has been closed, and a burst of events cannot flood the event loop.
"""

import ctypes
import logging
import os
import queue
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

from qtpy.QtCore import QObject, QTimer, Signal
from qtpy.QtWidgets import QProgressBar, QWidget

from napari_jigsaw_mil.errors import AmbiguousError, Cancelled, JigsawError, explain
from napari_jigsaw_mil.gui.parts import Text, button, row, stack
from napari_jigsaw_mil.progress import Progress, Step, duration

# Work takes every core, and the window must still come first.
_NICENESS = 10
_POLL_MS = 25
_DRAIN_S = 0.02

Handler = Callable[[Any], object]


@dataclass(frozen=True)
class _Ended:
    result: object = None
    error: BaseException | None = None


class Job(QObject):
    """Runs one function at a time. Starting another cancels the last and drops its results."""

    happened = Signal(object)
    failed = Signal(object)
    ended = Signal()

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._timer = QTimer(self)
        self._timer.timeout.connect(self._drain)
        self._events: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._progress = Progress()
        self._done: Handler | None = None
        self._cancelled = False
        self.thread_: threading.Thread | None = None

    @property
    def busy(self) -> bool:
        return self._done is not None

    def start(self, work: Callable[[Progress], object], done: Handler) -> None:
        self.cancel()
        self._cancelled = False
        events: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._events, self._progress, self._done = events, Progress(events.put), done
        self.thread_ = threading.Thread(
            target=_run, args=(work, self._progress, events.put), name="jigsaw-mil job"
        )
        self.thread_.start()
        self._timer.start(_POLL_MS)

    def cancel(self) -> None:
        self._cancelled = True
        self._progress.cancel()

    def _drain(self) -> None:
        deadline = time.monotonic() + _DRAIN_S
        while self._done and not self._events.empty() and time.monotonic() < deadline:
            event = self._events.get()
            if isinstance(event, _Ended):
                self._end(event, self._done)
            else:
                self.happened.emit(event)

    def _end(self, event: _Ended, done: Handler) -> None:
        self._timer.stop()
        self._done = None
        self.ended.emit()
        if event.error is None:
            done(event.result)
        elif self._cancelled and isinstance(event.error, AmbiguousError):
            self.failed.emit(Cancelled())  # The question is about work that is no longer wanted.
        else:
            self.failed.emit(event.error)


def _run(work: Callable[[Progress], object], progress: Progress, post: Handler) -> None:
    if sys.platform == "linux":  # There this lowers one thread, and those that it starts.
        os.nice(_NICENESS)
    try:
        result = work(progress)
        progress.check()
        post(_Ended(result))
    except BaseException as error:
        if not isinstance(error, JigsawError | Cancelled):
            logging.getLogger(__name__).debug("A job failed", exc_info=True)
        post(_Ended(error=error.with_traceback(None)))


def _then_trim_heap(work: Callable[[Progress], object], progress: Progress) -> object:
    """glibc keeps what each thread has freed, so that a session would grow with every slide."""
    try:
        return work(progress)
    finally:
        if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
            libc.malloc_trim(0)


class JobBar(QWidget):
    """A job's progress, time left and Cancel button, and its last message."""

    def __init__(self, *, per_tile: bool = False) -> None:
        super().__init__()
        self.job = Job(self)
        self.bar = QProgressBar()
        self.bar.setTextVisible(False)
        self.bar.setFixedHeight(12)
        self.cancel = button("Cancel", "Stop. The work done so far is kept.", self.job.cancel)
        self.message = Text()
        self._per_tile = per_tile
        self._first: dict[str, tuple[float, float]] = {}
        self._step: Step | None = None
        self._running = row(self.bar, self.cancel)
        stack(self, self._running, self.message)
        self.job.happened.connect(self._show_step)
        self.job.failed.connect(self.fail)
        self.job.ended.connect(self._rest)
        self._rest()

    def start(self, text: str, work: Callable[[Progress], object], done: Handler) -> None:
        self._first.clear()
        self.bar.setRange(0, 0)
        self._running.show()
        self.message.say(text)
        self.job.start(partial(_then_trim_heap, work), done)

    def fail(self, error: BaseException) -> None:
        if isinstance(error, Cancelled):
            self.message.say("Cancelled. The work done so far is kept.")
        else:
            self.message.relay(explain(error), alert=True)

    def _rest(self) -> None:
        self._running.hide()
        self.message.say("")

    def advance(self, part: float) -> None:
        """Show that a part of the last step's next unit is done."""
        if (step := self._step) is None:
            return
        done, left = step.done + part, ""
        since, start = self._first.setdefault(step.task, (time.monotonic(), done))
        if done > start and (elapsed := time.monotonic() - since) > 0.5:
            left = f", {duration(elapsed * (step.total - done) / (done - start))} left"
        self.bar.setRange(0, 1000)
        self.bar.setValue(round(1000 * done / max(step.total, 1)))
        self.message.say(f"{step.task}: {step.done:,} of {step.total:,}{left}")

    def _show_step(self, step: object) -> None:
        if isinstance(step, Step) and (self._per_tile or not step.counts_tiles):
            self._step = step
            self.advance(0)
