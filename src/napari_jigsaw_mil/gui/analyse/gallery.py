"""The tiles that speak most for and against a class, and those that shaped the picked tile."""

from typing import ClassVar

import numpy as np
from qtpy.QtCore import QSize, Signal
from qtpy.QtGui import QIcon
from qtpy.QtWidgets import (
    QGridLayout,
    QLabel,
    QToolButton,
    QWidget,
)

from napari_jigsaw_mil.gui.analyse.layer_slides import LayerSlide
from napari_jigsaw_mil.gui.analyse.overlay import PARTNERS, Overlay
from napari_jigsaw_mil.gui.jobs import Job
from napari_jigsaw_mil.gui.parts import pixmap, tooltip

THUMBNAIL_PX = 37


class Gallery(QWidget):
    """Rows of tiles to click. Their pixels are read in the background."""

    chosen = Signal(int)
    ROWS: ClassVar = {
        "For": "Most for the class",
        "Against": "Most against the class",
        "Partners": "Shaped the picked tile most",
    }

    def __init__(self) -> None:
        super().__init__()
        self.job = Job(self)
        self.buttons = {name: [QToolButton() for _ in range(PARTNERS)] for name in self.ROWS}
        self._tiles: dict[QToolButton, int] = {}
        self._shown: object = None
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(1)
        grid.setColumnStretch(0, 1)
        for number, (name, tip) in enumerate(self.ROWS.items()):
            grid.addWidget(QLabel(name), number, 0)
            for position, tile in enumerate(self.buttons[name], 1):
                tile.setIconSize(QSize(THUMBNAIL_PX, THUMBNAIL_PX))
                tile.setFixedSize(THUMBNAIL_PX + 2, THUMBNAIL_PX + 2)
                tile.setStyleSheet("padding: 0; margin: 0; border: none; background: transparent;")
                tile.setToolTip(tooltip(f"{tip}. Click to go there."))
                tile.clicked.connect(self._on_click)
                grid.addWidget(tile, number, position)

    def fill(self, overlay: Overlay, column: int) -> None:
        """Show the tiles of a result, unless they are on show already."""
        if (overlay.revision, column) == self._shown:
            return
        self._shown = (overlay.revision, column)
        evidence = overlay.prediction.contributions[:, column]
        ranked = np.argsort(evidence)
        best, worst = ranked[::-1][:PARTNERS], ranked[:PARTNERS]
        rows = (best[evidence[best] > 0], worst[evidence[worst] < 0], overlay.partners())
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
            button.setIcon(QIcon(pixmap(picture)))

    def _on_click(self, *_: object) -> None:
        self.chosen.emit(self._tiles[self.sender()])
