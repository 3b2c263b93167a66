"""The plot that a task gives of one result, such as a patient's survival curve."""

from functools import partial
from typing import TYPE_CHECKING

from napari_jigsaw_mil.gui.charts import Chart

if TYPE_CHECKING:
    from napari_jigsaw_mil.training.model import Prediction


class ResultChart(Chart):
    def __init__(self) -> None:
        super().__init__()
        self._shown: Prediction | None = None

    def present(self, prediction: "Prediction | None") -> None:
        if prediction is self._shown:
            return
        self._shown = prediction
        self.wipe()
        if prediction and prediction.task.result_plots:
            result = {"outputs": prediction.outputs, "calibration": prediction.calibration}
            self.plot(partial(prediction.task.result_plots[0], task=prediction.task, **result))
