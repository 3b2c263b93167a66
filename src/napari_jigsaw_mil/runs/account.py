"""The account of a cohort's files: for each, whether it is used and as what, or why not."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from napari_jigsaw_mil.export.redaction import is_distinctive
from napari_jigsaw_mil.inputs.discovery import Inventory, Source
from napari_jigsaw_mil.options import flag
from napari_jigsaw_mil.settings import Labelling

Row = dict[str, Any]

COLUMNS = (
    *("file", "used", "slide_id", "label", "label_from"),
    *("patient_id", "patient_from", "reason", "path", "patient_ids"),
)


def account_for(
    inventory: Inventory,
    sources: Sequence[Source],
    labelling: Labelling,
    left_out: Mapping[str, str],
) -> list[Row]:
    """Return a row per file, in the order of their paths. ``left_out`` gives reasons by slide."""
    rows = [row for source in sources for row in _slide_rows(source, inventory, left_out)]
    tables = {
        getattr(labelling, name): f"It is the table of {flag(name)}."
        for name in ("labels", "slide_table", "points")
    }
    rows += [
        {"path": path, "used": path in tables, "reason": tables.get(path, reason)}
        for path, reason in inventory.passed_over.items()
    ]
    roots = set(inventory.roots)
    return [
        dict.fromkeys(COLUMNS)
        | row
        | {"file": _within(row["path"], roots), "path": str(row["path"])}
        for row in sorted(rows, key=lambda row: row["path"])
    ]


def patient_ids(source: Source) -> list[str]:
    """Return a slide's patient, then the other ids that could name that patient anywhere."""
    values = (link.partition(":")[2] for link in source.links)
    others = [value for value in values if is_distinctive(value)]
    return list(dict.fromkeys([*filter(None, [source.patient]), *others]))


def why_unlabelled(source: Source) -> str:
    """Return a sentence that says why a slide has no label."""
    return f"It has no label: {source.label_from or 'it lies in no class folder'}."


def _slide_rows(source: Source, inventory: Inventory, left_out: Mapping[str, str]) -> Iterator[Row]:
    has_label = source.label is not None
    reason = left_out.get(source.slide_id, "") if has_label else why_unlabelled(source)
    row = {
        "path": source.path,
        "used": not reason,
        "slide_id": source.slide_id,
        "label": source.label,
        "label_from": source.label_from if has_label else None,
        "patient_id": source.patient,
        "patient_from": source.patient_from or None,
        "reason": reason,
        "patient_ids": patient_ids(source),
    }
    yield row
    for part in inventory.parts.get(source.path, ()):
        yield row | {"path": part, "reason": reason or f"It is part of {source.path.name}."}
    if source.slide and source.features:
        instead = f"The slide {source.slide.name} is encoded instead."
        yield row | {"path": source.features, "used": False, "reason": reason or instead}


def _within(path: Path, roots: set[Path]) -> str:
    """Return a path from its input folder's name on."""
    root = next((folder for folder in path.parents if folder in roots), path)
    return path.relative_to(root.parent).as_posix()


def describe_use(row: Mapping[str, Any]) -> str:
    """Return a row in words."""
    if not row["used"]:
        return f"Not used. {row['reason']}"
    if row["reason"]:
        return f"Used. {row['reason']}"
    patient = "no known patient"
    if row["patient_id"] is not None:
        patient = f"patient {row['patient_id']} ({row['patient_from']})"
    return f"Used, with label {row['label']} ({row['label_from']}) and {patient}."
