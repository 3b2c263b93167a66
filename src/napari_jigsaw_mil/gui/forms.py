"""magicgui forms derived from the settings, which remember the last choices."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import Field, fields
from pathlib import Path
from typing import Any

from magicgui import widgets
from qtpy.QtCore import QObject, QSettings, Signal
from qtpy.QtWidgets import QWidget

from napari_jigsaw_mil.catalogue import ENCODERS, MODELS
from napari_jigsaw_mil.errors import JigsawError
from napari_jigsaw_mil.gui.parts import labelled, narrow, tooltip
from napari_jigsaw_mil.gui.titles import title_of
from napari_jigsaw_mil.options import flag, kind_of
from napari_jigsaw_mil.verbs import options_of

AUTOMATIC = "(automatic)"
_TABLES = "Tables (*.csv *.tsv *.txt *.xlsx *.xlsm);;All files (*)"
COLUMNS = ("target", "id_column", "patient_column", "group_column", "split_column")
# Carried over to other slides unseen, these would give wrong results or replace files.
_FORGOTTEN = {
    *("slide_mpp", "training_mpp", "native", "slide_table", "points"),
    *("positive", "patient_pattern", *COLUMNS, "out", "overwrite"),
}


def memory() -> QSettings:
    """The user's last choices."""
    return QSettings(
        QSettings.Format.IniFormat, QSettings.Scope.UserScope, "napari-jigsaw-mil", "choices"
    )


class Form(QObject):
    """The options of one verb. `section` makes controls for some; `values` reads all of those."""

    changed = Signal(str)

    def __init__(self, parent: QObject, verb: str) -> None:
        super().__init__(parent)
        self._fields = options_of(verb)
        self._verb = verb
        self.controls: dict[str, Any] = {}

    def __getitem__(self, name: str) -> Any:
        return self.controls[name]

    def section(self, *names: str) -> QWidget:
        return labelled(*map(self.option, names))

    def unused(self, group: type) -> list[str]:
        """Return the options of a group that have no control yet."""
        return [entry.name for entry in fields(group) if entry.name not in self.controls]

    def option(self, name: str) -> tuple[str, QWidget]:
        entry = self._fields[name]
        control = self._add(name, _control(entry), f"{entry.metadata['help']} ({flag(name)})")
        return title_of(name), control

    def path(self, name: str, tip: str, mode: str, pattern: str | None = None) -> QWidget:
        """Add a file or folder that is an argument of the verb, not an option."""
        return self._add(name, _file_edit(mode, pattern), tip)

    def chosen(self, name: str) -> Path | None:
        """Return a path, or None where its field is empty."""
        text = self[name].line_edit.value.strip().strip('"')
        return Path(text).expanduser() if text else None

    def values(self) -> dict[str, Any]:
        """Return the options that differ from their defaults."""
        values = {
            name: self._value(self._fields[name]) for name in self.controls if name in self._fields
        }
        return {
            name: value
            for name, value in values.items()
            if value not in (None, self._fields[name].default)
        }

    def assign(self, options: Mapping[str, Any]) -> None:
        """Set those options that have a control here."""
        for name in options.keys() & self.controls.keys():
            holder, value = getattr(self[name], "line_edit", self[name]), options[name]
            holder.value = value if isinstance(value, bool) else str(value)

    def offer_columns(self, columns: Sequence[str]) -> None:
        for control in (self.controls[name] for name in COLUMNS if name in self.controls):
            if tuple(control.choices[1:]) != tuple(columns):
                control.choices = [AUTOMATIC, *columns]

    def _value(self, entry: Field[Any]) -> Any:
        kind = kind_of(entry)
        value = self.chosen(entry.name) if kind is Path else self[entry.name].value
        if not isinstance(value, str):
            return value
        if value.strip() in {"", AUTOMATIC}:
            return None
        try:
            return value.strip() if kind is str else kind(value.replace(",", "."))
        except ValueError:
            raise JigsawError(f"{flag(entry.name)} must be a number, not {value!r}.") from None

    def _add(self, name: str, control: Any, tip: str) -> QWidget:
        self.controls[name] = control
        control.tooltip = tooltip(tip)
        holder, key = getattr(control, "line_edit", control), f"{self._verb}/{name}"
        if name not in _FORGOTTEN and memory().contains(key):
            with suppress(ValueError, TypeError):  # The choice may no longer be on offer.
                holder.value = memory().value(key, type=type(holder.value))

        def on_change(value: object) -> None:
            if name not in _FORGOTTEN:
                memory().setValue(key, value)
            self.changed.emit(name)

        holder.changed.connect(on_change)
        return control.native


def _file_edit(mode: str, pattern: str | None = None) -> Any:
    control = widgets.FileEdit(mode=mode, filter=pattern)
    control.choose_btn.text = "…"
    control.choose_btn.max_width = 32
    control.line_edit.value = ""
    return control


def _control(entry: Field[Any]) -> Any:
    kind, name, choices = kind_of(entry), entry.name, entry.metadata["choices"]
    if kind is bool:
        return widgets.CheckBox(value=entry.default, text="")
    if kind is Path:
        is_table = name in {"labels", "slide_table", "points"}
        return _file_edit("d" if name == "cache" else "r", _TABLES if is_table else None)
    if kind is int and entry.default is not None:
        low, high = entry.metadata["within"]
        return widgets.SpinBox(value=entry.default, min=low, max=high)
    if name == "encoder":
        choices = [
            (f"{key}: {e.width}, {e.licence}{', on request' * e.gated}", key)
            for key, e in ENCODERS.items()
        ]
    elif name == "model":
        choices = [key for key, model in MODELS.items() if not model.compare_only]
    elif name in COLUMNS:
        choices = [AUTOMATIC]
    if choices:
        control = widgets.ComboBox(choices=choices, value=entry.default or AUTOMATIC)
        narrow(control.native)
        return control
    # Text, because a spin box would round a learning rate to zero and cannot be left empty.
    return widgets.LineEdit(value="" if entry.default is None else str(entry.default))
