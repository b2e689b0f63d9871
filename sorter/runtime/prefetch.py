"""A bounded `Executor.map`, which Python 3.12 lacks."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor
from itertools import islice


def prefetch[Item, Result](
    executor: Executor, function: Callable[[Item], Result], items: Iterable[Item], depth: int
) -> Iterator[Result]:
    """At most `depth` results are computed ahead of the consumer."""
    futures = (executor.submit(function, item) for item in items)
    pending = deque(islice(futures, depth))
    while pending:
        result = pending.popleft().result()
        pending.extend(islice(futures, 1))
        yield result
