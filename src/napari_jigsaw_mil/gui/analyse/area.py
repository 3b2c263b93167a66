"""The layers with which a user corrects a slide's tissue mask, or limits the area analysed."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Labels, Shapes
from napari.utils.colormaps import DirectLabelColormap

from napari_jigsaw_mil.gui.placement import add_quietly, discard, placed, to_level_0

if TYPE_CHECKING:
    from napari_jigsaw_mil.prediction.area import Area
    from napari_jigsaw_mil.tiling.tissue import Tissue

TISSUE, INK = 1, 2
_COLOURS = {None: "transparent", TISSUE: "#009e73", INK: "#e69f00"}
_SHAPES = {"Only here": "#0072b2", "Leave out": "#d55e00"}


class AreaLayers:
    """``changed`` is called after each stroke and each finished shape."""

    def __init__(
        self, viewer: Any, slide: Any, tissue: "Tissue", changed: Callable[[], None]
    ) -> None:
        self.viewer, self.slide, self._found, self._changed = viewer, slide, tissue, changed
        self.has_ink = bool(tissue.ink.any())
        self.shapes: dict[str, Any] = {}
        colours = DirectLabelColormap(color_dict=_COLOURS)
        self.mask = Labels(
            self._detected(),
            name=f"Tissue · {slide.name}",
            colormap=colours,
            opacity=0.9,
            visible=False,  # Until it is set up, or napari would trace the outline at each step.
            **placed(slide, cell=tissue.downsample),
        )
        self.mask.contour = 1 + max(tissue.mask.shape) // 1200
        self.mask.brush_size = max(4, max(tissue.mask.shape) // 30)
        for event in (
            self.mask.events.paint,
            self.mask.events.labels_update,
            self.mask.events.set_data,
        ):
            event.connect(self._on_stroke)
        self._seen = self.mask.data.copy()
        add_quietly(viewer, self.mask)
        self.mask.visible = True

    def _detected(self) -> np.ndarray:
        return np.where(self._found.mask, np.uint8(TISSUE), self._found.ink * np.uint8(INK))

    def _on_stroke(self, _event: object) -> None:
        if not np.array_equal(self._seen, self.mask.data):
            self._seen = self.mask.data.copy()
            self._changed()

    def brush(self, mode: str) -> None:
        """Hand the user napari's brush, to ``paint`` or ``erase`` tissue."""
        self.mask.selected_label = TISSUE
        self._activate(self.mask, mode)

    def draw(self, kind: str) -> None:
        """Hand the user napari's lasso, for a region that is ``Only here`` or ``Leave out``."""
        if kind not in self.shapes:
            width = self._found.downsample * self.mask.contour * 2
            layer = Shapes(
                name=f"{kind} · {self.slide.name}",
                ndim=2,
                edge_color=_SHAPES[kind],
                face_color="transparent",
                edge_width=width,
                opacity=1,
                **placed(self.slide),
            )
            layer.events.data.connect(
                lambda event: event.action in {"added", "changed", "removed"} and self._changed()
            )
            self.shapes[kind] = layer
        self._activate(self.shapes[kind], "add_polygon_lasso")

    def _activate(self, layer: Any, mode: str) -> None:
        add_quietly(self.viewer, layer)
        self.viewer.layers.move(self.viewer.layers.index(layer), len(self.viewer.layers))
        layer.visible = True
        self.viewer.layers.selection.active = layer
        layer.mode = mode

    def put_tool_away(self) -> None:
        self.viewer.layers.selection.active = self.slide

    def reset(self) -> None:
        discard(self.viewer, *self.shapes.values())
        self.shapes.clear()
        self.mask.data = self._detected()
        self._changed()

    def area(self) -> "Area | None":
        """Return the user's changes, if there are any. A layer that they deleted has none."""
        from napari_jigsaw_mil.prediction.area import drawn_area

        painted = self.mask.data == TISSUE if self.mask in self.viewer.layers else self._found.mask
        keep, drop = (self._polygons(self.shapes.get(kind)) for kind in _SHAPES)
        return drawn_area(self._found, painted, keep, drop)

    def _polygons(self, layer: Any) -> list[np.ndarray]:
        if layer is None or layer not in self.viewer.layers:
            return []
        shapes = zip(layer.data, layer.shape_type, strict=True)
        return [
            to_level_0(_ellipse(points) if kind == "ellipse" else points)
            for points, kind in shapes
            if len(points) > 2
        ]

    def layers(self) -> list[Any]:
        return [self.mask, *self.shapes.values()]


def _ellipse(box: np.ndarray) -> np.ndarray:
    """napari stores an ellipse as the four corners of its box."""
    angles = np.linspace(0, 2 * np.pi, 64)[:, None]
    return (
        box.mean(0)
        + np.cos(angles) * (box[1] - box[0]) / 2
        + np.sin(angles) * (box[3] - box[0]) / 2
    )
