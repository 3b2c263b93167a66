"""A slide's maps as one figure, with colour bars and a scale bar."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

from napari_jigsaw_mil import files
from napari_jigsaw_mil.cohort.bag import Bag
from napari_jigsaw_mil.export.plots import literal, png
from napari_jigsaw_mil.export.raster import Raster
from napari_jigsaw_mil.export.shading import RESEARCH_USE, headline, shade
from napari_jigsaw_mil.slides.overview import Overview
from napari_jigsaw_mil.training.model import Prediction

OVERVIEW_PX = 1000


def write_picture(
    name: str,
    bag: Bag,
    prediction: Prediction,
    overview: Overview | None,
    path: Path,
    *,
    overwrite: bool,
) -> None:
    """Draw the slide, its tile scores and its attention side by side."""
    raster = Raster.of(np.asarray(bag.coords), float(bag.tile_size or 1))
    extent = raster.extent
    if overview:
        rows, columns = overview.pixels.shape[:2]
        extent = (0, columns * overview.downsample, rows * overview.downsample, 0)
    maps = [
        (shade("Tile score", prediction, prediction.focus), "RdBu_r"),
        (shade("Attention", prediction, 0), "viridis"),
    ]
    panels = len(maps) + bool(overview)
    height = 4.6 * float(np.clip((extent[2] - extent[3]) / (extent[1] - extent[0]), 0.3, 1.6))
    figure = Figure(figsize=(4.8 * panels, height + 1.6))
    figure.subplots_adjust(0.01, 0.85 / (height + 1.6), 0.99, 1 - 0.7 / (height + 1.6), 0.04)
    all_axes = figure.subplots(1, panels)
    if overview:
        for axes in all_axes:
            axes.imshow(overview.pixels, extent=extent)
    for axes, (shading, colours) in zip(all_axes[-2:], maps, strict=True):
        image = axes.imshow(
            raster.paint(shading.values),
            colours,
            vmin=shading.limits[0],
            vmax=shading.limits[1],
            extent=raster.extent,
            alpha=0.75 if overview else 1,
            interpolation="nearest",
        )
        figure.colorbar(
            image,
            cax=axes.inset_axes((0.15, -0.2 / height, 0.7, 0.12 / height)),
            orientation="horizontal",
        )
        axes.set_title(literal(shading.title))
    for axes in all_axes:
        axes.set(xlim=extent[:2], ylim=extent[2:], xticks=[], yticks=[])
    _scale_bar(all_axes[0], extent[1] - extent[0], bag.provenance.slide_mpp)
    warning = " (unlike the training data)" * prediction.unfamiliar
    figure.suptitle(literal(f"{name}: {headline(prediction)}{warning}"))
    figure.text(0.01, 0.015, RESEARCH_USE, color="grey", fontsize="small")
    files.write(path, png(figure), overwrite=overwrite)


def _scale_bar(axes: Axes, width_px: float, mpp: float | None) -> None:
    most = width_px * (mpp or 1) / 4
    decade = 10 ** np.floor(np.log10(most))
    length = max(step * decade for step in (1, 2, 5) if step * decade <= most)
    unit = "µm" if mpp else "px"
    label = f"{length / 1000:g} mm" if mpp and length >= 1000 else f"{length:g} {unit}"
    style = {"loc": "lower right", "pad": 0.4, "size_vertical": width_px / 250}
    axes.add_artist(AnchoredSizeBar(axes.transData, length / (mpp or 1), label, **style))
