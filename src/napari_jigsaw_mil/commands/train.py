"""``train``: from labelled slides to a cross-validated model."""

from typing import Literal, Unpack, overload

from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.commands.check import Check, Inputs, print_check
from napari_jigsaw_mil.commands.training_job import output_folder, trained_runs
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.keywords import TrainOptions
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.runs.run import Run
from napari_jigsaw_mil.settings import Training
from napari_jigsaw_mil.verbs import check_names


@overload
def train(
    inputs: Inputs,
    out: StrPath | None = None,
    *,
    check: Literal[True],
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> Check: ...
@overload
def train(
    inputs: Inputs,
    out: StrPath,
    *,
    check: Literal[False] = False,
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> Run: ...
def train(
    inputs: Inputs,
    out: StrPath | None = None,
    *,
    check: bool = False,
    progress: Progress | None = None,
    **options: Unpack[TrainOptions],
) -> Run | Check:
    """Cross-validate a model and save the ensemble of its folds. A stopped run resumes.

    Parameters
    ----------
    inputs
        A folder of slides, images or feature files: one sub-folder per class, unless ``labels``
        names a table.
    out
        The run's folder.
    check
        Print what would become of each file, and the time needed. Nothing is trained or written.
    progress
        Receives progress, notes and learning curves, and can cancel.
    **options
        The options of ``jigsaw-mil train``, such as ``model="sa-abmilp"``.

    Returns
    -------
    Run
        With ``metrics`` and ``model_path``. With ``check``, a `Check` instead.

    Examples
    --------
    >>> import napari_jigsaw_mil as jm
    >>> run = jm.train("sample_data/slides", "run", labels="sample_data/slides/labels.csv")
    >>> run.metrics["classes"]
    ['normal', 'lesion']
    """
    check_names("train", options)
    name, progress = Training.pick(options).model, progress or Progress()
    if MODELS[name].compare_only:
        raise JigsawError(f"{name} gives no maps and no model file, so it runs in `compare` only.")
    if check:
        return print_check(inputs, [name], options, progress)
    folder = output_folder(out)
    with trained_runs(inputs, folder, {name: folder}, [], options, progress) as runs:
        return runs[name]
