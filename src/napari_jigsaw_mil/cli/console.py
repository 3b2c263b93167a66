"""Draw the core's progress as bars, and print its results."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

from rich import box
from rich import progress as bars
from rich.console import Console
from rich.table import Table

from napari_jigsaw_mil.progress import Note, Progress, Step


def say(text: str, *, error: bool = False) -> None:
    """Print text as it is: a name that looks like markup is not markup."""
    _console(stderr=error).print(text, soft_wrap=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(*header, box=box.SIMPLE_HEAD, show_edge=False)
    for row in rows:
        table.add_row(*map(str, row))
    console = _console(stderr=False)
    if not console.is_terminal:
        console.width = 1000
    console.print(table)


def _console(*, stderr: bool) -> Console:
    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


@contextmanager
def progress_bars() -> Iterator[Progress]:
    """Yield a channel whose steps are bars on a terminal, and a line per tenth in a log."""
    console = _console(stderr=True)
    if not console.is_terminal:
        yield Progress.in_lines(partial(say, error=True))
        return
    columns = (
        bars.TextColumn("{task.description}", markup=False),
        bars.BarColumn(),
        bars.MofNCompleteColumn(),
        bars.TimeRemainingColumn(),
    )
    tasks: dict[str, bars.TaskID] = {}

    def draw(event: object) -> None:
        if isinstance(event, Note):
            console.print(event.text, soft_wrap=True)
        elif isinstance(event, Step):
            if event.task not in tasks:
                tasks[event.task] = display.add_task(event.task)
            display.update(tasks[event.task], completed=event.done, total=event.total)
            if event.done >= event.total:
                display.remove_task(tasks.pop(event.task))

    with bars.Progress(*columns, console=console, transient=True, redirect_stdout=False) as display:
        yield Progress(draw)
