"""The layers that show one model's result on one slide. They are updated in place."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from napari.layers import Image, Shapes
from napari.utils.colormaps import Colormap

from napari_jigsaw_mil.export.raster import Raster, tile_at
from napari_jigsaw_mil.export.shading import MAPS, Shading, shade
from napari_jigsaw_mil.gui.placement import (
    add_quietly,
    discard,
    outlines,
    placed,
    to_level_0,
    update_layer,
)

if TYPE_CHECKING:
    from napari_jigsaw_mil.prediction.analysis import Analysis
    from napari_jigsaw_mil.prediction.preview import Preview
    from napari_jigsaw_mil.training.dependency import Dependency
    from napari_jigsaw_mil.training.model import Prediction

PARTNERS = 6
# ColorBrewer's blue to red, which people with any colour vision can tell apart.
_DIVERGING = Colormap(["#2166ac", "#67a9cf", "#f7f7f7", "#ef8a62", "#b2182b"], name="against-for")
_COLOURS = {
    "Tile score": _DIVERGING,
    "Contribution": _DIVERGING,
    "Attention": "viridis",
    "Dependency": "inferno",
}


@dataclass(frozen=True)
class Look:
    """How the user wants the maps shown."""

    map: str = MAPS[0]
    column: int = 0
    attention: str = "raw"
    opacity: float = 0.6
    hidden_share: float = 0.0
    visible: bool = True


class Overlay:
    """``analysis`` is None while the result is provisional.

    ``revision`` is a new object for each result and each picked tile.
    """

    def __init__(self, viewer: Any, slide: Any, title: str) -> None:
        self.viewer, self.slide, self.title = viewer, slide, title
        self.layers: dict[str, Any] = {}
        self.marks: Any = None
        self.analysis: Analysis | None = None
        self.dependency: Dependency | None = None
        self.revision = object()
        self._marked: Dependency | None = None
        self._picked: np.ndarray | None = None
        self._with_colour_bar: set[str] = set()
        self._painted: dict[str, object] = {}
        self._rows: np.ndarray | slice = slice(None)

    def take_preview(self, preview: "Preview") -> None:
        self._take(preview.prediction, preview.coords, preview.tile_size)
        self.analysis, self.dependency, self._rows = None, None, preview.nearest

    def take(self, analysis: "Analysis") -> None:
        """Show a finished result, on the tile that was picked or else the most attended one."""
        bag = analysis.placed
        self._take(analysis.prediction, np.asarray(bag.coords), float(bag.tile_size or 1))
        self.analysis, self._rows = analysis, slice(None)
        again = None if self._picked is None else tile_at(self.coords, self.size, *self._picked)
        self._point_at(int(analysis.prediction.attention.argmax()) if again is None else again)

    def _take(self, prediction: "Prediction", coords: np.ndarray, size: float) -> None:
        self.prediction, self.coords, self.size = prediction, coords, size
        self._raster = Raster.of(coords, size)
        self._painted.clear()

    def pick(self, tile: int) -> None:
        self._picked = self.coords[tile] + self.size / 2
        self._point_at(tile)

    def _point_at(self, tile: int) -> None:
        self.dependency = self.analysis.dependency(tile) if self.analysis else None
        self.revision = object()
        self._painted.pop("Dependency", None)

    def partners(self) -> np.ndarray:
        """Return the other tiles on which the picked one depends most."""
        if self.dependency is None:
            return np.zeros(0, int)
        weights = self.dependency.weights.copy()
        weights[self.dependency.tile] = 0
        top = np.argpartition(-weights, min(PARTNERS, len(weights) - 1))[:PARTNERS]
        top = top[np.argsort(-weights[top])]
        return top[weights[top] > 0]

    def tile_at(self, world: Any) -> int | None:
        x, y = to_level_0(self.slide.world_to_data(world))
        return tile_at(self.coords, self.size, x, y)

    def describe(self, tile: int, column: int) -> str:
        """Return a tile's values, for hovering."""
        p, (x, y) = self.prediction, self.coords[tile]
        dependency = ""
        if self.dependency:
            weights = self.dependency.weights
            dependency = f", dependency {weights[tile] * np.count_nonzero(weights):.2f}×"
        return (
            f"x {x}, y {y}: attention {p.attention[tile]:.2%}{dependency}\n"
            f"{p.columns[column]}: score {p.scores[tile, column]:+.3g}, "
            f"contribution {p.contributions[tile, column]:+.3g}"
        )

    def draw(self, look: Look) -> None:
        """Bring the map in view, and the layers that exist, up to date."""
        shown = MAPS[0] if look.map == "Dependency" and self.dependency is None else look.map
        for name in self._available():
            if name == shown or (self.analysis and name in self.layers):
                self._paint(name, look)
        for name, layer in self.layers.items():
            update_layer(layer, visible=look.visible and name == shown, opacity=look.opacity)
        if look.visible:
            add_quietly(self.viewer, self.layers[shown])
        if shown == "Dependency" and self._marked is not self.dependency:
            self._mark()
        if self.marks is not None:
            update_layer(self.marks, visible=look.visible and shown == "Dependency")

    def add_next(self, look: Look) -> bool:
        """Add one missing colour bar or layer, if any. All at once would stall the window."""
        missing = [name for name in self._available() if name not in self.layers]
        visible = [name for name, layer in self.layers.items() if layer.visible]
        bare = [name for name in visible if name not in self._with_colour_bar]
        if bare:
            self._with_colour_bar.add(bare[0])
            self.layers[bare[0]].colorbar.visible = True
        elif self.analysis and missing:
            self._paint(missing[0], look)
        elif self.dependency and self.marks is None:
            self._mark()
        else:
            return False
        return True

    def _available(self) -> tuple[str, ...]:
        return MAPS if self.dependency else MAPS[:-1]

    def _paint(self, name: str, look: Look) -> None:
        state = (
            look.column if name in MAPS[:2] else None,
            look.attention if name == "Attention" else None,
            look.hidden_share,
        )
        if self._painted.get(name) == state:
            return
        self._painted[name] = state
        shading = shade(name, self.prediction, look.column, look.attention, self.dependency)
        data = self._raster.paint(shading.without_weakest(look.hidden_share)[self._rows])
        title = f"{shading.title}{'' if self.analysis else ' (provisional)'} · {self.title}"
        transform = placed(self.slide, self._raster.origin, self._raster.cell)
        if name not in self.layers:
            layer = self.layers[name] = Image(
                data,
                name=title,
                colormap=_COLOURS[name],
                contrast_limits=shading.limits,
                visible=False,
                metadata={"jigsaw_mil_map": name},
                **transform,
            )
            add_quietly(self.viewer, layer)
        else:
            self._repaint(self.layers[name], data, shading, title, transform)

    @staticmethod
    def _repaint(
        layer: Any, data: np.ndarray, shading: Shading, title: str, transform: dict[str, Any]
    ) -> None:
        layer.data = data
        if tuple(layer.contrast_limits) != shading.limits:
            layer.contrast_limits_range = layer.contrast_limits = shading.limits
        update_layer(layer, name=title, scale=transform["scale"], translate=transform["translate"])

    def _mark(self) -> None:
        """Outline the picked tile in green and its partners in white."""
        self._marked = self.dependency
        tiles = [*self.partners(), self.dependency.tile] if self.dependency else []
        if self.marks is None:
            self.marks = Shapes(
                name=f"Picked tile · {self.title}",
                ndim=2,
                opacity=1,
                visible=False,
                **placed(self.slide),
            )
            add_quietly(self.viewer, self.marks)
        self.marks.data = []
        widths = [self.size / 24] * (len(tiles) - 1) + [self.size / 9]
        colours = ["white"] * (len(tiles) - 1) + ["#00e676"]
        self.marks.add_rectangles(
            outlines(self.coords[tiles], self.size),
            edge_width=widths,
            edge_color=colours,
            face_color="transparent",
        )
        self.marks.editable = False

    def hide(self) -> None:
        for layer in self.all_layers():
            update_layer(layer, visible=False)

    def remove(self) -> None:
        discard(self.viewer, *self.all_layers())

    def all_layers(self) -> list[Any]:
        return [*self.layers.values(), *([] if self.marks is None else [self.marks])]
