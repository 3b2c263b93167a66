"""What the viewer shows: each open slide's results, and which slide is in view."""

from dataclasses import dataclass, field
from typing import Any

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox

from napari_jigsaw_mil.gui.analyse.area import AreaLayers
from napari_jigsaw_mil.gui.analyse.layer_slides import is_slide, own_mpp
from napari_jigsaw_mil.gui.analyse.overlay import Overlay
from napari_jigsaw_mil.gui.choices import ModelChoice
from napari_jigsaw_mil.gui.dock import Dock
from napari_jigsaw_mil.gui.parts import narrow, tooltip
from napari_jigsaw_mil.gui.placement import discard, fit_view, set_scale, update_layer
from napari_jigsaw_mil.gui.reader import ENTERED_MPP_KEY


@dataclass(eq=False)
class SlideState:
    """All that belongs to one slide layer, so that no slide gets another's results or scale."""

    layer: Any
    overlays: dict[str, Overlay] = field(default_factory=dict)
    choices: dict[str, ModelChoice] = field(default_factory=dict)
    current: str = ""
    area: AreaLayers | None = None
    answers: dict[str, Any] = field(default_factory=dict)
    covariates: dict[str, str] = field(default_factory=dict)

    @property
    def overlay(self) -> Overlay | None:
        return self.overlays.get(self.current)

    def overlay_for(self, viewer: Any, choice: ModelChoice) -> Overlay:
        """Return a model's overlay, and make it the current one."""
        if choice.key not in self.overlays:
            taken = sum(other.title == choice.title for other in self.choices.values())
            number = f" ({taken + 1})" if taken else ""
            title = f"{choice.title}{number} · {self.layer.name}"
            self.overlays[choice.key] = Overlay(viewer, self.layer, title)
        self.choices[choice.key], self.current = choice, choice.key
        return self.overlays[choice.key]

    def forget(self, choice: ModelChoice) -> None:
        """Take away a model's result, if there is one."""
        if choice.key in self.overlays:
            self.overlays.pop(choice.key).remove()
            del self.choices[choice.key]

    def show(self) -> None:
        """Show the slide, and the regions drawn on it."""
        for layer in (self.layer, *(self.area.shapes.values() if self.area else ())):
            update_layer(layer, visible=True)

    def hide(self) -> None:
        """Hide all that lies on the slide."""
        for layer in self.layers_on_top():
            update_layer(layer, visible=False)

    def hide_other_results(self) -> None:
        """Hide the results of all models but the current one."""
        for overlay in self.overlays.values():
            if overlay is not self.overlay:
                overlay.hide()

    def layers_on_top(self) -> list[Any]:
        """Return the maps of every model, the tissue mask and the regions."""
        maps = [layer for overlay in self.overlays.values() for layer in overlay.all_layers()]
        return [*maps, *(self.area.layers() if self.area else ())]


class SlideSelector(QComboBox):
    """The open slides. All start at the origin, so only the ``current`` one is shown."""

    switched = Signal()
    changed = Signal()
    closed = Signal(object)

    def __init__(self, dock: Dock) -> None:
        super().__init__()
        narrow(self).setToolTip(tooltip("The slide to analyse. Drop a slide on napari to open it."))
        self.viewer = dock.viewer
        self.states = [SlideState(layer) for layer in self.viewer.layers if is_slide(layer)]
        self.current: SlideState | None = None
        self._closed_states: list[SlideState] = []
        self._removal = dock.timer(self.remove_closed)
        self.activated.connect(lambda index: self._select(self.states[index]))
        dock.listen(self.viewer.layers.events.inserted, self._on_inserted)
        dock.listen(self.viewer.layers.events.removed, self._on_removed)

    def remove_closed(self) -> None:
        """Take away the layers of closed slides, and show an open one."""
        any_closed = bool(self._closed_states)
        while self._closed_states:
            discard(self.viewer, *self._closed_states.pop().layers_on_top())
        self._select(self.current or (self.states[-1] if self.states else None), fit=any_closed)

    def hide_others(self) -> None:
        """Hide all results but the current one, and other slides once there are results."""
        any_results = any(state.overlays for state in self.states)
        for state in self.states:
            if state is self.current:
                state.hide_other_results()
                continue
            state.hide()
            if any_results:
                update_layer(state.layer, visible=False)

    def show_in_microns(self, state: SlideState, mpp: float) -> None:
        """Give a slide without a scale the one at which it was analysed, for the scale bar."""
        slide = state.layer
        if own_mpp(slide) or slide.metadata.get(ENTERED_MPP_KEY) == mpp:
            return
        ours = [layer for each in self.states for layer in (each.layer, *each.layers_on_top())]
        if any(layer not in ours for layer in self.viewer.layers):
            return  # The user's own layers would no longer lie on the slide.
        slide.metadata[ENTERED_MPP_KEY] = mpp
        set_scale(slide, mpp, state.layers_on_top())
        if state is self.current:
            fit_view(self.viewer, slide)

    def _select(self, state: SlideState | None, *, fit: bool = True) -> None:
        former, self.current = self.current, state
        self.clear()
        self.addItems([other.layer.name for other in self.states])
        if state:
            self.setCurrentIndex(self.states.index(state))
            state.show()
        if state and state is not former and fit:
            fit_view(self.viewer, state.layer)
        if state is not former:
            self.switched.emit()
        self.changed.emit()

    def _on_inserted(self, event: Any) -> None:
        if is_slide(event.value):
            self.states.append(SlideState(event.value))
            self._select(self.states[-1])

    def _on_removed(self, event: Any) -> None:
        # Not `is`: napari hands a plugin some layers inside a proxy.
        for state in [state for state in self.states if state.layer == event.value]:
            self.states.remove(state)
            self._closed_states.append(state)
            if state is self.current:
                self.current = None
            self.closed.emit(state)
            self._removal.start(0)  # Not now: napari may be part of the way through removing.
