"""Independent calls of compiled code, spread over the cores. Results keep their order, so they never depend on it."""

import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import batched

import joblib
from threadpoolctl import ThreadpoolController

WORTH_A_THREAD, BATCH_SECONDS = 1e-4, 5e-3  # a shorter call is mostly Python, which holds the GIL
TRIAL_BATCHES, LEAST_BUSY = 16, 1.35  # with fewer cores busy, threads mostly queue for the GIL, and are slower than one
LONG_CALL = 0.1  # too long to wait for a second
_CORES: ContextVar[int | None] = ContextVar("cores", default=None)
_pools, _all_cores = cache(ThreadpoolController), cache(joblib.cpu_count)


def n_cores() -> int:
    return _CORES.get() or _all_cores()


@contextmanager
def using(cores: int | None) -> Iterator[None]:
    """Our threads use so many cores (or as before), and BLAS one: more only spin, and would change the last digits."""
    token = _CORES.set(cores or _CORES.get())
    try:
        with _pools().limit(limits=1, user_api="blas"):
            yield
    finally:
        _CORES.reset(token)


def spread[T, R](function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """`map`, in threads once the first calls show that they would pay, and while they do. Few results wait."""
    items, cores, seconds = iter(items), n_cores(), 0.0
    for item in items:
        start = time.thread_time()
        result = function(item)
        previous, seconds = seconds, time.thread_time() - start
        yield result
        if cores > 1 and (min(previous, seconds) > WORTH_A_THREAD or seconds > LONG_CALL):
            break
    else:
        return

    def run(batch: tuple[T, ...]) -> list[R]:
        _CORES.set(1)
        return [function(item) for item in batch]

    pool, waiting = ThreadPoolExecutor(cores), deque[Future[list[R]]]()
    wall, cpu = time.perf_counter(), time.process_time()
    try:
        for number, batch in enumerate(batched(items, 1 + int(BATCH_SECONDS / seconds))):
            waiting.append(pool.submit(copy_context().run, run, batch))
            if len(waiting) > cores:
                yield from waiting.popleft().result()
            if number > TRIAL_BATCHES and time.process_time() - cpu < LEAST_BUSY * (time.perf_counter() - wall):
                break
        while waiting:
            yield from waiting.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
    yield from map(function, items)
