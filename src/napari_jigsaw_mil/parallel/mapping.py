"""Run one function over slides or folds, here or on a Dask cluster."""

import logging
import traceback
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from napari_jigsaw_mil import formats
from napari_jigsaw_mil.devices import check_device
from napari_jigsaw_mil.errors import NoTissueError, SetupError, explain, is_bug, is_disk_full
from napari_jigsaw_mil.inputs.discovery import Source
from napari_jigsaw_mil.parallel.cluster import check_workers, on_cluster
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Runtime
from napari_jigsaw_mil.threads import map_ahead, worker_count

_LOG = logging.getLogger(__name__)
_SMALL_IMAGE_BYTES = 2 * 2**20

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class SlideResult(Generic[Result]):
    """What became of one slide: a result, or the reason that there is none.

    ``traceback`` is given where the reason is a bug.
    """

    source: Source
    status: Literal["ok", "no tissue", "failed"]
    result: Result | None = None
    note: str = ""
    traceback: str = ""


def check_devices(runtime: Runtime, progress: Progress) -> None:
    """Before any work, refuse a device that cannot be used, and say if a GPU is passed over.

    With a cluster, only its workers need the device.
    """
    if runtime.scheduler:
        notes = check_workers(runtime.scheduler, partial(check_device, runtime.device))
    else:
        notes = [check_device(runtime.device)]
    for note in filter(None, dict.fromkeys(notes)):
        progress.note(note)


def map_parallel(
    task: str,
    function: Callable[[Item, Progress], Result],
    items: Sequence[Item],
    runtime: Runtime,
    progress: Progress,
    threads: int = 1,
    crashed: Callable[[Item, str], Result] | None = None,
) -> Generator[Result, None, None]:
    """Yield each item's result, in order, reporting progress.

    ``crashed`` gives the result of an item that keeps killing its process on a cluster, from the
    reason. Without it, such an item is an error.
    """
    branch = progress.branch()
    if runtime.scheduler:
        results = on_cluster(function, items, runtime.scheduler, progress, crashed)
    else:
        results = map_ahead(lambda item: function(item, branch), items, threads, branch.cancel)
    progress.step(task, 0, len(items))
    with closing(results):
        for done, result in enumerate(results, 1):
            yield result
            progress.step(task, done, len(items))


def each_slide(
    function: Callable[[Source, Progress], Result],
    sources: Sequence[Source],
    runtime: Runtime,
    progress: Progress,
) -> Iterator[SlideResult[Result]]:
    """Yield each slide's `SlideResult`.

    Two run at once, so that opening overlaps encoding. A small image cannot keep more than one
    core busy, so of those each core gets its own.
    """
    threads = worker_count() + 1 if all(map(_is_small_image, sources)) else 2
    attempt, logged = partial(_attempt, function), {""}
    results = map_parallel("Slides", attempt, sources, runtime, progress, threads, _crashed)
    with closing(results):
        for result in results:
            if result.traceback not in logged:
                logged.add(result.traceback)
                _LOG.error("%s: %s\n%s", result.source.slide_id, result.note, result.traceback)
            yield result


def _crashed(source: Source, reason: str) -> SlideResult[Any]:
    return SlideResult(source, "failed", note=f"{source.path.name} {reason}")


def _is_small_image(source: Source) -> bool:
    return (
        formats.known_suffix(source.path.name) in (*formats.PICTURE, *formats.TIFF)
        and source.path.is_file()
        and source.path.stat().st_size < _SMALL_IMAGE_BYTES
    )


def _attempt(
    function: Callable[[Source, Progress], Result], source: Source, progress: Progress
) -> SlideResult[Result]:
    try:
        progress.check()
        return SlideResult(source, "ok", function(source, progress))
    except NoTissueError as error:
        return SlideResult(source, "no tissue", note=str(error))
    except Exception as error:  # One bad slide must not end a batch.
        if isinstance(error, SetupError) or is_disk_full(error):
            raise
        return _failure(source, error)


def _failure(source: Source, error: Exception) -> SlideResult[Any]:
    if not is_bug(error):
        return SlideResult(source, "failed", note=explain(error))
    note = f"{explain(error)} (This looks like a bug: please report the traceback in the terminal.)"
    # Without the message, which may name the slide, so that one bug is logged once.
    frames = "".join(traceback.format_tb(error.__traceback__))
    trace = f"Traceback (most recent call last):\n{frames}{type(error).__name__}"
    return SlideResult(source, "failed", note=note, traceback=trace)
