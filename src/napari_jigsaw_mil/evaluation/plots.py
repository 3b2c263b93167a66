"""Plots of held-out results, each drawn on axes that the report or a dock supplies."""

import io
from collections.abc import Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from napari_jigsaw_mil.evaluation.held_out import HeldOutPredictions
from napari_jigsaw_mil.files import picture_mark
from napari_jigsaw_mil.progress import Epoch

# Okabe and Ito's colours, which people with any colour vision can tell apart.
COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999")


def literal(text: str) -> str:
    """Keep matplotlib from reading a name as mathematics, or hiding it from a legend."""
    return ("\u200b" if text.startswith("_") else "") + text.replace("$", r"\$")


def png(figure: Figure, dpi: int = 110, model: str = "") -> bytes:
    """Render a figure, marked so that it is never taken for a slide."""
    buffer = io.BytesIO()
    mark = picture_mark(model)
    figure.savefig(buffer, format="png", dpi=dpi, metadata=mark, pil_kwargs={"compress_level": 2})
    return buffer.getvalue()


def _one_against_rest(
    held_out: HeldOutPredictions, values: np.ndarray
) -> list[tuple[dict[str, Any], np.ndarray, np.ndarray]]:
    """Return a line style, truths and values for each class shown, repeats pooled."""
    classes = held_out.task.classes
    truths = np.tile(held_out.targets, len(held_out.outputs))
    return [
        (
            {"label": literal(classes[c]), "color": COLOURS[n % len(COLOURS)]},
            truths == c,
            values[..., c].ravel(),
        )
        for n, c in enumerate([1] if len(classes) == 2 else range(len(classes)))
        if 0 < (truths == c).sum() < len(truths)
    ]


def unit_square(axes: Axes, title: str, x: str, y: str, diagonal: bool = True) -> None:
    if diagonal:
        axes.plot([0, 1], [0, 1], ":", color="grey")
    axes.set(title=title, xlabel=x, ylabel=y, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    if 0 < len(axes.get_legend_handles_labels()[0]) <= len(COLOURS):
        axes.legend(frameon=False, fontsize="small")


def roc(axes: Axes, held_out: HeldOutPredictions) -> None:
    from sklearn.metrics import roc_curve

    for style, truths, values in _one_against_rest(held_out, held_out.scores):
        axes.plot(*roc_curve(truths, values)[:2], **style)
    unit_square(axes, "ROC", "1 − specificity", "Sensitivity")


def precision_recall(axes: Axes, held_out: HeldOutPredictions) -> None:
    from sklearn.metrics import precision_recall_curve

    for style, truths, values in _one_against_rest(held_out, held_out.scores):
        axes.step(*precision_recall_curve(truths, values)[1::-1], where="post", **style)
    unit_square(axes, "Precision and recall", "Recall", "Precision", diagonal=False)


def calibration(axes: Axes, held_out: HeldOutPredictions) -> None:
    from sklearn.calibration import calibration_curve

    bins = int(np.clip(len(held_out.targets) // 12, 2, 10))
    for style, truths, values in _one_against_rest(held_out, held_out.outputs):
        axes.plot(
            *calibration_curve(truths, values, n_bins=bins, strategy="quantile")[::-1],
            "o-",
            **style,
        )
    unit_square(axes, "Calibration", "Predicted probability", "Observed share")


def confusion(axes: Axes, held_out: HeldOutPredictions) -> None:
    classes = held_out.task.classes
    counts = np.zeros((len(classes), len(classes)))
    np.add.at(counts, (held_out.targets[None], held_out.decisions), 1 / len(held_out.decisions))
    axes.imshow(counts, cmap="Blues", vmin=0)
    for (row, column), count in np.ndenumerate(counts) if len(classes) <= 12 else ():
        colour = "white" if count > counts.max() / 2 else "black"
        axes.text(column, row, f"{round(count, 1):g}", ha="center", va="center", color=colour)
    names = [literal(name[:18]) for name in classes]
    axes.set_xticks(range(len(names)), names, rotation=0 if len(names) <= 3 else 90)
    axes.set_yticks(range(len(names)), names)
    axes.set(title="Confusion", xlabel="Predicted", ylabel="Label")


def scatter(axes: Axes, held_out: HeldOutPredictions) -> None:
    axes.scatter(held_out.targets, held_out.outputs[..., 0].mean(0), s=12, color=COLOURS[0])
    axes.axline((held_out.targets.mean(),) * 2, slope=1, linestyle=":", color="grey")
    axes.set(title="Predicted against measured", xlabel="Label", ylabel="Predicted")


def learning_curves(axes: Axes, epochs: Sequence[Epoch]) -> None:
    for number, (_, group) in enumerate(groupby(epochs, lambda e: (e.model, e.repeat, e.fold))):
        points = list(group)
        curves = {
            "Training": [(e.epoch, e.loss) for e in points],
            "Held out": [(e.epoch, e.held_out_loss) for e in points if e.held_out_loss is not None],
        }
        for (label, curve), colour in zip(curves.items(), COLOURS, strict=False):
            x, y = np.reshape(curve, (-1, 2)).T
            axes.plot(x, y, color=colour, lw=1, label=None if number else label)
    axes.set(title="Learning curves, a line per fold", xlabel="Epoch", ylabel="Loss")
    axes.legend(frameon=False, fontsize="small")
