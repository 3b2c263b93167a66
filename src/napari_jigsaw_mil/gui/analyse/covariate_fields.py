"""A field for each covariate of the model in view."""

from typing import TYPE_CHECKING

from qtpy.QtCore import Signal
from qtpy.QtWidgets import QComboBox, QLineEdit, QWidget

from napari_jigsaw_mil.gui import parts

if TYPE_CHECKING:
    from napari_jigsaw_mil.evaluation.covariates import Covariate
    from napari_jigsaw_mil.training.model import Model

_NOT_KNOWN = "(not known)"
_TIP = "The model weighs this beside the image. With no field filled in, it uses the image only."


class CovariateFields(QWidget):
    """``edited`` gives the text of each field, which is empty for a value that is not known."""

    edited = Signal(dict)

    def __init__(self, dock: QWidget) -> None:
        super().__init__()
        self._dock = dock
        self.fields: dict[str, QLineEdit | QComboBox] = {}
        self._covariates: tuple[Covariate, ...] = ()
        self._rows = QWidget()
        parts.stack(self, self._rows)
        self.hide()

    def present(self, model: "Model | None") -> None:
        """Show the values that a model was given."""
        self.setVisible(bool(model and model.covariates))
        if not (model and model.covariates):
            return
        if model.covariates != self._covariates:
            self._build(model.covariates)
        for name, field in self.fields.items():
            value = (model.patient or {}).get(name)
            text = f"{value:.12g}" if isinstance(value, float) else value or ""
            if isinstance(field, QComboBox):
                if field.findText(text or _NOT_KNOWN) < 0:
                    field.addItem(text)
                field.setCurrentText(text or _NOT_KNOWN)
            elif not field.isModified():  # The user may be typing the next value.
                field.setText(text)

    def _build(self, covariates: "tuple[Covariate, ...]") -> None:
        self._covariates, self.fields = covariates, {}
        for covariate in covariates:
            if covariate.categories:
                field = parts.combo(_TIP, (_NOT_KNOWN, *covariate.categories))
                field.installEventFilter(self._dock)  # The wheel scrolls, and changes nothing.
                field.activated.connect(self._on_edit)
            else:
                field = QLineEdit(placeholderText=_NOT_KNOWN, toolTip=parts.tooltip(_TIP))
                field.editingFinished.connect(self._on_edit)
            self.fields[covariate.name] = field
        old, self._rows = self._rows, parts.labelled(*self.fields.items())
        self.layout().replaceWidget(old, self._rows)
        old.deleteLater()

    def _on_edit(self, *_: object) -> None:
        field = self.sender()
        if isinstance(field, QLineEdit):
            if not field.isModified():
                return
            field.setModified(False)
        self.edited.emit({name: _text(field) for name, field in self.fields.items()})


def _text(field: QLineEdit | QComboBox) -> str:
    if isinstance(field, QComboBox):
        return field.currentText() if field.currentIndex() else ""
    return field.text().strip()
