"""Open napari on a slide, and find our docks in it."""

import importlib
from pathlib import Path
from typing import Any

import napari
from qtpy.QtCore import QTimer

TITLE = "Jigsaw MIL"


def open_dock(viewer: Any, name: str) -> Any:
    """Bring one of our docks to the front, opening it if need be."""
    kind = getattr(importlib.import_module(f"{__package__}.{name.lower()}.dock"), f"{name}Dock")
    widget = next((w for w in viewer.window.dock_widgets.values() if isinstance(w, kind)), None)
    if widget is None:
        # Under the menu's name for it, so that the menu does not open a second one.
        viewer.window.add_dock_widget(widget := kind(viewer), name=f"{name} ({TITLE})", tabify=True)
    widget.parent().show()
    widget.parent().raise_()
    return widget


def launch(slide: Path, model: Path | None, tip: str = "") -> None:
    """Show a slide, analyse it if there is a model, and wait until napari is closed."""
    from napari_jigsaw_mil.gui.reader import slide_layer
    from napari_jigsaw_mil.inputs.discovery import discover

    data, options, _ = slide_layer(discover(slide)[0])
    viewer = napari.Viewer()
    viewer.add_image(data, **options)
    viewer.canvas.overlays.scale_bar.visible = True
    dock = open_dock(viewer, "Analyse")
    QTimer.singleShot(200, viewer.reset_view)  # Once the dock has taken its room.
    if tip:
        dock.panel.invite(tip)
    if model:
        dock.use_model(model)
        dock.run()
    napari.run()
