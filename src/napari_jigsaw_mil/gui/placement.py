"""The one place where level-0 (x, y) corners become napari's (y, x) centres."""

from typing import Any

import numpy as np


def placed(slide: Any, origin: tuple[float, float] = (0, 0), cell: float = 1) -> dict[str, Any]:
    """Return the transform of a layer whose cells are ``cell`` pixels of a slide layer."""
    # A coordinate names a pixel's centre, which is half a cell in from its corner.
    first_centre = np.array(origin[::-1]) + (cell - 1) / 2
    return {
        "scale": slide.scale * cell,
        "translate": slide.affine.inverse(slide.data_to_world(first_centre)),
        "rotate": slide.rotate,
        "shear": slide.shear,
        "affine": slide.affine.affine_matrix,
        "units": slide.units,
    }


def set_scale(slide: Any, mpp: float, layers_on_top: list[Any]) -> None:
    """Measure a slide layer in microns. The layers on it keep their places."""
    cells = [layer.scale[0] / slide.scale[0] for layer in layers_on_top]
    centres = [slide.world_to_data(layer.data_to_world((0, 0))) for layer in layers_on_top]
    update_layer(slide, scale=(mpp, mpp), units=("um", "um"))
    for layer, cell, first_centre in zip(layers_on_top, cells, centres, strict=True):
        origin = to_level_0(first_centre) - cell / 2
        moved = placed(slide, tuple(origin), cell)
        update_layer(layer, **{name: moved[name] for name in ("scale", "translate", "units")})


def to_data(points: np.ndarray) -> np.ndarray:
    """Convert level-0 (x, y), counted from pixel corners, to a slide layer's data coordinates."""
    return np.asarray(points)[..., ::-1] - 0.5


def to_level_0(points: np.ndarray) -> np.ndarray:
    """Undo `to_data`."""
    return np.asarray(points)[..., ::-1] + 0.5


def outlines(corners: np.ndarray, size: float) -> list[np.ndarray]:
    """Return tiles as rectangles in a slide layer's data coordinates."""
    return list(to_data(corners[:, None] + size * np.array([(0, 0), (1, 0), (1, 1), (0, 1)])))


def fit_view(viewer: Any, layer: Any) -> None:
    """Show the whole of one layer. napari's own reset would fit hidden layers too."""
    camera, extent = viewer.scene.camera, layer.extent.world
    camera.center = tuple(extent.mean(0))
    camera.zoom = 0.95 * (viewer.canvas.size / np.maximum(np.ptp(extent, axis=0), 1e-9)).min()


def add_quietly(viewer: Any, layer: Any) -> None:
    """Add a layer if it is not there, leaving the user's selection and tool as they are."""
    if layer not in viewer.layers:
        active = viewer.layers.selection.active
        viewer.layers.append(layer)
        viewer.layers.selection.active = active


def discard(viewer: Any, *layers: Any) -> None:
    """Remove those of the layers that the user has not removed already."""
    for layer in layers:
        if layer in viewer.layers:
            viewer.layers.remove(layer)


def update_layer(layer: Any, **values: Any) -> None:
    """Set only what differs: every assignment makes napari redraw."""
    for name, value in values.items():
        if not np.array_equal(getattr(layer, name), value):
            setattr(layer, name, value)
