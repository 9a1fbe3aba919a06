"""Reading and writing beside the network, with a bounded amount in flight."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor


def map_ahead[Item, Result](
    function: Callable[[Item], Result],
    items: Iterable[Item],
    workers: int = 1,
    setup: Callable[[], None] | None = None,
) -> Generator[Result]:
    """Like `map`, but `workers` threads work on the next items while the caller has this one."""
    pending: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(workers, initializer=setup) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
