"""Threads that each take a whole piece of work.

A library that splits one sum between its threads rounds it differently for each number of them.
So libraries keep to one thread here, and results do not depend on the cores.
"""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Piece = TypeVar("Piece")
Result = TypeVar("Result")


def in_order(
    work: Callable[[Piece], Result], pieces: Iterable[Piece], threads: int
) -> Iterator[Result]:
    """Like `map`. It holds no more pieces than there are threads."""
    if threads == 1:
        yield from map(work, pieces)
        return
    running: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for piece in pieces:
            running.append(pool.submit(work, piece))
            if len(running) == threads:
                yield running.popleft().result()
        yield from (future.result() for future in running)
