"""Join slides into patients, by every identifier that the tables and the names give."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain, combinations, pairwise
from typing import Any

from napari_jigsaw_mil.errors import AmbiguousError
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.labels.matching import Match, patient_in_name
from napari_jigsaw_mil.tables.headers import PATIENT_HEADER, PERSON_HEADER
from napari_jigsaw_mil.tables.table import Table, header_key, is_unknown, normalise_text

_FLAGS = {"yes", "no", "true", "false", "case", "control", "patient", "healthy", "y", "n"}
_NOBODY = re.compile(r"[-–—]|none|anon(ymous)?")


@dataclass(frozen=True, eq=False)
class Identifier:
    """One source of patients or cases: a column, the user's pattern, or barcodes.

    Attributes
    ----------
    origin
        The source in words.
    values
        For each slide's number, its value as written.
    is_chosen
        The user named this source.
    cells
        A column's values, row by row, with an empty one for none.
    """

    header: str
    origin: str
    values: Mapping[int, str]
    is_chosen: bool = False
    match: Match | None = None
    cells: Sequence[str] = ()

    @property
    def is_of_people(self) -> bool:
        """Whether the values stand for people, and not for their cases."""
        return not self.match or bool(PERSON_HEADER.fullmatch(header_key(self.header)))

    @cached_property
    def keys(self) -> dict[int, str]:
        """The values as they are compared."""
        return {number: normalise_text(value) for number, value in self.values.items()}


@dataclass(frozen=True)
class Patient:
    """What a slide's identifiers come to. ``name`` is the same for all slides that they link."""

    name: str | None = None
    links: tuple[str, ...] = ()
    origin: str = ""


def patient_columns(table: Table, chosen: str | None) -> list[str]:
    """Return the columns of patients and cases. One that tells cases from controls is none."""
    names = [name for name in table.named_like(PATIENT_HEADER) if not _is_flag(table, name)]
    return list(dict.fromkeys([*(table.named(chosen) if chosen else []), *names]))


def in_names(sources: Sequence[Source], pattern: str | None) -> list[Identifier]:
    """Return the identifiers that the slides' names hold."""
    kinds = [("pattern", "--patient-pattern", pattern)] if pattern else []
    found = []
    for header, origin, given in [*kinds, ("barcode", "TCGA barcode", None)]:
        names = (patient_in_name(source, given) for source in sources)
        if values := {number: name for number, name in enumerate(names) if name}:
            found.append(Identifier(header, origin, values, is_chosen=bool(given)))
    return found


def identifier_in_column(
    match: Match, column: str, sources: Sequence[Source], *, is_chosen: bool
) -> Identifier:
    """Return a column as an identifier."""
    table, is_id = match.table, column == match.id_column
    table.check_ids(column)
    nobody = {cell for cell in set(table.columns[column]) if not is_id and _is_nobody(cell)}
    cells = ["" if cell in nobody else cell for cell in table.columns[column]]
    values = {}
    for number, rows in match.rows.items():
        if len(rows) > 1 and not match.by_patient:  # A patient has many cases, but a slide has one.
            match.row_of(sources[number], number, column, normalise_text, _is_nobody)
        if own := [cells[row] for row in rows if cells[row]]:
            values[number] = min(own)
    return Identifier(column, f"column {column!r} of {table.name}", values, is_chosen, match, cells)


def without_catch_alls(identifiers: Sequence[Identifier]) -> list[Identifier]:
    """Leave out a column such as "case 1 or 2 of this patient", which would link everyone."""
    columns = [identifier for identifier in identifiers if identifier.match]
    clashes = [(a, b) for a in columns for b in identifiers if a is not b and _is_catch_all(a, b)]
    if any(identifier.is_chosen for identifier in identifiers):
        dropped = [a for a, b in clashes if b.is_chosen and not a.is_chosen]
        return [one for one in identifiers if one not in dropped]
    for coarse, fine in clashes:
        if fine.match and not coarse.is_of_people:
            names = list(dict.fromkeys(column.header for column in columns))
            raise AmbiguousError(
                f"One value of the {coarse.origin} covers many of the {fine.origin}. Which holds "
                f"the patients? Give --patient-column, one of: {', '.join(names)}.",
                "patient_column",
                names,
            )
    return list(identifiers)


def link_patients(identifiers: Sequence[Identifier], count: int) -> list[Patient]:
    """Return each of ``count`` slides' patient. Rows without a slide link too."""
    from scipy.cluster.hierarchy import DisjointSet

    if not identifiers:
        return [Patient()] * count
    spaces = _name_spaces(identifiers)
    links: list[dict[str, None]] = [{} for _ in range(count)]
    for identifier, space in zip(identifiers, spaces, strict=True):
        for number, key in identifier.keys.items():
            links[number][f"{space}:{key}"] = None
    sets = DisjointSet()
    for first, *others in [*filter(None, links), *_row_links(identifiers, spaces)]:
        sets.add(first)
        for other in others:
            sets.add(other)
            sets.merge(first, other)
    owners = [sets[next(iter(own))] if own else None for own in links]
    names = _names(identifiers, owners)
    return [
        Patient(
            name=names.get(owner),
            # The last stands for whatever rows without a slide have linked.
            links=(*own, f"linked:{normalise_text(names[owner])}") if own else (),
            origin="; ".join(one.origin for one in identifiers if number in one.values),
        )
        for number, (own, owner) in enumerate(zip(links, owners, strict=True))
    ]


def rows_under(identifier: Identifier) -> dict[int, int]:
    """Map each row with an empty cell to the filled one above, if the cells look once merged.

    Saved as CSV, a merged cell leaves its value in its first row alone.
    """
    cells = identifier.match.table.columns[identifier.header] if identifier.match else []
    values = [cell for cell in identifier.cells if cell]
    is_repeated = any(one == other for one, other in pairwise(values))
    if not (cells and cells[0]) or is_repeated or len(set(values)) < 0.75 * len(values):
        return {}
    under, top = {}, 0
    for row, cell in enumerate(cells):
        if cell:
            top = row
        else:
            under[row] = top
    return {} if _is_too_many(Counter(under.values()), len(cells)) else under


def _is_flag(table: Table, name: str) -> bool:
    words = {"0", "1"} if header_key(name) == "case" else set()
    known = (normalise_text(cell) for cell in table.columns[name] if not is_unknown(cell))
    first = next(known, "")
    return all(value in _FLAGS or value in words for value in chain([first], known))


def _is_nobody(cell: str) -> bool:
    return is_unknown(cell) or bool(_NOBODY.fullmatch(normalise_text(cell)))


def _is_catch_all(coarse: Identifier, fine: Identifier) -> bool:
    """Tell whether one value covers more of another identifier's than a patient could have."""
    pairs = {(key, fine.keys[number]) for number, key in coarse.keys.items() if number in fine.keys}
    return _is_too_many(Counter(key for key, _ in pairs), len({key for _, key in pairs}))


def _is_too_many(shares: Counter[Any], total: int) -> bool:
    """Tell whether the largest share is more than one patient would have."""
    return max(shares.values(), default=0) > max(5, total / 4)


def _name_spaces(identifiers: Sequence[Identifier]) -> list[str]:
    """Name each identifier's set of values, so that patient 7 is not case 7."""
    spaces = [header_key(identifier.header) for identifier in identifiers]
    for first, second in combinations(range(len(identifiers)), 2):
        if _same_ids(identifiers[first], identifiers[second]):
            kept, replaced = sorted((spaces[first], spaces[second]))
            spaces = [kept if space == replaced else space for space in spaces]
    return spaces


def _same_ids(one: Identifier, other: Identifier) -> bool:
    if shared := one.keys.keys() & other.keys.keys():
        return all(one.keys[number] == other.keys[number] for number in shared)
    return one.match is not other.match and one.is_of_people == other.is_of_people


def _row_links(identifiers: Sequence[Identifier], spaces: Sequence[str]) -> Iterator[list[str]]:
    """Yield the identifiers that stand together in a row."""
    tables = defaultdict(list)
    for identifier, space in zip(identifiers, spaces, strict=True):
        if identifier.match:
            tables[id(identifier.match)].append((space, identifier.cells))
    for columns in (columns for columns in tables.values() if len(columns) > 1):
        for cells in zip(*(cells for _, cells in columns), strict=True):
            pairs = zip(columns, cells, strict=True)
            if links := [f"{space}:{normalise_text(cell)}" for (space, _), cell in pairs if cell]:
                yield links


def _names(identifiers: Sequence[Identifier], owners: Sequence[Hashable]) -> dict[Hashable, str]:
    """Name each linked set by the user's identifier, or else by the coarsest that it has."""

    def precedence(one: Identifier) -> tuple[bool, bool, int, bool, str]:
        extra = len(set(one.keys.values())) - len({owners[number] for number in one.keys})
        return not one.is_chosen, not one.match, extra, not one.is_of_people, one.header

    names: dict[Hashable, str] = {}
    taken: set[str] = set()
    for identifier in sorted(identifiers, key=precedence):
        for number, key in sorted(identifier.keys.items(), key=lambda item: item[::-1]):
            if owners[number] not in names:
                suffix = f" ({identifier.header})" if key in taken else ""
                names[owners[number]] = name = identifier.values[number] + suffix
                taken.add(normalise_text(name))
    return names
