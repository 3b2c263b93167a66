"""The buttons that hand the user napari's brush and lasso, to change the area analysed."""

from collections.abc import Callable
from functools import partial

from qtpy.QtWidgets import QWidget

from napari_jigsaw_mil.gui import parts
from napari_jigsaw_mil.gui.analyse.area import AreaLayers
from napari_jigsaw_mil.gui.placement import update_layer

_TOOLS: dict[str, tuple[str, Callable[[AreaLayers], None]]] = {
    "Add": ("Paint tissue that was missed.", lambda area: area.brush("paint")),
    "Erase": ("Erase what is not tissue.", lambda area: area.brush("erase")),
    "Only here": ("Drag round a region to analyse it alone.", lambda area: area.draw("Only here")),
    "Leave out": ("Drag round a region to leave it out.", lambda area: area.draw("Leave out")),
    "Done": ("Put the tool away, to pan and click tiles again.", AreaLayers.put_tool_away),
    "Reset": ("Go back to the tissue as it was found.", AreaLayers.reset),
}


class AreaTools(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._area: AreaLayers | None = None
        self.buttons = {
            name: parts.button(name, tip, partial(self._use, tool))
            for name, (tip, tool) in _TOOLS.items()
        }
        buttons = list(self.buttons.values())
        rows = parts.row(*buttons[:3]), parts.row(*buttons[3:])
        self.section = parts.collapsible(
            "Change the area", "Correct the tissue, or draw regions.", *rows
        )
        self.section.toggled.connect(lambda _: self.tidy())
        parts.stack(self, self.section)

    def work_on(self, area: AreaLayers | None) -> None:
        self._area = area
        self.setVisible(area is not None)

    def tidy(self) -> None:
        """Once there is a map, the outline only hides tissue, unless it shows ink left out."""
        if self._area:
            update_layer(self._area.mask, visible=self.section.isExpanded() or self._area.has_ink)

    def _use(self, tool: Callable[[AreaLayers], None]) -> None:
        if self._area:
            tool(self._area)
