"""What the package raises and warns with, and the small checks that raise it."""

import contextlib
import difflib
import functools
import numbers
import warnings
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any

import numpy as np
import psutil


class DataError(ValueError):
    """A table or file cannot be used as given."""


class ModelError(ValueError):
    """A formula, prior or option cannot be used as given."""


class SamplingWarning(UserWarning):
    """A fit may not be trustworthy."""


class ModelWarning(UserWarning):
    """The data or an assumption is doubtful."""


_NOT_THE_USERS = (str(Path(__file__).parent), functools.__file__[:-3], contextlib.__file__[:-3])  # for decorators
_MUTED = ContextVar("muted", default=False)


@contextmanager
def muted() -> Iterator[None]:
    """Keep back our own warnings, in this thread alone, while simulated or resampled data are handled."""
    token = _MUTED.set(True)
    try:
        yield
    finally:
        _MUTED.reset(token)


def warn(message: str, category: type[Warning] = ModelWarning) -> None:
    """Warn at the user's line, however deep in the package the cause was found."""
    if not _MUTED.get():
        warnings.warn(message, category, skip_file_prefixes=_NOT_THE_USERS, stacklevel=2)


def listing(items: Iterable[Any], most: int = 8) -> str:
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def suggestion(name: str, known: Iterable[Any]) -> str:
    """A sentence with the nearest known name, or else with the choices."""
    by_folded = {str(each).casefold(): str(each) for each in known}
    close = difflib.get_close_matches(str(name).casefold(), list(by_folded), n=1)
    return f"Did you mean '{by_folded[close[0]]}'?" if close else f"Choose from: {listing(by_folded.values(), 20)}."


def require_choice(argument: str, value: Any, choices: Sequence[Any], error: type[Exception] = ModelError) -> None:
    if not any(isinstance(value, type(choice)) and value == choice for choice in choices):
        raise error(f"{argument}={value!r} is not an option. Use one of {listing(map(repr, choices), 20)}.")


def require_kind(verb: str, value: Any, kind: type, wanted: str) -> None:
    if not isinstance(value, kind):
        raise ModelError(f"{verb}() takes {wanted}, and was given a {type(value).__name__}.")


def require_count(argument: str, value: Any, least: int = 1, error: type[Exception] = ModelError) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral) or int(value) < least:
        raise error(f"{argument}={value!r} cannot be used. Give a whole number, {least} or more.")
    return int(value)


def require_share(argument: str, value: Any) -> float:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < 1):
        raise ModelError(f"{argument}={value!r} cannot be used. Give a number between 0 and 1, such as 0.95.")
    return float(value)


def interval_ends(ci_prob: Any) -> list[float]:
    """The shares below the two ends of a central interval."""
    half = require_share("ci_prob", ci_prob) / 2
    return [0.5 - half, 0.5 + half]


def generator(random_seed: Any) -> np.random.Generator:
    try:
        return np.random.default_rng(random_seed)
    except (TypeError, ValueError):
        raise ModelError(f"random_seed={random_seed!r} cannot be used. Give a whole number, 0 or more.") from None


def require_memory(n_bytes: float, cause: str, remedy: str) -> None:
    """Refuse an allocation above half of the free memory."""
    if n_bytes > 1e8 and n_bytes > (free := psutil.virtual_memory().available) / 2:
        raise ModelError(f"{cause} needs about {n_bytes / 1e9:.1f} GB, and {free / 1e9:.1f} GB is free. {remedy}")
