"""Work napari as a user does, with real mouse and key events."""

import time

import numpy as np
from qtpy.QtCore import QEvent, QPoint, QPointF, Qt, QTimer
from qtpy.QtGui import QMouseEvent, QWheelEvent
from qtpy.QtTest import QTest
from qtpy.QtWidgets import QApplication, QFileDialog, QMessageBox

from napari_jigsaw_mil.gui.dock import Dock
from napari_jigsaw_mil.gui.jobs import Job
from napari_jigsaw_mil.gui.launch import open_dock

LEFT, NONE = Qt.MouseButton.LeftButton, Qt.MouseButton.NoButton


class Driver:
    def __init__(self, viewer):
        self.viewer, self.docks = viewer, {}
        self.window = viewer.window._qt_window
        self.canvas = viewer.window._qt_viewer.canvas.native
        viewer.window.resize(1366, 768)

    def dock(self, name):
        self.docks[name] = open_dock(self.viewer, name)
        self.idle(0.05)
        return self.docks[name]

    def choose_in_menu(self, name):
        from napari._app_model import get_app_model

        get_app_model().commands.execute_command(f"napari-jigsaw-mil.{name.lower()}").result()
        self.idle(0.05)

    def open(self, path):
        (layer,) = self.viewer.open(path, plugin="napari-jigsaw-mil")
        self.idle(0.05)
        return layer

    def wait(self, condition, seconds=120):
        deadline = time.monotonic() + seconds
        while not condition():
            assert time.monotonic() < deadline, "timed out"
            QApplication.processEvents()
            QApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
            time.sleep(0.002)

    def idle(self, seconds):
        until = time.monotonic() + seconds
        self.wait(lambda: time.monotonic() > until, seconds + 60)

    def settle(self, seconds=120):
        """Wait until no dock has work to do."""
        self.wait(self._at_rest, seconds)

    def _at_rest(self):
        timers = [t for dock in self.window.findChildren(Dock) for t in dock.timers]
        return not any(job.busy for job in self.window.findChildren(Job)) and not any(
            t.isActive() for t in timers
        )

    def stop(self):
        """End all work, and let go of the viewer."""
        if self.window in QApplication.topLevelWidgets():
            for job in self.window.findChildren(Job):
                job.cancel()
            self.settle()
        vars(self).clear()

    def press(self, button):
        assert button.isVisible() and button.isEnabled(), "a user could not click this"
        QTest.mouseClick(button, LEFT, pos=QPoint(9, button.height() // 2))

    def type(self, control, text):
        """Replace the text of a magicgui field."""
        field = getattr(control, "line_edit", control).native
        assert field.isVisible(), "a user could not type here"
        field.clear()
        QTest.keyClicks(field, str(text))

    def pick(self, combo, text):
        """Choose from a drop-down's open list."""
        assert combo.isVisible() and combo.isEnabled(), "a user could not choose here"
        combo.showPopup()
        combo.view().setCurrentIndex(combo.model().index(combo.findText(text), 0))
        QTest.keyClick(combo.view(), Qt.Key.Key_Return)

    def save_to(self, monkeypatch, path):
        """Give a file, or its folder, to the dialogs that ask where to export."""
        monkeypatch.setattr(QFileDialog, "getSaveFileName", lambda *_: (str(path), ""))
        monkeypatch.setattr(QFileDialog, "getExistingDirectory", lambda *_: str(path.parent))

    def answer(self, choice):
        """Press a button of the message box that is about to open."""
        button = getattr(QMessageBox.StandardButton, choice)
        QTimer.singleShot(100, lambda: QApplication.activeModalWidget().button(button).click())

    def wheel(self, widget):
        at, none = QPointF(5, 5), Qt.KeyboardModifier.NoModifier
        turn = (QPoint(), QPoint(0, -120), NONE, none, Qt.ScrollPhase.NoScrollPhase, False)
        QApplication.sendEvent(widget, QWheelEvent(at, at, *turn))

    def key(self, letter):
        self.canvas.setFocus()
        QTest.keyClick(self.canvas, letter)

    def analyse(self, model):
        """Run a model on the slide in view."""
        dock = self.dock("Analyse")
        self.type(dock.form["model"], model)
        self.press(dock.run_button)
        self.settle()
        return dock

    def on_screen(self, slide, x, y):
        """Return where on the canvas a slide's level-0 (x, y) is drawn."""
        camera, world = self.viewer.scene.camera, np.array(slide.data_to_world((y - 0.5, x - 0.5)))
        row, column = (world - camera.center[-2:]) * camera.zoom + (
            self.canvas.height() / 2,
            self.canvas.width() / 2,
        )
        return QPoint(round(column), round(row))

    def _mouse(self, kind, point, button, held):
        at, anywhere = QPointF(point), QPointF(self.canvas.mapToGlobal(point))
        QApplication.sendEvent(
            self.canvas,
            QMouseEvent(kind, at, anywhere, button, held, Qt.KeyboardModifier.NoModifier),
        )

    def hover(self, point):
        self._mouse(QEvent.Type.MouseMove, point, NONE, NONE)
        self.idle(0.05)

    def drag(self, *points):
        """Press at the first point, move through the others, and let go. One point is a click."""
        self._mouse(QEvent.Type.MouseButtonPress, points[0], LEFT, LEFT)
        for point in points[1:]:
            self._mouse(QEvent.Type.MouseMove, point, NONE, LEFT)
            self.idle(0.02)
        self._mouse(QEvent.Type.MouseButtonRelease, points[-1], LEFT, NONE)

    def double_click_row(self, table, row):
        point = table.visualItemRect(table.item(row, 0)).center()
        QTest.mouseClick(table.viewport(), LEFT, pos=point)
        QTest.mouseDClick(table.viewport(), LEFT, pos=point)
