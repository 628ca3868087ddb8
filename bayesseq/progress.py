"""One progress bar for everything but NUTS, which has nutpie's."""

import sys
from collections.abc import Iterable
from typing import Any


def progress(items: Iterable[Any] | None, what: str, *, total: int | None = None, shown: bool = True) -> Any:
    """A plain-text bar that needs no notebook widgets. It shows only to a person, and only if the work is slow."""
    from tqdm import tqdm

    watched = sys.stderr.isatty() or "ipykernel" in sys.modules
    return tqdm(items, what, total, leave=False, delay=1.0, disable=not (shown and watched))
