"""What the three docks share: they scroll, and their work stops when they close."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

from qtpy.QtCore import QEvent, QObject, QSize, Qt, QTimer
from qtpy.QtWidgets import (
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QFrame,
    QScrollArea,
    QSlider,
    QVBoxLayout,
    QWidget,
)

from napari_jigsaw_mil import files, formats
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.gui.forms import Form
from napari_jigsaw_mil.gui.jobs import Job, JobBar
from napari_jigsaw_mil.gui.reader import SOURCE_KEY
from napari_jigsaw_mil.threads import share_cores

WIDTH_PX = 340


def _undo_all(actions: list[Callable[[], object]], *_: object) -> None:
    while actions:
        actions.pop()()


def _layer_files(viewer: Any) -> Iterator[Path | None]:
    for layer in viewer.layers:
        if layer.source.path:
            yield Path(layer.source.path)
        if source := layer.metadata.get(SOURCE_KEY):
            yield from (source.slide, source.features)


def _is_part_of_any(file: Path, slides: Iterable[Path]) -> bool:
    return any(formats.is_part_of(file, slide) for slide in slides)


class Dock(QScrollArea):
    """A column of controls, with a job bar."""

    form: Form

    def __init__(self, viewer: Any, *, per_tile: bool = False) -> None:
        super().__init__()
        share_cores()
        self.viewer = viewer
        self.status = JobBar(per_tile=per_tile)
        self.timers: list[QTimer] = []
        self._undo: list[Callable[[], object]] = []
        self.setWidgetResizable(True)
        self.setFrameShape(QFrame.Shape.NoFrame)
        self.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.setMinimumWidth(WIDTH_PX)
        QApplication.instance().aboutToQuit.connect(self.shut)
        self.destroyed.connect(partial(_undo_all, self._undo))

    def fill(self, *widgets: QWidget, stretch: QWidget | None = None) -> None:
        body = QWidget()
        layout = QVBoxLayout(body)
        layout.setContentsMargins(6, 4, 6, 4)
        layout.setSpacing(5)
        for widget in widgets:
            layout.addWidget(widget, int(widget is stretch))
        if stretch is None:
            layout.addStretch(1)
        self.setWidget(body)
        for kind in (QComboBox, QAbstractSpinBox, QSlider):
            for control in body.findChildren(kind):
                control.installEventFilter(self)

    def sizeHint(self) -> QSize:
        return QSize(WIDTH_PX, 600)

    def guarded(self, action: Callable[[], object]) -> Callable[[], None]:
        """Wrap an action so that what the user can put right is said in the dock."""

        def run() -> None:
            try:
                action()
            except (JigsawError, OSError) as error:
                self.status.fail(error)

        return run

    def input_files(self) -> list[Path | None]:
        """Return the files that this dock reads, or that its results came from."""
        return [*self.form.paths()]

    def refuse_inputs(self, outputs: Iterable[Path], read: Iterable[Path] = ()) -> None:
        """Refuse to export over the file of any layer, any dock's input, or a part of those."""
        widgets = self.viewer.window.dock_widgets.values()
        docks = {self, *(widget for widget in widgets if isinstance(widget, Dock))}
        of_docks = [path for dock in docks for path in dock.input_files()]
        inputs = [path for path in (*read, *of_docks, *_layer_files(self.viewer)) if path]
        existing = [path for path in outputs if path.exists()]
        parts = [path for path in existing if _is_part_of_any(path, inputs)]
        files.refuse_inputs(existing, [*inputs, *parts])

    def timer(self, action: Callable[[], object]) -> QTimer:
        """Return a timer that runs an action once after each start."""
        self.timers.append(timer := QTimer(self))
        timer.setSingleShot(True)
        timer.timeout.connect(action)
        return timer

    def listen(self, emitter: Any, callback: Callable[..., object]) -> None:
        """Connect to one of the viewer's events for as long as the dock is open."""
        emitter.connect(callback)
        self._undo.append(lambda: emitter.disconnect(callback))

    def hook(self, callbacks: list[Any], callback: Callable[..., object]) -> None:
        """Join one of the viewer's lists of mouse callbacks for as long as the dock is open."""
        callbacks.append(callback)
        self._undo.append(lambda: callbacks.remove(callback))

    def bind(self, key: str, action: Callable[[], object]) -> None:
        """Bind a key of the viewer for as long as the dock is open."""
        self.viewer.bind_key(key, lambda _viewer: action(), overwrite=True)
        self._undo.append(lambda: self.viewer.bind_key(key, None, overwrite=True))

    def shut(self) -> None:
        """Stop all work and let go of the viewer."""
        self._cancel_jobs()
        for timer in self.timers:
            timer.stop()
        _undo_all(self._undo)

    def _cancel_jobs(self) -> None:
        for job in self.findChildren(Job):
            job.cancel()

    def event(self, event: QEvent) -> bool:
        # napari tells a dock nothing when it closes: it only takes away its parent.
        if event.type() == QEvent.Type.ParentChange and self.parent() is None:
            self.shut()
        elif event.type() == QEvent.Type.Show:
            window = self.window()
            (window.parentWidget() or window).window().installEventFilter(self)
        return super().event(event)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.Type.Wheel and not watched.isWindow():
            event.ignore()  # The wheel scrolls the dock, and never changes a setting on its way.
            return True
        # A window that is closed is hidden by Qt itself; one that is minimised, by the system.
        if event.type() == QEvent.Type.Hide and not event.spontaneous() and watched.isWindow():
            self._cancel_jobs()
        return super().eventFilter(watched, event)
