"""Run one function over many items on a Dask cluster, whose workers may die.

Dask gives a dead worker's items to the next worker, so an item that crashes would kill them all
in turn. Here an item that was begun and never ended is tried again in a process of its own.
"""

import pickle
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from napari_jigsaw_mil.errors import JigsawError, SetupError
from napari_jigsaw_mil.progress import Progress

# A batch queue can take minutes to start the first worker. A restarted one is back in seconds.
FIRST_WORKER_WAIT_S = 600
LOST_WORKERS_WAIT_S = 60
_ASK_EVERY_S = 1
_CHILD = (
    "import sys; sys.path[:0] = sys.argv[2:]; "
    "from napari_jigsaw_mil.parallel.cluster import run_stored; run_stored(sys.argv[1])"
)

Item = TypeVar("Item")
Result = TypeVar("Result")


def check_workers(address: str, check: Callable[[], Result]) -> list[Result]:
    """Return what a function gives on each worker that has joined so far."""
    with _connect(address) as client:
        return list(client.run(check).values())


def on_cluster(
    function: Callable[[Item, Progress], Result],
    items: Sequence[Item],
    address: str,
    progress: Progress,
    crashed: Callable[[Item, str], Result] | None = None,
) -> Generator[Result, None, None]:
    """Yield each item's result, in order. That of one that crashes comes from ``crashed``."""
    with _connect(address) as client:
        from distributed import KilledWorker

        watch = _WorkerWatch(client, address, progress)
        shared = client.submit(_unchanged, _Opaque(function), pure=False)
        submit = partial(client.submit, _run, shared, pure=False)
        names = [f"jigsaw-mil-{uuid.uuid4().hex}" for _ in items]
        futures = [submit(_Opaque(item), name) for item, name in zip(items, names, strict=True)]
        for item, name, future in zip(items, names, futures, strict=True):
            try:
                result = watch.result(future)
            except KilledWorker:  # Dask also blames the items that only waited on dying workers.
                result = _last_try(watch, submit(_Opaque(item), name))
            if isinstance(result, _Crash):
                if crashed is None:
                    raise JigsawError(f"A job {result.reason}")
                result = crashed(item, result.reason)
            yield result
            future.release()


def _connect(address: str) -> Any:
    try:
        from distributed import Client
    except ImportError as error:
        raise SetupError('--scheduler needs Dask: pip install "distributed".') from error
    try:
        return Client(address, timeout=20, set_as_default=False)
    except (OSError, ValueError) as error:
        raise SetupError(f"No Dask scheduler answers at {address}. Check the address.") from error


class _WorkerWatch:
    """Waits for results for as long as there are workers to give them."""

    def __init__(self, client: Any, address: str, progress: Progress) -> None:
        self._client, self._address, self._progress = client, address, progress
        self._asked_at = self._seen_at = time.monotonic()
        self._had_workers, self._said = bool(client.nthreads()), False

    def result(self, future: Any) -> Any:
        try:
            while not future.done():
                self._progress.check()
                time.sleep(0.05)
                if time.monotonic() - self._asked_at > _ASK_EVERY_S:
                    self._check_workers()
            return future.result()
        except CancelledError as error:
            raise self._stopped("has stopped answering") from error

    def _check_workers(self) -> None:
        self._asked_at = time.monotonic()
        try:
            workers = self._client.nthreads()
        except OSError as error:
            raise self._stopped("has stopped answering") from error
        if workers:
            self._had_workers, self._seen_at = True, self._asked_at
            return
        limit = LOST_WORKERS_WAIT_S if self._had_workers else FIRST_WORKER_WAIT_S
        if self._asked_at - self._seen_at > limit:
            raise self._stopped(f"has had no workers for {limit} seconds")
        if not self._said:
            self._said = True
            self._progress.note(
                f"The cluster at {self._address} has no workers. Waiting {limit} seconds for one."
            )

    def _stopped(self, state: str) -> SetupError:
        return SetupError(
            f"The cluster at {self._address} {state}. See its logs, start it again, and repeat "
            "the command: finished slides and folds are kept."
        )


@dataclass(frozen=True)
class _Crash:
    """The result of an item that killed its process."""

    how: str

    @property
    def reason(self) -> str:
        return (
            f"killed the process that worked on it, twice ({self.how}). The workers may need "
            "more memory, or a file may be damaged: see their logs."
        )


def _last_try(watch: _WorkerWatch, future: Any) -> Any:
    from distributed import KilledWorker

    try:
        return watch.result(future)
    except KilledWorker:
        return _Crash("its worker died")


class _Opaque:
    """Keeps Dask from taking dataclasses apart in search of futures."""

    def __init__(self, value: Any) -> None:
        self.value = value


def _unchanged(value: _Opaque) -> _Opaque:
    return value


def _run(function: _Opaque, item: _Opaque, name: str) -> Any:
    """Run on a worker. The scheduler keeps the mark of an item whose worker dies."""
    from distributed import Event

    work, begun = partial(function.value, item.value), Event(name)
    again = begun.is_set()
    begun.set()
    try:
        return _in_own_process(work) if again else work(Progress())
    finally:
        begun.clear()


def _in_own_process(work: Callable[[Progress], Any]) -> Any:
    """Dask's workers are daemons, which `multiprocessing` does not allow to have children."""
    import cloudpickle

    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder) / "work").write_bytes(cloudpickle.dumps(work))
        status = subprocess.run([sys.executable, "-c", _CHILD, path, *sys.path]).returncode
        if not (answer := path.with_name("answer")).exists():
            return _Crash(f"exit status {status}")
        result, error = pickle.loads(answer.read_bytes())
    if error:
        raise error
    return result


def run_stored(path: str) -> None:
    """Do the work that `_in_own_process` stored, and store its result or its error."""
    import cloudpickle

    answer: tuple[Any, Exception | None]
    try:
        answer = pickle.loads(Path(path).read_bytes())(Progress()), None
    except Exception as error:  # noqa: BLE001  The worker raises it again.
        answer = None, error
    Path(path).with_name("answer").write_bytes(cloudpickle.dumps(answer))
