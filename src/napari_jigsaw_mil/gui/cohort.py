"""The Cohort dock: predict a folder, or open a run's held-out results, and review them."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from qtpy.QtCore import Qt
from qtpy.QtGui import QKeySequence, QShortcut
from qtpy.QtWidgets import QAbstractItemView, QLineEdit, QTableWidget, QTableWidgetItem

from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.gui import parts
from napari_jigsaw_mil.gui.analyse import MODEL_TIP, file_choice
from napari_jigsaw_mil.gui.dock import Dock
from napari_jigsaw_mil.gui.forms import Form
from napari_jigsaw_mil.gui.jobs import Job
from napari_jigsaw_mil.gui.launch import open_dock
from napari_jigsaw_mil.gui.parts import Text, button, tooltip
from napari_jigsaw_mil.gui.placement import discard
from napari_jigsaw_mil.gui.reader import LayerData, slide_layer
from napari_jigsaw_mil.gui.stage import ModelChoice
from napari_jigsaw_mil.pipeline.reviews import Reviews
from napari_jigsaw_mil.progress import Progress, Step

if TYPE_CHECKING:
    from napari_jigsaw_mil.pipeline.runs import Run

_COLUMNS = ("Slide", "Prediction", "p", "Label", "Review", "Note")
_ENTRY = Qt.ItemDataRole.UserRole


@dataclass(frozen=True)
class Entry:
    """A row of the table: a slide, its row of the CSV, and the model that scored it."""

    source: Source
    row: dict[str, Any]
    model: ModelChoice


class CohortDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.entries: list[Entry] = []
        self.reviews: Reviews | None = None
        self.opener = Job(self)
        self._layer: Any = None
        self._model: ModelChoice | None = None
        self._options: dict[str, Any] = {}
        self.form = form = Form(self, "predict", "cohort")
        self.run_button = button(
            "Predict", "Score every slide in the folder.", self.guarded(self._predict)
        )
        self.open_button = button(
            "Review a run…",
            "Open a training run's held-out results, worst errors first.",
            self._ask_run,
        )
        self.summary = Text()
        self.table = self._make_table()
        self.comment = QLineEdit(placeholderText="Comment")
        self.comment.setToolTip(tooltip("Saved as you type, and exported with the table."))
        self.agree = button(
            "Agree",
            "Record that you agree with the prediction.",
            partial(self._review, review="agree"),
        )
        self.disagree = button(
            "Disagree",
            "Record that you disagree with the prediction.",
            partial(self._review, review="disagree"),
        )
        self.next_button = button("Next", "Open the next slide (key N).", self.open_next)
        self.export_button = button(
            "Export CSV…", "Save the table with your reviews.", self.guarded(self._export)
        )
        self.fill(
            parts.labelled(
                ("Slides", form.path("folder", "The folder of slides, searched recursively.", "d")),
                ("Model", form.path("model", MODEL_TIP, "r", "*.safetensors")),
            ),
            parts.folded(
                "Advanced",
                "Scale, labels, device and cache.",
                form.section(
                    "slide_mpp",
                    "training_mpp",
                    "native",
                    "labels",
                    "device",
                    "precision",
                    "weights",
                    "cache",
                ),
            ),
            parts.row(self.run_button, self.open_button),
            self.status,
            self.summary,
            self.table,
            parts.row(self.agree, self.disagree, self.next_button),
            self.comment,
            self.export_button,
            stretch=self.table,
        )
        self.status.job.happened.connect(self._on_event)
        self.opener.failed.connect(self.status.fail)
        self.comment.textEdited.connect(lambda text: self._review(comment=text))
        self.bind("n", self.open_next)
        self._on_selection()

    def _make_table(self) -> QTableWidget:
        table = QTableWidget(0, len(_COLUMNS))
        table.setHorizontalHeaderLabels(_COLUMNS)
        table.setToolTip(
            tooltip("Double-click a row to open the slide with its maps. Click a heading to sort.")
        )
        table.setSelectionBehavior(QAbstractItemView.SelectionBehavior.SelectRows)
        table.setSelectionMode(QAbstractItemView.SelectionMode.SingleSelection)
        table.setEditTriggers(QAbstractItemView.EditTrigger.NoEditTriggers)
        table.setWordWrap(False)
        table.verticalHeader().hide()
        table.verticalHeader().setDefaultSectionSize(22)
        for number, width in enumerate((92, 76, 44, 64, 64, 400)):
            table.setColumnWidth(number, width)
        table.cellDoubleClicked.connect(lambda row, _column: self.open_row(row))
        table.itemSelectionChanged.connect(self._on_selection)
        shortcut = QShortcut(QKeySequence("N"), table)
        shortcut.setContext(Qt.ShortcutContext.WidgetShortcut)
        shortcut.activated.connect(self.open_next)
        return table

    # Filling the table

    def _predict(self) -> None:
        folder = self.form.chosen("folder")
        model = self.form.chosen("model")
        options = self.form.values()
        if not folder or not model:
            raise JigsawError("Choose a folder of slides and a model first.")

        def work(progress: Progress) -> Any:
            from napari_jigsaw_mil.pipeline.predict import predict

            return predict(model, folder, progress=progress, **options)

        self._reset(file_choice(model), options)
        self.status.start("Loading the model…", work, self._on_predicted)

    def _reset(self, model: ModelChoice, options: dict[str, Any]) -> None:
        self.reviews, self._model, self._options = Reviews.of(Path(model.key)), model, options
        self.table.setRowCount(0)
        self.entries = []
        self.table.horizontalHeader().setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        self.summary.say("")

    def _on_event(self, event: Any) -> None:
        if not isinstance(event, Step) and self._model and hasattr(event, "row"):
            self._add([Entry(event.source, event.row, self._model)])

    def _on_predicted(self, table: Any) -> None:
        from napari_jigsaw_mil.export.report import metric_rows

        counts = ", ".join(
            f"{count} {status}" for status, count in table["status"].value_counts().items()
        )
        scores = (
            [f"{name} {text}" for name, text in metric_rows(table.attrs["metrics"])[:2]]
            if table.attrs
            else []
        )
        self.summary.say(". ".join([counts, *scores]) + ".")

    def _ask_run(self) -> None:
        if folder := parts.ask_folder(self, "Folder of a training run"):
            self.open_run(folder)

    def open_run(self, folder: Path) -> None:
        """List a run's held-out results, worst errors first."""

        def work(_progress: Progress) -> "Run":
            from napari_jigsaw_mil.pipeline.runs import load_run

            return load_run(folder)

        self.status.start(
            "Opening the run…", work, lambda run: self.guarded(partial(self._show_run, run))()
        )

    def _show_run(self, run: "Run") -> None:
        settings = run.record["settings"]
        self._reset(
            file_choice(run.model_path),
            {name: settings[name] for name in ("weights", "cache") if settings[name]},
        )
        self._add(
            [
                Entry(
                    run.source(slide),
                    run.row(slide),
                    ModelChoice(
                        f"{run.model_path}:{slide['fold']}",
                        f"{run.folder.name}, fold {slide['fold']}",
                        partial(run.unseen_by, slide),
                    ),
                )
                for slide in sorted(run.record["slides"], key=lambda slide: -slide["error"])
            ]
        )
        self.summary.say(
            "Held-out results, worst first. Each slide opens with the fold model that did not "
            "see it."
        )

    def _add(self, entries: list[Entry]) -> None:
        self.table.setSortingEnabled(False)
        for entry in entries:
            row, data = self.table.rowCount(), entry.row
            self.table.insertRow(row)
            answer = data.get("prediction", data.get("status"))
            review = self.reviews.get(entry.source)["review"] if self.reviews else ""
            for number, value in enumerate(
                (
                    data["slide_id"],
                    answer,
                    data.get(f"prob_{answer}"),
                    data.get("label"),
                    review,
                    data.get("note"),
                )
            ):
                item = QTableWidgetItem()
                item.setData(
                    Qt.ItemDataRole.DisplayRole,
                    float(f"{value:.3g}") if isinstance(value, float) else value,
                )
                item.setData(_ENTRY, len(self.entries))
                item.setToolTip(
                    tooltip(f"{data['slide_id']}. {data.get('note') or 'Double-click to open.'}")
                )
                self.table.setItem(row, number, item)
            self.entries.append(entry)
        self.table.setSortingEnabled(True)
        self._on_selection()

    # Reviewing

    def _entry(self, row: int) -> Entry:
        return self.entries[self.table.item(row, 0).data(_ENTRY)]

    def _selected(self) -> Entry | None:
        return self._entry(self.table.currentRow()) if self.table.selectedItems() else None

    def _on_selection(self) -> None:
        entry = self._selected()
        for widget in (self.agree, self.disagree, self.comment):
            widget.setEnabled(entry is not None)
        for widget in (self.next_button, self.export_button):
            widget.setEnabled(bool(self.entries))
        comment = self.reviews.get(entry.source)["comment"] if entry and self.reviews else ""
        if comment != self.comment.text():
            self.comment.setText(comment)

    def _review(self, **change: str) -> None:
        if (entry := self._selected()) and self.reviews:
            self.guarded(partial(self.reviews.update, entry.source, **change))()
            self.table.item(self.table.currentRow(), _COLUMNS.index("Review")).setText(
                self.reviews.get(entry.source)["review"]
            )

    def open_next(self) -> None:
        if (row := self.table.currentRow() + 1) < self.table.rowCount():
            self.open_row(row)

    def open_row(self, row: int) -> None:
        """Show a row's slide with its maps, in place of the last one opened from here."""
        self.table.selectRow(row)
        entry = self._entry(row)
        if entry.source.slide is None:
            self.status.message.say(
                f"Only the features of {entry.source.slide_id} are at hand. Put its slide in the "
                "same folder to see maps.",
                alert=True,
            )
            return
        if not self.status.job.busy:
            self.status.message.say("")
        self.opener.start(lambda _: slide_layer(entry.source), partial(self._show_slide, entry))

    def _show_slide(self, entry: Entry, layer: LayerData) -> None:
        analyse = open_dock(self.viewer, "Analyse")
        open_dock(self.viewer, "Cohort")
        # The new slide comes first: emptying the viewer and refilling it at once can crash OpenGL.
        last, self._layer = self._layer, self.viewer.add_image(layer[0], **layer[1])
        discard(self.viewer, *([] if last is None else [last]))
        self.viewer.canvas.overlays.scale_bar.visible = True
        self.viewer.scene.camera.center = tuple(self._layer.extent.world.mean(0))
        self.viewer.scene.camera.zoom = (
            0.95 * (self.viewer.canvas.size / np.ptp(self._layer.extent.world, axis=0)).min()
        )
        analyse.form.assign(self._options)
        analyse.run(entry.model)

    def _export(self) -> None:
        if self.reviews and (path := parts.ask_csv(self, "predictions.csv")):
            entries = [self._entry(row) for row in range(self.table.rowCount())]
            self.reviews.export([(entry.source, entry.row) for entry in entries], path)
            self.status.message.say(f"Saved {path}")
