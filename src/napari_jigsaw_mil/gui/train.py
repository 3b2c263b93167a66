"""The Train dock: check a cohort, train on it, and use the result."""

import time
from dataclasses import dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import Qt, QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QApplication, QLabel, QListWidget, QListWidgetItem
from superqt import QCollapsible

from napari_jigsaw_mil.catalogue import MODELS
from napari_jigsaw_mil.errors import Cancelled, JigsawError, explain
from napari_jigsaw_mil.gui import parts
from napari_jigsaw_mil.gui.charts import Chart
from napari_jigsaw_mil.gui.dock import Dock
from napari_jigsaw_mil.gui.forms import Form
from napari_jigsaw_mil.gui.jobs import Job, duration
from napari_jigsaw_mil.gui.launch import open_dock
from napari_jigsaw_mil.gui.parts import Text, button, tooltip
from napari_jigsaw_mil.pipeline.workspace import Workspace
from napari_jigsaw_mil.progress import Note, Progress, Step
from napari_jigsaw_mil.settings import (
    Evaluation,
    Labelling,
    Runtime,
    Tiling,
    Training,
    command_line,
)

if TYPE_CHECKING:
    from napari_jigsaw_mil.pipeline.runs import Run

_SETTLE_MS = 400
_REDRAW_S = 1.0
_CHECKING = "Checking the slides…"


@dataclass(frozen=True)
class Request:
    """What the form asks for."""

    folder: Path
    out: Path
    models: list[str]
    options: dict[str, Any]

    def command(self) -> str:
        if len(self.models) == 1:
            return command_line("train", [self.folder], self.out, self.options)
        options = {name: value for name, value in self.options.items() if name != "model"}
        return command_line(
            "compare", [self.folder], self.out, {"models": ",".join(self.models), **options}
        )

    def run(self, progress: Progress) -> "list[Run]":
        """Train, and return the runs, best first."""
        from napari_jigsaw_mil.pipeline.train import compare, train

        if len(self.models) == 1:
            return [train(self.folder, self.out, progress=progress, **self.options)]
        comparison = compare(self.folder, self.out, self.models, progress=progress, **self.options)
        progress.show(comparison)
        return [comparison.runs[name] for name in comparison.table["model"]]

    def survey(self, progress: Progress) -> None:
        from napari_jigsaw_mil.pipeline.survey import survey

        survey(self.folder, self.models, self.options, progress)


class TrainDock(Dock):
    def __init__(self, napari_viewer: Any) -> None:
        super().__init__(napari_viewer)
        self.runs: list[Run] = []
        self.epochs: list[Any] = []
        self._drawn_at = 0.0
        self._comparison: Any = None
        self.checker = Job(self)
        self.settle = self.timer(self._check)
        self._build()
        self.form.changed.connect(self._on_change)
        self.rivals.itemChanged.connect(lambda _: self._on_change("model"))
        self.checker.happened.connect(self._on_finding)
        self.checker.failed.connect(self._on_check_failed)
        self.status.job.happened.connect(self._on_event)
        self.status.job.ended.connect(partial(self._lock, False))
        self.trained.currentIndexChanged.connect(self._show_run)
        self._on_change("labels")

    def _build(self) -> None:
        self.form = form = Form(self, "train", "train")
        folder = form.path(
            "folder",
            "Slides, images or feature files: one sub-folder per class, or any layout with a "
            "table.",
            "d",
        )
        out = form.path(
            "out",
            "The folder for the model and its report. Empty: a new one beside the slides.",
            "d",
        )
        main = parts.labelled(("Slides", folder), form.option("labels"))
        self.columns = form.section("target", "patient_column")
        rest = parts.labelled(form.option("model"), ("Output", out))
        self.rivals = QListWidget()
        self.rivals.setToolTip(
            tooltip("Tick more models to train them on the same folds and test the differences.")
        )
        for name, entry in MODELS.items():
            item = QListWidgetItem(name, self.rivals)
            item.setCheckState(Qt.CheckState.Unchecked)
            item.setToolTip(tooltip(entry.summary))
        self.scale = parts.folded(
            str(Tiling.__doc__),
            "Scale, tile size and encoder.",
            form.section("slide_mpp", *form.unused(Tiling)),
        )
        sections = [
            form.section(*form.unused(group))
            for group in (Labelling, Evaluation, Training, Runtime)
        ]
        advanced = parts.folded("Advanced", "Patients, folds, training and device.", *sections)
        self.inputs = parts.column(
            main,
            self.columns,
            rest,
            self.scale,
            parts.folded(
                "Compare with other models", "Several models on identical folds.", self.rivals
            ),
            advanced,
        )
        self.counts = Text(style="font-weight: bold;")
        self.notes = Text(style="font-size: 11px;")
        self.problem = Text()
        self.estimate = Text()
        self.preview = QLabel(alignment=Qt.AlignmentFlag.AlignCenter)
        self.preview.setToolTip(tooltip("The tiles that would be taken from one slide."))
        self.findings = parts.column(
            self.counts, self.notes, self.problem, self.preview, self.estimate
        )
        self.start_button = button(
            "Start", "Train and cross-validate. A stopped run resumes.", self.guarded(self._start)
        )
        self.copy_button = button(
            "Copy command",
            "Copy the same job as a command line, for a cluster.",
            self.guarded(self._copy),
        )
        self.chart, self.metrics, self.cautions = Chart(), Text(), Text()
        self.trained = parts.combo("The compared models, best first.")
        self.report_button = button(
            "Open report", "Open report.html in the browser.", self._open_report
        )
        self.use_button = button("Use this model", "Analyse a slide with it.", self._use)
        self.review_button = button(
            "Review errors", "Look through the held-out slides, worst first.", self._review
        )
        self.outcome = parts.column(
            self.trained,
            self.metrics,
            parts.row(self.use_button, self.review_button, self.report_button),
            self.cautions,
        )
        self.outcome.hide()
        self.fill(
            self.inputs,
            parts.row(self.start_button, self.copy_button),
            self.status,
            self.findings,
            self.outcome,
            self.chart,
        )

    def _request(self) -> Request:
        folder, options = self.form.chosen("folder"), self.form.values()
        if folder is None:
            raise JigsawError("Choose the folder of slides first.")
        items = map(self.rivals.item, range(self.rivals.count()))
        ticked = [item.text() for item in items if item.checkState() == Qt.CheckState.Checked]
        beside = (folder.with_name(f"{folder.name}-run{n}") for n in count(1))
        fresh = (path for path in beside if not path.exists() or Workspace.is_unfinished(path))
        models = list(dict.fromkeys([self.form["model"].value, *ticked]))
        return Request(folder, self.form.chosen("out") or next(fresh), models, options)

    # Before training

    def _on_change(self, name: str) -> None:
        self.columns.setVisible(self.form.chosen("labels") is not None)
        if name != "out":
            self.settle.start(_SETTLE_MS)

    def _check(self) -> None:
        if self.status.job.busy:
            return
        for text in (self.counts, self.notes, self.problem, self.estimate):
            text.say("")
        self.preview.hide()
        self.findings.show()
        if self.form.chosen("folder") is None:
            self.notes.say(
                "Choose a folder with one sub-folder of slides per class, or any folder and a "
                "table of labels."
            )
            return
        try:
            self.checker.start(self._request().survey, lambda _: self._on_checked())
            self.estimate.say(_CHECKING)
        except JigsawError as error:
            self._on_check_failed(error)

    def _on_finding(self, event: Any) -> None:
        from napari_jigsaw_mil.pipeline import survey

        if isinstance(event, survey.Columns):
            self.form.offer_columns(event.names)
        elif isinstance(event, survey.Census):
            self.counts.say("\n".join(event.counts))
            self.notes.say(" ".join(event.notes))
        elif isinstance(event, Note):
            self.problem.say(f"{self.problem.text()} {event.text}".strip(), alert=True)
        elif isinstance(event, survey.Unscaled):
            self.scale.expand(animate=False)
        elif isinstance(event, survey.TilingPreview):
            self.preview.setPixmap(parts.pixmap(event.pixels))
            self.preview.show()
            self.estimate.say(event.caption)
        elif isinstance(event, survey.Estimate):
            took = duration(event.seconds)
            self.estimate.say(f"{event.caption} Training should take about {took}{event.caveat}.")

    def _on_checked(self) -> None:
        self.estimate.say(self.estimate.text().replace(_CHECKING, ""))

    def _on_check_failed(self, error: BaseException) -> None:
        self.estimate.say("")
        if not isinstance(error, Cancelled):
            self.problem.say(f"{self.problem.text()} {explain(error)}".strip(), alert=True)

    def _copy(self) -> None:
        QApplication.clipboard().setText(self._request().command())
        self.status.message.say("The command is on the clipboard.")

    # Training

    def _start(self) -> None:
        request = self._request()
        self.checker.cancel()
        self.epochs, self._comparison = [], None
        self.outcome.hide()
        self.findings.hide()
        self.chart.wipe()
        self._lock(True)
        self.status.start("Starting…", request.run, self._on_trained)

    def _lock(self, locked: bool) -> None:
        self.inputs.setEnabled(not locked)
        self.start_button.setEnabled(not locked)
        if locked:
            for section in self.inputs.findChildren(QCollapsible):
                section.collapse(animate=False)

    def _on_event(self, event: Any) -> None:
        if isinstance(event, Step | Note):
            return
        from napari_jigsaw_mil.export.plots import learning_curves
        from napari_jigsaw_mil.training.fit import Epoch

        if not isinstance(event, Epoch):
            self._comparison = event.table.set_index("model")
            return
        self.epochs = [*(e for e in self.epochs if e.model == event.model), event]
        if not self.chart.job.busy and time.monotonic() - self._drawn_at > _REDRAW_S:
            self._drawn_at = time.monotonic()
            self.chart.plot(partial(learning_curves, epochs=self.epochs))

    def _on_trained(self, runs: "list[Run]") -> None:
        self.runs = runs
        self.trained.clear()
        self.trained.addItems([run.metrics["model"] for run in runs])
        self.trained.setVisible(len(runs) > 1)
        self.outcome.show()

    def _show_run(self, index: int) -> None:
        if index < 0:
            return
        from napari_jigsaw_mil.export import plots
        from napari_jigsaw_mil.export.report import metric_rows

        run = self.runs[index]
        metrics, classes = run.metrics, run.metrics["classes"]
        lines = [f"{metrics['evaluated_on'].capitalize()}, with 95% intervals:"]
        lines += [
            f"{name}  {text}"
            for name, text in metric_rows(metrics)
            if name not in {"Brier score", "Balanced accuracy", "Precision"}
        ]
        if index and self._comparison is not None:
            row = self._comparison.iloc[index]
            lines.append(
                f"Against the best: {row['difference']:+.3f}, corrected p = {row['p_adjusted']:.2g}"
            )
        self.metrics.say("\n".join(lines))
        left_out = len(run.record["left_out"])
        self.cautions.say(
            " ".join(
                metrics["cautions"]
                + [f"{left_out} slides were left out: see the report."] * bool(left_out)
            ),
            alert=True,
        )
        self.status.message.say(f"Saved in {run.folder.name}.")
        self.status.message.setToolTip(tooltip(str(run.folder)))
        for widget in (self.use_button, self.review_button):
            widget.setEnabled(run.model_path.exists())
        if run.scored:
            draw = plots.roc if classes else plots.scatter
            self.chart.plot(partial(draw, scored=run.scored, classes=classes))

    def _run(self) -> "Run":
        return self.runs[self.trained.currentIndex()]

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._run().folder / "report.html")))

    def _use(self) -> None:
        analyse = open_dock(self.viewer, "Analyse")
        analyse.use_model(self._run().model_path)
        analyse.form.assign(
            {name: self._run().record["settings"][name] or "" for name in ("weights", "cache")}
        )

    def _review(self) -> None:
        open_dock(self.viewer, "Cohort").open_run(self._run().folder)
