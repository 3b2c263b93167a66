"""From a user's folder and table to the bags, targets and folds of an experiment."""

import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from napari_jigsaw_mil.cohort.bag import Bag, Provenance, join_bags
from napari_jigsaw_mil.cohort.classes import class_numbers, name_classes
from napari_jigsaw_mil.cohort.compatibility import misfit
from napari_jigsaw_mil.cohort.discovery import Source, discover
from napari_jigsaw_mil.cohort.feature_file import read_features
from napari_jigsaw_mil.cohort.folds import Folds, linked_groups, make_folds
from napari_jigsaw_mil.cohort.labels import Member, label_slides
from napari_jigsaw_mil.cohort.matching import listing, patient_in_name
from napari_jigsaw_mil.encoders.weights import make_recipe
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.files import StrPath
from napari_jigsaw_mil.pipeline.encoding import encode_slide, features_key
from napari_jigsaw_mil.pipeline.scans import Scan
from napari_jigsaw_mil.pipeline.spreading import each_slide
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Evaluation, Labelling, Recipe, Runtime, Tiling
from napari_jigsaw_mil.training.store import BagStore, Summary

OWN_PATIENT = (
    "No patients are known, so each slide counted as its own patient. If some slides share a "
    "patient, the figures are too good: give --patient-column or --patient-pattern."
)


@dataclass(frozen=True)
class Stored:
    """A slide's features on disk, and what is needed of them before training."""

    path: Path
    width: int
    summary: Summary
    provenance: Provenance
    content: str


@dataclass(frozen=True)
class Cohort:
    """The labelled slides. ``stored`` is filled in by `with_features`."""

    members: list[Member]
    classes: tuple[str, ...]
    target: str | None
    labelling: Labelling
    evaluation: Evaluation
    notes: list[str]
    left_out: dict[str, str]
    failed: int = 0
    stored: list[Stored] = field(default_factory=list)

    @cached_property
    def patients(self) -> np.ndarray:
        """Each slide's patient as a number. A shared barcode or content makes one patient too."""
        copies = [stored.content for stored in self.stored] or range(len(self.members))
        named = [m.patient_id.casefold() for m in self.members]
        barcodes = [patient_in_name(m.source, None) for m in self.members]
        return linked_groups(named, barcodes, copies)

    @cached_property
    def bags(self) -> list[list[int]]:
        """The slides of each bag."""
        bags: dict[object, list[int]] = {}
        for number, member in enumerate(self.members):
            bags.setdefault(
                member.patient_id if self.labelling.patient_bags else number, []
            ).append(number)
        return list(bags.values())

    @cached_property
    def slide_targets(self) -> np.ndarray:
        labels = [member.label for member in self.members]
        return np.array(class_numbers(map(str, labels), self.classes) if self.classes else labels)

    @cached_property
    def firsts(self) -> list[int]:
        """Each bag's first slide, which stands for it."""
        for bag in self.bags:
            if (
                len(set(self.slide_targets[bag])) > 1
                or len({self.members[n].split for n in bag}) > 1
            ):
                raise JigsawError(
                    f"The slides of {self.members[bag[0]].patient_id} differ in label or split, "
                    "so they cannot form one bag. Leave out --patient-bags."
                )
        return [bag[0] for bag in self.bags]

    @cached_property
    def groups(self) -> np.ndarray:
        """For each bag, a number that it shares with all the bags that must stay in its fold."""
        return linked_groups(list(self.patients), [m.group for m in self.members])[self.firsts]

    @cached_property
    def folds(self) -> Folds:
        members = [self.members[number] for number in self.firsts]
        splits, names = [m.split for m in members], [m.source.slide_id for m in members]
        return make_folds(
            self.slide_targets[self.firsts],
            self.classes,
            self.groups,
            splits,
            names,
            self.evaluation,
        )

    def counts(self) -> dict[str, dict[str, int]]:
        """Return the slides and patients of each class."""
        masks = {name: self.slide_targets == n for n, name in enumerate(self.classes)} or {
            "all": np.ones(len(self.members), bool)
        }
        return {
            name: {"slides": int(mask.sum()), "patients": len(set(self.patients[mask]))}
            for name, mask in masks.items()
        }

    def count_lines(self) -> list[str]:
        """Return `counts` in words."""
        return [
            f"{name}: {n['slides']} slides of {n['patients']} patients"
            for name, n in self.counts().items()
        ]

    def cautions(self) -> list[str]:
        """Return what limits the worth of the figures."""
        cautions = list(self.folds.notes)
        if unknown := sum(member.patient is None for member in self.members):
            cautions.append(
                OWN_PATIENT
                if unknown == len(self.members)
                else f"{unknown} slides have no known patient, and each counted as its own patient."
            )
        if (fewest := min(count["patients"] for count in self.counts().values())) < 20:
            cautions.append(
                f"With only {fewest} patients{' in the smallest class' if self.classes else ''}, "
                "the estimate is worth little: other patients could give very different figures, "
                "even outside the intervals."
            )
        if copies := len(self.stored) - len({stored.content for stored in self.stored}):
            cautions.append(
                f"{copies} slides are copies of others, and were kept in the same folds."
            )
        return cautions

    def store(self, device: str) -> BagStore:
        """Return the bags, to be loaded when needed."""
        parts = [[self.stored[number] for number in bag] for bag in self.bags]
        loaders = [partial(_load, [stored.path for stored in part]) for part in parts]
        return BagStore(
            loaders, [Summary.joined([s.summary for s in part]) for part in parts], device
        )

    def provenance(self) -> Provenance:
        """Return what a model should remember of its features: nothing about any one slide."""
        first = _commonest(self.stored).provenance
        scales = np.array([stored.provenance.slide_mpp or np.nan for stored in self.stored])
        native = first.recipe is not None and first.recipe.tiling.native
        mpp = float(np.median(scales)) if native and scales.max() / scales.min() < 1.05 else None
        return Provenance(first.recipe, first.encoder, None if native else first.tile_um, mpp)


def _load(paths: Sequence[Path]) -> Bag:
    return join_bags([read_features(path) for path in paths])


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
    classes: tuple[str, ...] = ()
    if evaluation.task == "classification":
        classes = name_classes((str(member.label) for member in members), evaluation.positive)
    if len(classes or {member.label for member in members}) < 2:
        raise JigsawError(
            f"Every slide has the label {members[0].label!r}. Training needs at least two."
        )
    if len(classes) == 2:
        notes.append(f"The positive class is {classes[1]!r}.")
    elif evaluation.sensitivity or evaluation.positive:
        raise JigsawError("--sensitivity and --positive need exactly two classes.")
    if evaluation.group_column and (
        lacking := [m.source.slide_id for m in members if m.group is None]
    ):
        raise JigsawError(
            f"{listing(lacking)}: no value in the column {evaluation.group_column!r}. Fill it in."
        )
    cohort = Cohort(members, classes, labelled.target, labelling, evaluation, notes, left_out)
    cohort.folds  # noqa: B018  Raises now what would otherwise come after hours of encoding.
    return cohort


def with_features(cohort: Cohort, tiling: Tiling, runtime: Runtime, progress: Progress) -> Cohort:
    """Encode or read every slide's features, and leave out the slides that give none."""
    sources = [member.source for member in cohort.members]
    recipe = make_recipe(tiling, runtime) if any(source.slide for source in sources) else None
    outcomes = list(each_slide(partial(_store, recipe, runtime), sources, runtime, progress))
    results = [outcome.result for outcome in outcomes if outcome.result]
    if not results:
        raise JigsawError(f"No slide gave features. {outcomes[0].note}")
    reference = _commonest(results)
    members, stored, left_out, failed = [], [], {}, 0
    for member, outcome in zip(cohort.members, outcomes, strict=True):
        result, note = outcome.result, outcome.note
        if result and (
            difference := misfit(
                result.width, result.provenance, reference.width, reference.provenance
            )
        ):
            raise JigsawError(
                f"The features of {member.source.slide_id} do not fit the others: they have "
                f"{difference}. Train on one kind."
            )
        if result:
            members.append(member)
            stored.append(result)
        else:
            left_out[member.source.slide_id] = note
            failed += outcome.status == "failed"
            progress.note(f"{member.source.slide_id} is left out. {note}")
    notes = [
        *cohort.notes,
        *(
            f"{m.source.slide_id}: {s.provenance.damage_note}"
            for m, s in zip(members, stored, strict=True)
            if s.provenance.damaged_tiles
        ),
    ]
    ready = replace(
        cohort,
        members=members,
        stored=stored,
        notes=notes,
        left_out=cohort.left_out | left_out,
        failed=failed,
    )
    try:
        ready.folds  # noqa: B018
    except JigsawError as error:
        raise JigsawError(
            f"{error} {len(left_out)} slides gave no features. {next(iter(left_out.values()), '')}"
        ) from error
    return ready


def _commonest(results: Sequence[Stored]) -> Stored:
    """Return a slide of the commonest kind, preferring those that record how they were made."""
    kinds = [(r.width, r.provenance.encoder, r.provenance.recipe) for r in results]
    counts = Counter(kinds)
    return results[
        kinds.index(
            max(counts, key=lambda kind: (kind[2] is not None, kind[1] is not None, counts[kind]))
        )
    ]


def _store(recipe: Recipe | None, runtime: Runtime, source: Source, progress: Progress) -> Stored:
    if recipe and source.slide:
        with Scan.of(source, runtime) as scan:
            bag = encode_slide(scan, recipe, progress)
            path = scan.cache.path(features_key(scan, recipe))
    else:
        bag, path = read_features(source.path), source.path
    content = hashlib.sha256(bag.features.data).hexdigest()
    return Stored(path, bag.features.shape[1], Summary.of(bag), bag.provenance, content)
