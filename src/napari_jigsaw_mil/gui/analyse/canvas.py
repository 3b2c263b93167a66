"""The viewer's canvas: its clicks, its camera and its caption."""

from collections.abc import Generator
from typing import Any

import numpy as np

from napari_jigsaw_mil.gui.analyse.overlay import Overlay
from napari_jigsaw_mil.gui.placement import to_data

_CLICK_SLACK_PX = 4
_TILES_IN_VIEW = 3


def is_click(viewer: Any, event: Any) -> Generator[None, None, bool]:
    """Follow a press until the button is let go. A drag, or the use of a tool, is no click."""
    start, tool = np.array(event.pos), getattr(viewer.layers.selection.active, "mode", "pan_zoom")
    click = event.button == 1 and tool == "pan_zoom"
    while True:
        yield
        click = click and np.abs(event.pos - start).max() <= _CLICK_SLACK_PX
        if event.type != "mouse_move":
            return click


def fly_to(viewer: Any, overlay: Overlay, tile: int) -> None:
    """Centre the viewer on a tile, with its neighbours round it."""
    centre = to_data(overlay.coords[tile] + overlay.size / 2)
    edge = overlay.size * np.abs(overlay.slide.scale).max()
    viewer.scene.camera.center = tuple(overlay.slide.data_to_world(centre))
    viewer.scene.camera.zoom = min(viewer.canvas.size) / (_TILES_IN_VIEW * edge)


def caption(viewer: Any, text: str) -> None:
    """Write in the corner of the canvas."""
    label = viewer.canvas.overlays.text
    style = {"position": "top_left", "box": True, "font_size": 8}
    if label.text != text:
        label.update({"text": text, "visible": bool(text), **style})
