"""From a user's folder and table to a cohort, and from that to its features."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from napari_jigsaw_mil.cohort.classes import name_classes
from napari_jigsaw_mil.cohort.compatibility import misfit
from napari_jigsaw_mil.cohort.discovery import Source, discover
from napari_jigsaw_mil.cohort.feature_file import read_features
from napari_jigsaw_mil.cohort.labels import Member, label_slides
from napari_jigsaw_mil.cohort.matching import listing
from napari_jigsaw_mil.encoders.weights import make_recipe
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.pipeline.dataset import Cohort, Stored, commonest
from napari_jigsaw_mil.pipeline.encoding import encode_slide, features_key
from napari_jigsaw_mil.pipeline.scans import Scan
from napari_jigsaw_mil.pipeline.spreading import each_slide
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.recipe import Recipe
from napari_jigsaw_mil.settings import Evaluation, Labelling, Runtime, Tiling
from napari_jigsaw_mil.training.store import Summary


def read_cohort(inputs: StrPath | Iterable[StrPath], options: Mapping[str, Any]) -> Cohort:
    """Find and label the slides, and check that they can be cross-validated. Opens no slide."""
    labelling, evaluation = Labelling.pick(options), Evaluation.pick(options)
    labelled = label_slides(discover(inputs), labelling, evaluation)
    members = [member for member in labelled.members if member.label is not None]
    members.sort(key=lambda member: member.source.slide_id)  # Folds must not follow the layout.
    left_out = {m.source.slide_id: "no label" for m in labelled.members if m.label is None}
    if not members:
        raise JigsawError(
            "No slide has a label. Put the slides in one sub-folder per class, or give a table "
            "with --labels and --target."
        )
    notes = list(labelled.notes)
    if left_out:
        notes.append(
            f"{len(left_out)} slides have no label and are left out: {listing(list(left_out))}."
        )
    classes = _classes(members, evaluation)
    if len(classes) == 2:
        notes.append(f"The positive class is {classes[1]!r}.")
    ungrouped = [member.source.slide_id for member in members if member.group is None]
    if evaluation.group_column and ungrouped:
        raise JigsawError(
            f"{listing(ungrouped)}: no value in the column {evaluation.group_column!r}. Fill it in."
        )
    cohort = Cohort(members, classes, labelled.target, labelling, evaluation, notes, left_out)
    cohort.folds  # noqa: B018  Raises now what would otherwise come after hours of encoding.
    return cohort


def _classes(members: Sequence[Member], evaluation: Evaluation) -> tuple[str, ...]:
    classes: tuple[str, ...] = ()
    if evaluation.task == "classification":
        classes = name_classes((str(member.label) for member in members), evaluation.positive)
    if len(classes or {member.label for member in members}) < 2:
        raise JigsawError(
            f"Every slide has the label {members[0].label!r}. Training needs at least two."
        )
    if len(classes) != 2 and (evaluation.sensitivity or evaluation.positive):
        raise JigsawError("--sensitivity and --positive need exactly two classes.")
    return classes


def with_features(cohort: Cohort, tiling: Tiling, runtime: Runtime, progress: Progress) -> Cohort:
    """Encode or read every slide's features, and leave out the slides that give none."""
    sources = [member.source for member in cohort.members]
    recipe = make_recipe(tiling, runtime) if any(source.slide for source in sources) else None
    outcomes = list(each_slide(partial(_store, recipe, runtime), sources, runtime, progress))
    stored = {o.source.slide_id: o.result for o in outcomes if o.result}
    left_out = {o.source.slide_id: o.note for o in outcomes if not o.result}
    if not stored:
        raise JigsawError(f"No slide gave features. {outcomes[0].note}")
    _check_alike(stored)
    for name, note in left_out.items():
        progress.note(f"{name} is left out. {note}")
    damage = {name: features.provenance.damage_note for name, features in stored.items()}
    ready = replace(
        cohort,
        members=[member for member in cohort.members if member.source.slide_id in stored],
        stored=list(stored.values()),
        notes=cohort.notes + [f"{name}: {note}" for name, note in damage.items() if note],
        left_out=cohort.left_out | left_out,
        failed=sum(outcome.status == "failed" for outcome in outcomes),
    )
    try:
        ready.folds  # noqa: B018
    except JigsawError as error:
        reason = next(iter(left_out.values()), "")
        raise JigsawError(f"{error} {len(left_out)} slides gave no features. {reason}") from error
    return ready


def _check_alike(stored: Mapping[str, Stored]) -> None:
    usual = commonest(list(stored.values()))
    for name, features in stored.items():
        if difference := misfit(features.width, features.provenance, usual.width, usual.provenance):
            raise JigsawError(
                f"The features of {name} do not fit the others: they have {difference}. "
                "Train on one kind."
            )


def _store(recipe: Recipe | None, runtime: Runtime, source: Source, progress: Progress) -> Stored:
    if recipe and source.slide:
        with Scan.of(source, runtime) as scan:
            bag = encode_slide(scan, recipe, progress)
            path = scan.cache.path(features_key(scan, recipe))
    else:
        bag, path = read_features(source.path), source.path
    content = hashlib.sha256(bag.features.data).hexdigest()
    return Stored(path, bag.features.shape[1], Summary.of(bag), bag.provenance, content)
