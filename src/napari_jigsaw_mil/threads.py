"""Run a function over a stream of items in threads, with bounded look-ahead."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def usable_cores() -> int:
    """Return the cores that this process may use, which a scheduler may have restricted."""
    affinity = getattr(os, "sched_getaffinity", None)
    return len(affinity(0)) if affinity else os.cpu_count() or 1


def worker_count() -> int:
    """Return the cores that one job spreads over. Past 16, Python's own lock is the limit."""
    return min(usable_cores(), 16)


def share_cores() -> None:
    """Have torch's idle threads sleep soon. This takes effect only before torch is imported.

    They spin by default, which makes training twenty times slower beside another busy program.
    """
    os.environ.setdefault("GOMP_SPINCOUNT", "1000")


def map_ahead(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int,
    stop: Callable[[], None] = lambda: None,
) -> Generator[Result, None, None]:
    """Yield results in order.

    Closing the generator drops the work that has not started, and calls ``stop`` to hurry the rest.
    """
    if workers <= 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(workers, thread_name_prefix="jigsaw-mil")
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) >= 2 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop()
        pool.shutdown(cancel_futures=True)
