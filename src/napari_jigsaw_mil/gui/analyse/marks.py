"""The layer that outlines the picked tile, and links it to its partners."""

from typing import Any

import numpy as np
from napari.layers import Shapes

from napari_jigsaw_mil.export.explanation import PICKED, Explanation
from napari_jigsaw_mil.gui.placement import add_quietly, outlines, placed, to_data

# On the screen, so that a link shows on a whole slide and hides no nucleus at high power.
_PARTNER_PX, _CASING_PX, _PICKED_PX = 2.0, 4.5, 4.0


class Marks:
    """Each line has a white casing, which keeps it in view on stained tissue and on the map."""

    def __init__(self, viewer: Any, slide: Any, title: str) -> None:
        self.viewer = viewer
        self.layer = Shapes(
            name=f"Picked tile · {title}", ndim=2, opacity=1, visible=False, **placed(slide)
        )
        self._shown: Explanation | None = None
        self._widths_px: list[float] = []
        self._zoom = 0.0
        add_quietly(viewer, self.layer)

    def show(self, explanation: Explanation, coords: np.ndarray, size: float) -> None:
        """Draw a tile's marks, unless they are on show already."""
        if explanation is self._shown:
            return
        self._shown = explanation
        *partners, picked = outlines(coords[[*explanation.partners, explanation.tile]], size)
        links = explanation.links(coords, size)
        shapes = [*(to_data(line) for line, _ in links), *partners]
        kinds = ["line"] * len(links) + ["rectangle"] * len(partners)
        colours = [*(colour for _, colour in links), *explanation.colours]
        self._widths_px = [_CASING_PX] * len(shapes) + [_PARTNER_PX] * len(shapes) + [_PICKED_PX]
        with self.layer.events.blocker_all():  # Or napari would measure every layer, four times.
            self.layer.data = []
            self.layer.add(
                [*shapes, *shapes, picked],
                shape_type=[*kinds, *kinds, "rectangle"],
                edge_width=self._widths(),
                edge_color=[*["white"] * len(shapes), *colours, PICKED],
                face_color="transparent",
            )
        self.layer.editable = False
        self.layer.refresh(thumbnail=False, extent=False)

    def follow_zoom(self) -> None:
        """Keep the lines as wide on the screen as they were."""
        if self.layer.visible and self._zoom != self.viewer.scene.camera.zoom:
            self.layer.edge_width = self._widths()
            self.layer.refresh(thumbnail=False, extent=False)

    def _widths(self) -> list[float]:
        self._zoom = self.viewer.scene.camera.zoom
        return [width / (self._zoom * abs(self.layer.scale[0])) for width in self._widths_px]
