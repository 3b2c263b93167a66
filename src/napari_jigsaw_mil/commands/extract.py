"""``extract``: write each slide's features to a folder."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Unpack

import pandas as pd

from napari_jigsaw_mil import files
from napari_jigsaw_mil.encoders.weights import make_recipe
from napari_jigsaw_mil.errors import JigsawError, NoTissueError, SetupError
from napari_jigsaw_mil.extraction.encoding import encode_slide, features_key
from napari_jigsaw_mil.extraction.tiler import SlideTiler
from napari_jigsaw_mil.features.bag import Bag
from napari_jigsaw_mil.features.feature_file import read_attributes, read_features, write_features
from napari_jigsaw_mil.files import digest
from napari_jigsaw_mil.inputs.discovery import Source, take_inventory
from napari_jigsaw_mil.keywords import ExtractOptions
from napari_jigsaw_mil.labels.class_folders import recalled_folders
from napari_jigsaw_mil.labels.labelling import label_slides
from napari_jigsaw_mil.parallel.mapping import check_devices, each_slide
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.recipe import Recipe
from napari_jigsaw_mil.runs.idle_options import refuse_idle_tiling
from napari_jigsaw_mil.settings import Labelling, Runtime, Tiling
from napari_jigsaw_mil.verbs import check_names


def extract(
    inputs: files.StrPath | Iterable[files.StrPath],
    out: files.StrPath,
    *,
    progress: Progress | None = None,
    **options: Unpack[ExtractOptions],
) -> pd.DataFrame:
    """Write ``out/<slide_id>.h5`` for each slide. A stopped batch resumes where it was.

    Parameters
    ----------
    inputs
        Slides, images, or folders of them.
    out
        The folder to write to.
    progress
        Receives progress and notes, and can cancel.
    **options
        The options of ``jigsaw-mil extract``, such as ``encoder="swin-t"``.

    Returns
    -------
    pandas.DataFrame
        A row per slide: ``slide_id``, ``status``, ``n_tiles`` and ``note``.

    Examples
    --------
    >>> import napari_jigsaw_mil as jm
    >>> jm.extract("sample_data/new", "features")["status"].tolist()
    ['ok', 'ok']
    """
    check_names("extract", options)
    progress = progress or Progress()
    runtime = Runtime.pick(options)
    folder = Path(out).expanduser().absolute()
    files.check_writable(folder)
    inventory, labelling = take_inventory(inputs), Labelling.pick(options)
    slides = [source for source in inventory.sources if source.slide]
    if not slides:
        raise JigsawError("These inputs are feature files already. Give slides or images.")
    refuse_idle_tiling(options)
    check_devices(runtime, progress)
    paths = [folder / f"{source.slide_id}.h5" for source in slides]
    theirs = [p for s in inventory.sources if (p := s.features) and not read_attributes(p)]
    files.refuse_inputs(paths, [*theirs, runtime.weights])
    labelled = label_slides(slides, labelling)
    for note in [*inventory.notes(), *labelled.notes]:
        progress.note(note)
    one = partial(_extract_one, make_recipe(Tiling.pick(options), runtime), runtime, folder)
    outcomes = each_slide(one, labelled.sources, runtime, progress)
    rows = [(o.source.slide_id, o.status, *(o.result or (0, o.note))) for o in outcomes]
    _tidy_moved(folder, slides, paths, progress)
    return pd.DataFrame(rows, columns=["slide_id", "status", "n_tiles", "note"])


def _extract_one(
    recipe: Recipe, runtime: Runtime, folder: Path, source: Source, progress: Progress
) -> tuple[int, str]:
    path = folder / f"{source.slide_id}.h5"
    there = read_attributes(path)
    # The origin tells a rescanned slide, whose features are stale, from a namesake.
    origin = digest(source.path, recipe.chosen())
    may_replace = runtime.overwrite or there.get("origin") == origin
    try:
        with SlideTiler.of(source, runtime) as tiler:
            key = features_key(tiler, recipe)
            bag = _readable(path) if there.get("key") == key else None
            if path.exists() and not may_replace and there.get("key") != key:
                raise files.already_exists(path)
            notes = {"key": key, "origin": origin, "folders": _folders(source, path)}
            if bag is None or notes["folders"] != there.get("folders"):
                bag = bag or encode_slide(tiler, recipe, progress)
                write_features(path, bag, notes)
            return len(bag), " ".join(replace(bag.provenance, scale_note=tiler.scale_note).notes)
    except NoTissueError as error:
        if there and may_replace:
            path.unlink()
            raise NoTissueError(
                f"{error} Its earlier features, {path.name}, are removed."
            ) from None
        raise NoTissueError(f"{error} {_left_behind(path)}".strip()) from None
    except JigsawError as error:
        if isinstance(error, SetupError) or not (there and may_replace):
            raise
        raise JigsawError(f"{error} {_left_behind(path)}") from error


def _left_behind(path: Path) -> str:
    if not path.exists():
        return ""
    return f"{path.name} is from an earlier extraction: remove it if the slide has changed."


def _readable(path: Path) -> Bag | None:
    with suppress(JigsawError):
        return read_features(path)
    return None


def _folders(source: Source, path: Path) -> str:
    """Return where a slide lies now, as deep as before, even if a narrower input was given."""
    depth = max(len(source.folders), len(recalled_folders(path)))
    return "/".join(source.path.parent.parts[1:][-depth:] if depth else ())


def _tidy_moved(
    folder: Path, slides: Sequence[Source], paths: Sequence[Path], progress: Progress
) -> None:
    """Deal with the second copy that a slide leaves when moving or renaming changes its id."""
    others = sorted(set(folder.rglob("*.h5")) - set(paths))
    if not others:
        return
    current = {read_attributes(path).get("key"): s for s, path in zip(slides, paths, strict=True)}
    for path in others:
        key = read_attributes(path).get("key")
        if key is None or key not in current:
            continue
        slide, name = current[key], path.relative_to(folder).as_posix()
        if _was_left_by(slide, path, folder):
            path.unlink()
            progress.note(f"The features in {name} have moved to {slide.slide_id}.h5.")
        else:
            progress.note(
                f"{name} holds the same features as {slide.slide_id}.h5. Remove it if that slide "
                "was renamed."
            )


def _was_left_by(slide: Source, path: Path, folder: Path) -> bool:
    """Tell whether ``extract`` wrote a file for this slide, which now has another id."""
    recipe = read_features(path).provenance.recipe
    root = slide.path.parents[len(slide.folders)]
    earlier = root.joinpath(*recalled_folders(path), slide.path.name)
    if recipe is None or read_attributes(path)["origin"] != digest(earlier, recipe.chosen()):
        return False
    # A copy that the user has filed elsewhere is theirs.
    subfolders = path.relative_to(folder).parent.as_posix()
    is_where_written = subfolders == "." or earlier.parent.as_posix().endswith(f"/{subfolders}")
    is_named_so = path.stem in {slide.stem, slide.path.name}
    return is_where_written and is_named_so and (earlier == slide.path or not earlier.exists())
