"""What the viewer shows: each open slide's results, and the one that has the stage."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from napari_jigsaw_mil.gui.area import AreaLayers
from napari_jigsaw_mil.gui.overlay import Overlay
from napari_jigsaw_mil.gui.placement import discard, to_data

_TILES_IN_VIEW = 3


@dataclass(frozen=True)
class ModelChoice:
    """A model to run. Results with the same ``key`` replace each other."""

    key: str
    title: str
    load: Callable[[], Any]


@dataclass(eq=False)
class SlideState:
    """All that belongs to one slide layer, so that no slide gets another's results or scale."""

    layer: Any
    overlays: dict[str, Overlay] = field(default_factory=dict)
    choices: dict[str, ModelChoice] = field(default_factory=dict)
    current: str | None = None
    area: AreaLayers | None = None
    answers: dict[str, Any] = field(default_factory=dict)

    @property
    def overlay(self) -> Overlay | None:
        return self.overlays.get(self.current or "")

    def overlay_for(self, viewer: Any, choice: ModelChoice) -> Overlay:
        """Return a model's overlay, and make it the current one."""
        if choice.key not in self.overlays:
            taken = sum(other.title == choice.title for other in self.choices.values())
            title = f"{choice.title}{f' ({taken + 1})' if taken else ''} · {self.layer.name}"
            self.overlays[choice.key] = Overlay(viewer, self.layer, title)
        self.choices[choice.key], self.current = choice, choice.key
        return self.overlays[choice.key]

    def recede(self, *, entirely: bool) -> None:
        """Hide the results other than the current one, or all that belongs to the slide."""
        for overlay in self.overlays.values():
            if entirely or overlay is not self.overlay:
                overlay.hide()
        for layer in self.area.layers() if self.area and entirely else ():
            layer.visible = False

    def remove(self, viewer: Any) -> None:
        for overlay in self.overlays.values():
            overlay.remove()
        discard(viewer, *(self.area.layers() if self.area else ()))


def fly_to(viewer: Any, overlay: Overlay, tile: int) -> None:
    """Centre the viewer on a tile, with its neighbours round it."""
    camera = viewer.scene.camera
    camera.center = tuple(
        overlay.slide.data_to_world(to_data(overlay.coords[tile] + overlay.size / 2))
    )
    camera.zoom = min(viewer.canvas.size) / (
        _TILES_IN_VIEW * overlay.size * np.abs(overlay.slide.scale).max()
    )


def caption(viewer: Any, text: str) -> None:
    """Write in the corner of the canvas."""
    label = viewer.canvas.overlays.text
    if label.text != text:
        label.update(
            {
                "text": text,
                "visible": bool(text),
                "position": "top_left",
                "box": True,
                "font_size": 8,
            }
        )
