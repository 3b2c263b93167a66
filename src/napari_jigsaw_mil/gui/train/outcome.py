"""The figures of a finished run or comparison, and the ways to go on from there."""

from functools import partial
from typing import TYPE_CHECKING, Any

from qtpy.QtCore import QUrl
from qtpy.QtGui import QDesktopServices
from qtpy.QtWidgets import QWidget

from napari_jigsaw_mil.gui import parts
from napari_jigsaw_mil.gui.charts import Chart
from napari_jigsaw_mil.gui.launch import open_dock
from napari_jigsaw_mil.gui.parts import Text, button

if TYPE_CHECKING:
    from napari_jigsaw_mil.pipeline.runs import Run
    from napari_jigsaw_mil.pipeline.train import Comparison

_IN_REPORT_ONLY = {"Brier score", "Balanced accuracy", "Precision"}


class Outcome(QWidget):
    def __init__(self, viewer: Any) -> None:
        super().__init__()
        self.viewer = viewer
        self.runs: list[Run] = []
        self._differences: list[str] = []
        self.trained = parts.combo("The compared models, best first.")
        self.place, self.metrics, self.cautions = Text(), Text(), Text()
        self.chart = Chart()
        self.use_button = button("Use this model", "Analyse a slide with it.", self._use)
        self.review_button = button(
            "Review errors", "Look through the held-out slides, worst first.", self._review
        )
        self.report_button = button("Open report", "Open it in the browser.", self._open_report)
        buttons = parts.row(self.use_button, self.review_button, self.report_button)
        parts.stack(
            self, self.place, self.trained, self.metrics, buttons, self.cautions, self.chart
        )
        self.trained.currentIndexChanged.connect(self._show_run)
        self.hide()

    @property
    def _run(self) -> "Run":
        return self.runs[self.trained.currentIndex()]

    def present(self, result: "Run | Comparison") -> None:
        from napari_jigsaw_mil.pipeline.runs import Run

        if isinstance(result, Run):
            self.runs, self._differences = [result], [""]
        else:
            rows = list(result.table.itertuples())
            self.runs = [result.runs[row.model] for row in rows]
            self._differences = [""] + [
                f"Against the best: {row.difference:+.3f}, corrected p = {row.p_adjusted:.2g}"
                for row in rows[1:]
            ]
        self.trained.clear()
        self.trained.addItems([run.metrics["model"] for run in self.runs])
        self.trained.setVisible(len(self.runs) > 1)
        self.show()

    def _show_run(self, index: int) -> None:
        if index < 0:
            return
        from napari_jigsaw_mil.export import plots
        from napari_jigsaw_mil.export.report import metric_rows

        run = self._run
        metrics, classes = run.metrics, run.metrics["classes"]
        title = f"{metrics['evaluated_on'].capitalize()}, with 95% intervals:"
        lines = ["  ".join(row) for row in metric_rows(metrics) if row[0] not in _IN_REPORT_ONLY]
        self.metrics.say("\n".join([title, *lines, self._differences[index]]).strip())
        cautions = list(metrics["cautions"])
        if left_out := len(run.record["left_out"]):
            cautions.append(f"{left_out} slides were left out: see the report.")
        self.cautions.say(" ".join(cautions), alert=True)
        self.place.say(f"Saved in {run.folder}")
        for widget in (self.use_button, self.review_button):
            widget.setEnabled(run.model_path.exists())
        draw = plots.roc if classes else plots.scatter
        if run.scored:
            self.chart.plot(partial(draw, scored=run.scored, classes=classes))

    def _open_report(self) -> None:
        QDesktopServices.openUrl(QUrl.fromLocalFile(str(self._run.folder / "report.html")))

    def _use(self) -> None:
        analyse = open_dock(self.viewer, "Analyse")
        analyse.use_model(self._run.model_path)
        analyse.form.assign(self._run.encoder_options)

    def _review(self) -> None:
        open_dock(self.viewer, "Cohort").open_run(self._run.folder)
