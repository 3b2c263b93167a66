"""Run one function over slides or folds, here or on a Dask cluster."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, Literal, TypeVar

from napari_jigsaw_mil import formats
from napari_jigsaw_mil.cohort.discovery import Source
from napari_jigsaw_mil.errors import NoTissueError, SetupError, explain, is_disk_full
from napari_jigsaw_mil.progress import Progress
from napari_jigsaw_mil.settings import Runtime
from napari_jigsaw_mil.threads import map_ahead, worker_count

_SMALL_IMAGE_BYTES = 2 * 2**20

Item = TypeVar("Item")
Result = TypeVar("Result")


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    """What became of one slide: a result, or the reason that there is none."""

    source: Source
    status: Literal["ok", "no tissue", "failed"]
    result: Result | None = None
    note: str = ""


def spread(
    task: str,
    function: Callable[[Item, Progress], Result],
    items: Sequence[Item],
    runtime: Runtime,
    progress: Progress,
    threads: int = 1,
) -> Iterator[Result]:
    """Yield each item's result, in order, reporting progress."""
    branch = progress.branch()
    if runtime.scheduler:
        results = _on_cluster(function, items, runtime.scheduler, progress)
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
) -> Iterator[Outcome[Result]]:
    """Yield each slide's outcome.

    Two run at once, so that opening overlaps encoding. A small image cannot keep more than one
    core busy, so of those each core gets its own.
    """
    threads = worker_count() + 1 if all(map(_is_small_image, sources)) else 2
    return spread("Slides", partial(_attempt, function), sources, runtime, progress, threads)


def _is_small_image(source: Source) -> bool:
    return (
        formats.known_suffix(source.path.name) in (*formats.PICTURE, *formats.TIFF)
        and source.path.is_file()
        and source.path.stat().st_size < _SMALL_IMAGE_BYTES
    )


def _attempt(
    function: Callable[[Source, Progress], Result], source: Source, progress: Progress
) -> Outcome[Result]:
    try:
        progress.check()
        return Outcome(source, "ok", function(source, progress))
    except NoTissueError as error:
        return Outcome(source, "no tissue", note=str(error))
    except Exception as error:  # One bad slide must not end a batch.
        if isinstance(error, SetupError) or is_disk_full(error):
            raise
        return Outcome(source, "failed", note=explain(error))


def _on_cluster(
    function: Callable[[Item, Progress], Result],
    items: Sequence[Item],
    address: str,
    progress: Progress,
) -> Generator[Result, None, None]:
    """Dask runs a lost worker's items again, and the cache lets them resume."""
    try:
        from distributed import Client
    except ImportError as error:
        raise SetupError('--scheduler needs Dask: pip install "distributed".') from error
    try:
        client = Client(address, timeout=20, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SetupError(f"No Dask scheduler answers at {address}. Check the address.") from error
    with client:
        shared = client.submit(_unchanged, _Opaque(function), pure=False)
        for future in [client.submit(_remote, shared, _Opaque(item), pure=False) for item in items]:
            while not future.done():
                progress.check()
                time.sleep(0.05)
            yield future.result()
            future.release()


class _Opaque:
    """Keeps Dask from taking dataclasses apart in search of futures."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unchanged(value: _Opaque) -> _Opaque:
    return value


def _remote(function: _Opaque, item: _Opaque) -> Any:
    return function.value(item.value, Progress())
