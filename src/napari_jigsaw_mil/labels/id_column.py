"""Work out which column of a table names the slides, or ask."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from napari_jigsaw_mil.errors import AmbiguousError, JigsawError
from napari_jigsaw_mil.labels.matching import (
    Match,
    check_namesakes,
    match_names,
    match_patients,
)
from napari_jigsaw_mil.labels.slide_index import SlideIndex
from napari_jigsaw_mil.tables.headers import (
    CASE_HEADER,
    COUNTER_HEADER,
    COVARIATE_HEADER,
    LABEL_HEADER,
    MPP_HEADER,
    PLAIN_SLIDE_HEADER,
    SLIDE_HEADER,
)
from napari_jigsaw_mil.tables.table import Table, header_key
from napari_jigsaw_mil.wording import listing

# What is known of the slides' patients: by the `header_key` of a column, each slide's value.
KnownPatients = Mapping[str, Mapping[int, str]]


@dataclass(frozen=True)
class IdSearch:
    """The search for a table's id column.

    Attributes
    ----------
    of_patients
        The columns that hold patients or cases.
    other_uses
        Columns that the user has given another meaning.
    """

    table: Table
    index: SlideIndex
    known: KnownPatients
    of_patients: Collection[str] = ()
    other_uses: Collection[str] = ()

    def match(self, id_column: str | None) -> Match:
        """Match by the user's column, or by the best one where no other tells another story."""
        names = [self.table.column(id_column, "id_column")] if id_column else self._candidates()
        matches = [match for name in names for match in self._readings(name) if match.rows]
        if not any(self._is_slide_column(m) for m in matches):
            for name in self.table.named_like(SLIDE_HEADER) if not id_column else names:
                self.table.check_ids(name, self.index.knows)
        if not matches:
            raise self._no_match(names)
        by_name = [m for m in matches if self._is_slide_column(m) and not m.by_patient]
        eligible = [m for m in matches if not (by_name and m.by_patient)]
        best = max(eligible, key=self._merit)
        if rivals := [m for m in matches if m is not best and self._is_rival(m, best)]:
            raise self._ask([best, *rivals])
        self.table.check_ids(best.id_column, self.index.knows)
        if not (best.by_patient and self.known):
            check_namesakes(best, self.index)
        return best

    def _candidates(self) -> list[str]:
        values = (LABEL_HEADER, COVARIATE_HEADER, MPP_HEADER)
        taken = set(self.other_uses).union(*map(self.table.named_like, values))
        ids = {*self.of_patients, *self.table.named_like(SLIDE_HEADER)}
        return [name for name in self.table.columns if name in ids or name not in taken]

    def _readings(self, name: str) -> Iterator[Match]:
        """Yield the ways in which a column can be matched to the slides."""
        table, index, is_patient = self.table, self.index, name in self.of_patients
        by_name = match_names(table, name, index)
        could_be_patients = not self.of_patients and header_key(name) in {"id", "name"}
        if by_name.rows and self._is_slide_column(by_name) and not could_be_patients:
            yield by_name
            return
        by_patient = self._through_patients(name)
        if is_patient and not by_patient:
            by_prefix = match_patients(table, name, index, {}, by_prefix=True)
            yield max(by_prefix, by_name, key=lambda match: len(match.rows))
            return
        yield from by_patient if is_patient else [by_name, *by_patient]

    def _through_patients(self, name: str) -> list[Match]:
        """Match to the other table's column of the same name, else the same kind, else any."""
        key, is_case = header_key(name), bool(CASE_HEADER.fullmatch(header_key(name)))
        matches = {
            other: match_patients(
                self.table, name, self.index, patients, by_prefix=name in self.of_patients
            )
            for other, patients in self.known.items()
        }
        likeness = {
            other: (other == key, bool(other), bool(CASE_HEADER.fullmatch(other)) == is_case)
            for other, match in matches.items()
            if match.rows
        }
        return [matches[other] for other in likeness if likeness[other] == max(likeness.values())]

    def _is_slide_column(self, match: Match) -> bool:
        is_named = SLIDE_HEADER.fullmatch(header_key(match.id_column))
        return bool(is_named) and match.id_column not in self.of_patients

    def _is_named(self, match: Match) -> bool:
        return match.id_column in self.of_patients or self._is_slide_column(match)

    def _is_plainly_named(self, match: Match) -> bool:
        key = header_key(match.id_column)
        if key.endswith(("no", "nr", "#")) and _counts_rows(match.ids) and not match.by_patient:
            return False  # "Slide no." often heads a row counter.
        return bool(PLAIN_SLIDE_HEADER.fullmatch(key)) or match.id_column in self.of_patients

    def _merit(self, match: Match) -> tuple[bool, int, bool, bool, str]:
        """Rank matches. The column's name comes last, so that their order never decides."""
        is_slide = self._is_slide_column(match)
        return (
            self._is_named(match),
            len(match.rows),
            is_slide,
            not match.by_patient,
            match.id_column,
        )

    def _is_rival(self, other: Match, best: Match) -> bool:
        """Tell whether another column could as well name the slides, and gives them other rows."""
        if not _disagree(other, best):
            return False
        covers_many = 2 * len(other.rows) >= len(best.rows)
        if not self._is_plainly_named(best) or 2 * len(best.rows) < len(other.rows):
            return covers_many or self._is_named(other) or _is_distinct(other.ids)
        if other.id_column in self.of_patients and self._is_slide_column(best):
            # Numbered patients are bound to share numbers with numbered slides.
            return other.by_patient and bool(self.known) and _counts_rows(best.ids)
        if self._is_named(other):
            return covers_many or _is_distinct(other.ids)
        if is_row_counter(self.table, other.id_column):
            return False
        return _is_distinct(other.ids) and (covers_many or _counts_rows(best.ids))

    def _ask(self, matches: list[Match]) -> JigsawError:
        names = [name for name in self.table.columns if any(m.id_column == name for m in matches)]
        if len(names) == 1:
            return JigsawError(
                f"In {self.table.name}, {names[0]} fits the slides in two ways. If it holds "
                "slides, rename it slide. If it holds patients, give it the name of their column "
                "in the slide table."
            )
        return AmbiguousError(
            f"In {self.table.name}, {' and '.join(names)} could each name the slides, and they "
            "disagree. Choose with --id-column, or delete the other column.",
            "id_column",
            names,
        )

    def _no_match(self, names: list[str]) -> JigsawError:
        for name in names:
            self.table.check_ids(name)
            if not all(map(str.isascii, self.index.stems)):
                self.table.check_legible(self.table.columns[name])
            if elsewhere := match_names(self.table, name, self.index).elsewhere:
                number, row = next(iter(elsewhere.items()))
                source = self.index.sources[number]
                return JigsawError(
                    f"No row of {self.table.name} names one of the slides: it has "
                    f"{self.table.columns[name][row]}, but {source.path.name} lies in "
                    f"{'/'.join(source.folders) or source.path.parent.name}. If they are the same "
                    "slides, take the folders out of the table."
                )
        examples = listing([source.slide_id for source in self.index.sources], 3)
        return JigsawError(
            f"No row of {self.table.name} names one of the slides ({examples}). Check the names, "
            "or give --id-column, --slide-table or --patient-pattern."
        )


def is_row_counter(table: Table, name: str) -> bool:
    """Tell whether a column numbers the rows, and has no name that says more."""
    return bool(COUNTER_HEADER.fullmatch(header_key(name))) and _counts_rows(table.columns[name])


def _counts_rows(cells: list[str]) -> bool:
    """Tell whether cells count from 0 or 1. The rows may have been sorted since."""
    values = set(cells) - {""}
    counts = any(values == {str(first + n) for n in range(len(values))} for first in (0, 1))
    return counts and _is_distinct(cells)


def _is_distinct(cells: list[str]) -> bool:
    """Tell whether a column's values are as varied as names are. A few rows may come twice."""
    values = [cell for cell in cells if cell]
    return len(set(values)) >= 0.9 * len(values)


def _disagree(one: Match, other: Match) -> bool:
    """Tell whether two matches give a slide different rows, or a row different slides."""
    return any(
        not set(first[key]) & set(second[key])
        for first, second in ((one.rows, other.rows), (one.slides, other.slides))
        for key in first.keys() & second.keys()
    )
