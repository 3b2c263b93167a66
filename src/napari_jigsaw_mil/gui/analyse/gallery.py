"""The picked tile's partners, and the tiles that speak most for and against a class."""

from typing import ClassVar

import numpy as np
from qtpy.QtCore import QRect, QSize, Qt, Signal
from qtpy.QtGui import QColor, QIcon, QPainter, QPixmap
from qtpy.QtWidgets import (
    QGridLayout,
    QLabel,
    QToolButton,
    QWidget,
)

from napari_jigsaw_mil.export.explanation import AGAINST, FOR, PARTNERS
from napari_jigsaw_mil.gui.analyse.layer_slides import LayerSlide
from napari_jigsaw_mil.gui.analyse.overlay import Overlay
from napari_jigsaw_mil.gui.jobs import Job
from napari_jigsaw_mil.gui.parts import pixmap, tooltip

THUMBNAIL_PX = 37


class Gallery(QWidget):
    """Rows of tiles to click. Their pixels are read in the background."""

    chosen = Signal(int)
    ROWS: ClassVar = {
        "Partners": "Adds most to the picked tile's score (+), or takes most from it (−)",
        "For": "Most for the class",
        "Against": "Most against the class",
    }

    def __init__(self) -> None:
        super().__init__()
        self.job = Job(self)
        self.buttons = {name: [QToolButton() for _ in range(PARTNERS)] for name in self.ROWS}
        self._tiles: dict[QToolButton, int] = {}
        self._labels = {name: QLabel(name) for name in self.ROWS}
        self._effects: dict[QToolButton, float] = {}
        self._shown: object = None
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(1)
        grid.setColumnStretch(0, 1)
        for number, (name, tip) in enumerate(self.ROWS.items()):
            grid.addWidget(self._labels[name], number, 0)
            for position, tile in enumerate(self.buttons[name], 1):
                tile.setIconSize(QSize(THUMBNAIL_PX, THUMBNAIL_PX))
                tile.setFixedSize(THUMBNAIL_PX + 2, THUMBNAIL_PX + 2)
                tile.setStyleSheet("padding: 0; margin: 0; border: none; background: transparent;")
                tile.setToolTip(tooltip(f"{tip}. Click to go there."))
                tile.clicked.connect(self._on_click)
                grid.addWidget(tile, number, position)

    def fill(self, overlay: Overlay, column: int) -> None:
        """Show the tiles of a result, unless they are on show already."""
        explanation = overlay.explanation
        if (state := (overlay.revision, column, explanation is None)) == self._shown:
            return
        self._shown = state
        partners, effects = (explanation.partners, explanation.effects) if explanation else ((), ())
        self._effects = dict(zip(self.buttons["Partners"], effects, strict=False))
        for widget in (self._labels["Partners"], *self.buttons["Partners"]):
            widget.setVisible(bool(self._effects))
        evidence = overlay.prediction.contributions[:, column]
        ranked = np.argsort(evidence)
        best, worst = ranked[::-1][:PARTNERS], ranked[:PARTNERS]
        rows = (partners, best[evidence[best] > 0], worst[evidence[worst] < 0])
        self._tiles = {
            button: int(tile)
            for buttons, tiles in zip(self.buttons.values(), rows, strict=True)
            for button, tile in zip(buttons, tiles, strict=False)
        }
        corners, size = overlay.coords[list(self._tiles.values())].tolist(), overlay.size
        for button in self.findChildren(QToolButton):
            button.setEnabled(button in self._tiles)
            if button not in self._tiles:
                button.setIcon(QIcon())
        layer, edge = LayerSlide.of(overlay.slide), 2 * THUMBNAIL_PX

        def read(_progress: object) -> list[np.ndarray]:
            slide = layer.open()
            return [slide.read(x, y, edge, edge, size / edge) for x, y in corners]

        self.job.start(read, self._show)

    def _show(self, pictures: list[np.ndarray]) -> None:
        for button, picture in zip(self._tiles, pictures, strict=True):
            thumbnail = pixmap(picture)
            if button in self._effects:
                _draw_sign(thumbnail, self._effects[button])
            button.setIcon(QIcon(thumbnail))

    def _on_click(self, *_: object) -> None:
        self.chosen.emit(self._tiles[self.sender()])


def _draw_sign(thumbnail: QPixmap, effect: float) -> None:
    """Put a plus on red, or a minus on blue, in the corner."""
    edge = 3 * thumbnail.width() // 8
    painter, middle = QPainter(thumbnail), edge // 2
    painter.fillRect(QRect(0, 0, edge, edge), QColor(FOR if effect > 0 else AGAINST))
    painter.fillRect(QRect(5, middle - 2, edge - 10, 4), Qt.GlobalColor.white)
    if effect > 0:
        painter.fillRect(QRect(middle - 2, 5, 4, edge - 10), Qt.GlobalColor.white)
    painter.end()
