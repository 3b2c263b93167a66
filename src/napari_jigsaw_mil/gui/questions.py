"""A question of the core, with a drop-down of its answers."""

from collections.abc import Callable

from qtpy.QtWidgets import QWidget

from napari_jigsaw_mil.errors import AmbiguousError, JigsawError, explain
from napari_jigsaw_mil.gui import parts
from napari_jigsaw_mil.gui.forms import OF_THE_SLIDES, Form
from napari_jigsaw_mil.gui.titles import faulted_option, title_of


class Question(QWidget):
    """A choice sets the form's option, and goes on. Answers stay in view while they hold."""

    def __init__(self, form: Form) -> None:
        super().__init__()
        self._form = form
        self._option = ""
        self._go_on: Callable[[], object] = lambda: None
        self._answers: dict[str, str] = {}
        self.text = parts.Text()
        self.choices = parts.combo("Pick one to go on.")
        self.choices.setPlaceholderText("Choose…")
        self.reset_button = parts.button("", "Use its default, and go on.", self._reset_option)
        self.answers, self.cleared = parts.Text(style=parts.SMALL), parts.Text(style=parts.SMALL)
        self.undo = parts.button("Undo", "Take these answers back.", self._take_back)
        self._answered = parts.row(self.answers, self.undo)
        self._answered.layout().setStretch(0, 1)
        parts.stack(self, self.text, self.choices, self.reset_button, self._answered, self.cleared)
        self.choices.activated.connect(self._answer)
        form.changed.connect(self._on_change)
        form.cleared.connect(self._on_cleared)
        self._on_change("")

    def ask(self, error: BaseException, go_on: Callable[[], object]) -> bool:
        """Show an error as a question, if it is one that the form can settle."""
        self.withdraw()
        if isinstance(error, AmbiguousError) and error.choices and error.option in self._form:
            self._option = error.option
            self.choices.clear()
            self.choices.addItems(error.choices)
            self.choices.setCurrentIndex(-1)
            self.choices.show()
        elif isinstance(error, JigsawError) and faulted_option(str(error)) in self._form:
            # It may be remembered from another job, in a section that is closed.
            self._option = faulted_option(str(error))
            self.reset_button.setText(f"Reset “{title_of(self._option)}”")
            self.reset_button.show()
        else:
            return False
        self._go_on = go_on
        self.text.relay(explain(error), alert=True)
        return True

    def withdraw(self) -> None:
        self.text.say("")
        self.choices.hide()
        self.reset_button.hide()

    def _answer(self, index: int) -> None:
        choice = self.choices.itemText(index)
        self._form.assign({self._option: choice})
        self._answers[self._option] = choice
        self._resume()

    def _reset_option(self) -> None:
        self._form.reset([self._option])
        self._resume()

    def _resume(self) -> None:
        self.withdraw()
        self._show_answers()
        self._go_on()

    def _take_back(self) -> None:
        self._form.reset(list(self._answers))

    def _on_change(self, name: str) -> None:
        if name != "out":  # Any other change may be the answer, or change the question.
            self.withdraw()
        if name in OF_THE_SLIDES:
            self.cleared.say("")
        self._answers.pop(name, None)
        self._show_answers()

    def _on_cleared(self, names: list[str]) -> None:
        self.cleared.say(f"Cleared, as the inputs changed: {', '.join(map(title_of, names))}.")

    def _show_answers(self) -> None:
        lines = [f"{title_of(name)}: {value}" for name, value in self._answers.items()]
        self.answers.say("\n".join(lines))
        self._answered.setVisible(bool(lines))
