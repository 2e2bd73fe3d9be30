"""Parallel work whose results come back in order, in bounded memory."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_in_order(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    workers: int,
    weigh: Callable[[Item], int] = lambda _: 1,
    budget: int | None = None,
) -> Generator[Result, None, None]:
    """Like `map`, on threads. Items started and not yet taken weigh at most `budget` together.

    One item is always allowed, however heavy. Closing the generator cancels what has not begun.
    """
    limit = 2 * workers if budget is None else budget
    started: deque[tuple[Future[Result], int]] = deque()
    held = 0
    pool = ThreadPoolExecutor(workers, thread_name_prefix="shardkit")
    try:
        for item in items:
            weight = weigh(item)
            while started and held + weight > limit:
                future, freed = started.popleft()
                held -= freed
                yield future.result()
            started.append((pool.submit(function, item), weight))
            held += weight
        while started:
            yield started.popleft()[0].result()
    finally:
        pool.shutdown(cancel_futures=True)
