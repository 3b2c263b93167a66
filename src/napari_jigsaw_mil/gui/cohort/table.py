"""The table of the Cohort dock: a sortable row per slide."""

from dataclasses import dataclass
from typing import Any

from qtpy.QtCore import Qt
from qtpy.QtWidgets import QAbstractItemView, QTableWidget, QTableWidgetItem

from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.gui.choices import ModelChoice
from napari_jigsaw_mil.gui.parts import tooltip
from napari_jigsaw_mil.gui.titles import with_titles
from napari_jigsaw_mil.pipeline.reviews import Judged, Reviews

_WIDTHS_PX = {"Slide": 84, "Predicted": 66, "Prob.": 44, "Label": 54, "Review": 60, "Note": 400}
_ENTRY = Qt.ItemDataRole.UserRole


@dataclass(frozen=True)
class Entry:
    """A row of the table: a slide, its row of the CSV, its model and that model's reviews."""

    source: Source
    row: dict[str, Any]
    model: ModelChoice
    reviews: Reviews

    @property
    def judged(self) -> Judged:
        return Judged.of(self.row)

    def review(self) -> str:
        """Return the verdict on this prediction, or a sign that selecting the row tells more."""
        try:
            verdicts = self.reviews.verdicts(self.source)
        except (JigsawError, OSError):
            return "(error)"
        own = verdicts.get(self.judged)
        return own.review if own and own.review else "(earlier)" if None in verdicts else ""


class CohortTable(QTableWidget):
    def __init__(self) -> None:
        super().__init__(0, len(_WIDTHS_PX))
        self._entries: list[Entry] = []
        self.setHorizontalHeaderLabels(list(_WIDTHS_PX))
        self.setToolTip(
            tooltip("Double-click a row to open the slide with its maps. Click a heading to sort.")
        )
        self.horizontalHeaderItem(2).setToolTip("The probability of the predicted class.")
        self.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        self.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        self.setWordWrap(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(22)
        for number, width in enumerate(_WIDTHS_PX.values()):
            self.setColumnWidth(number, width)

    def empty(self) -> None:
        self.setRowCount(0)
        self._entries = []
        self.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)

    def add(self, entries: list[Entry]) -> None:
        self.setSortingEnabled(False)  # Or rows would move while they are being filled.
        for entry in entries:
            self._add_row(entry.row, entry.review())
            self._entries.append(entry)
        self.setSortingEnabled(True)

    def entry(self, row: int) -> Entry:
        return self._entries[self.item(row, 0).data(_ENTRY)]

    def entries(self) -> list[Entry]:
        """Return all rows, in the order on show."""
        return [self.entry(row) for row in range(self.rowCount())]

    def cell(self, row: int, heading: str) -> QTableWidgetItem:
        return self.item(row, list(_WIDTHS_PX).index(heading))

    def selected(self) -> Entry | None:
        return self.entry(self.currentRow()) if self.selectedItems() else None

    def mark_selected(self) -> None:
        if entry := self.selected():
            self.cell(self.currentRow(), "Review").setText(entry.review())

    def _add_row(self, data: dict[str, Any], review: str) -> None:
        self.insertRow(row := self.rowCount())
        name, note = data["slide_id"], with_titles(data.get("note", ""))
        answer = data.get("prediction", data.get("status"))
        cells = (name, answer, data.get(f"prob_{answer}"), data.get("label"), review, note)
        for column, value in enumerate(cells):
            item = QTableWidgetItem()
            shown = float(f"{value:.3g}") if isinstance(value, float) else value
            item.setData(Qt.ItemDataRole.DisplayRole, shown)
            item.setData(_ENTRY, len(self._entries))
            item.setToolTip(tooltip(f"{name}. {note or 'Double-click to open.'}"))
            self.setItem(row, column, item)
