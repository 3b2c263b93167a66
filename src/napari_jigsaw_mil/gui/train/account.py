"""The account of a cohort's files: a line in the dock, and a table that opens from it."""

from typing import Any

from qtpy.QtCore import QAbstractTableModel, QModelIndex, Qt
from qtpy.QtWidgets import QAbstractItemView, QDialog, QLineEdit, QTableView, QWidget

from napari_jigsaw_mil.gui import parts
from napari_jigsaw_mil.gui.titles import with_titles

Row = dict[str, Any]

_HEADINGS = ("File", "Used", "Label", "Patient", "Where these come from, or why not")
_WIDEST_PX = 300


class FileTable(QAbstractTableModel):
    """The rows as text. Qt asks only for the cells in view, so any number of files is quick."""

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.shown: list[list[str]] = []
        self._cells: list[list[str]] = []
        self._wanted = ""

    def fill(self, rows: list[Row]) -> None:
        """List the files, those that are not used first."""
        ordered = sorted(rows, key=lambda row: row["used"])
        self._cells = [_cells(row) for row in ordered]
        self.search(self._wanted)

    def search(self, wanted: str) -> None:
        self.beginResetModel()
        self._wanted = wanted.casefold()
        self.shown = [row for row in self._cells if self._wanted in "\n".join(row).casefold()]
        self.endResetModel()

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        if column >= 0:
            descending = order == Qt.SortOrder.DescendingOrder
            self._cells.sort(key=lambda row: row[column], reverse=descending)
            self.search(self._wanted)

    def rowCount(self, _parent: QModelIndex | None = None) -> int:
        return len(self.shown)

    def columnCount(self, _parent: QModelIndex | None = None) -> int:
        return len(_HEADINGS)

    def data(self, index: QModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> str | None:
        text = self.shown[index.row()][index.column()]
        if role == Qt.ItemDataRole.ToolTipRole and text:
            return parts.tooltip(text)
        return text if role == Qt.ItemDataRole.DisplayRole else None

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> str | None:
        is_heading = (orientation, role) == (Qt.Orientation.Horizontal, Qt.ItemDataRole.DisplayRole)
        return _HEADINGS[section] if is_heading else None


class AccountPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._rows: list[Row] = []
        self.summary = parts.Text()
        self.open_button = parts.button(
            "Files…", "Each file's label and patient, or why it is not used.", self._open
        )
        line = parts.row(self.summary, self.open_button)
        line.layout().setStretch(0, 1)
        parts.stack(self, line)
        self.files, self.dialog = FileTable(self), QDialog(self)
        self.search = QLineEdit(placeholderText="Search")
        self.search.textChanged.connect(self.files.search)
        self._view = _table_view(self.files)
        parts.stack(self.dialog, self.search, self._view).layout().setContentsMargins(6, 6, 6, 6)
        self.dialog.setWindowTitle("The files that training would use")
        self.dialog.resize(1000, 480)
        self.hide()

    def present(self, rows: list[Row]) -> None:
        """Show an account, or with no rows take it away."""
        self._rows, used = rows, sum(row["used"] for row in rows)
        self.summary.say(f"Files: {used:,} used, {len(rows) - used:,} not used.")
        self.setVisible(bool(rows))
        if self.dialog.isVisible():
            self._fill()

    def _open(self) -> None:
        self._fill()
        self.dialog.show()
        self.dialog.raise_()

    def _fill(self) -> None:
        self.files.fill(self._rows)
        self._view.resizeColumnsToContents()
        for column in range(len(_HEADINGS) - 1):
            self._view.setColumnWidth(column, min(self._view.columnWidth(column), _WIDEST_PX))


def _table_view(files: FileTable) -> QTableView:
    view = QTableView()
    view.setModel(files)
    view.setWordWrap(False)
    view.setTextElideMode(Qt.TextElideMode.ElideMiddle)
    view.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
    view.setHorizontalScrollMode(QAbstractItemView.ScrollMode.ScrollPerPixel)
    view.verticalHeader().hide()
    view.verticalHeader().setDefaultSectionSize(22)
    view.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
    view.horizontalHeader().setStretchLastSection(True)
    view.setSortingEnabled(True)
    return view


def _cells(row: Row) -> list[str]:
    label, patient = ("" if row[key] is None else str(row[key]) for key in ("label", "patient_id"))
    origins = {"Label": row["label_from"], "Patient": row["patient_from"]}
    why = row["reason"] or " ".join(f"{what}: {place}." for what, place in origins.items() if place)
    return [row["file"], "yes" if row["used"] else "no", label, patient, with_titles(why)]
