"""Freeing models and data sets that refer to themselves.

Python collects cycles by the number of objects and not by their size, so gigabytes of arrays could wait for ever.
"""

import gc

import psutil

GROWTH, LEAST_GROWTH = 1.25, 300e6  # the latter in bytes


class Collector:
    """Call it between the repeats of a task. A collection takes half a second, so it waits until memory has grown."""

    def __init__(self) -> None:
        self.level = _resident()

    def __call__(self) -> None:
        if _resident() > GROWTH * self.level + LEAST_GROWTH:
            gc.collect()
            self.level = _resident()


def _resident() -> int:
    return psutil.Process().memory_info().rss


collect_if_grown = Collector()
