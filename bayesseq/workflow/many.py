"""Many fits, through joblib. One that fails is counted, and never drawn again."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields
from itertools import chain
from typing import Any

import joblib
import numpy as np

from bayesseq import threads
from bayesseq.errors import ModelError, SamplingWarning, muted, require_choice, suggestion, warn
from bayesseq.progress import progress
from bayesseq.workflow.fit import Fit
from bayesseq.workflow.fitting import METHODS, Settings
from bayesseq.workflow.garbage import collect_if_grown

MOST_R_HAT, MOST_DIVERGENT = 1.05, 0.01  # beyond these, a fit counts as failed


@dataclass(frozen=True)
class Failure:
    message: str


def fit_settings(method: str, options: dict[str, Any]) -> Settings:
    """Checked settings for repeated fits."""
    require_choice("method", method, METHODS)
    known = [each.name for each in fields(Settings)]
    if unknown := sorted(set(options) - set(known)):
        raise ModelError(f"'{unknown[0]}' is not an option of fit(). {suggestion(unknown[0], known)}")
    return Settings(**options)


def require_usable(fit: Fit) -> None:
    found = fit.convergence
    if found and not (found.r_hat <= MOST_R_HAT and found.divergences <= MOST_DIVERGENT * fit.n_draws):
        raise RuntimeError("the sampler did not converge")
    if not fit.record.get("converged", True):
        raise RuntimeError("the search for the mode did not converge")


def attempt(
    function: Callable[..., Any], task: Sequence[Any], rng: np.random.Generator, cores: int | None = None
) -> Any:
    collect_if_grown()
    try:
        with muted(), np.errstate(all="ignore"), threads.using(cores):
            return function(*task, rng)
    except (ValueError, ArithmeticError, RuntimeError, MemoryError) as error:
        return Failure(f"{type(error).__name__}: {error}")


def run_many(
    function: Callable[..., Any],
    tasks: Sequence[Sequence[Any]],
    rng: np.random.Generator,
    *,
    what: str,
    n_jobs: int | None,
    progressbar: bool,
) -> list[Any]:
    """`function(*task, rng)` for each task, or a `Failure`. Each has its own stream, so `n_jobs` changes nothing."""
    calls = [(function, task, stream) for task, stream in zip(tasks, rng.spawn(len(tasks)), strict=True)]
    # Workers find the compiled code on disk if one of many tasks has run here first.
    first = [attempt(*call) for call in calls[: len(calls) > 8]]
    cores = None if joblib.effective_n_jobs(n_jobs) == 1 else 1  # a fit takes every core, unless fits run in parallel
    delayed = (joblib.delayed(attempt)(*call, cores) for call in calls[len(first) :])
    rest = joblib.Parallel(n_jobs, return_as="generator")(delayed)
    return list(progress(chain(first, rest), what, total=len(calls), shown=progressbar))


def failure_notes(results: Sequence[Any], what: str, *, tolerated: float = 0.0) -> list[str]:
    """A line on the failures, if any. It is also a warning above the tolerated share, and an error if all failed."""
    messages = Counter(each.message for each in results if isinstance(each, Failure))
    if not messages:
        return []
    note = f"{messages.total()} of {len(results)} {what} failed, most often with {messages.most_common(1)[0][0]}"
    if messages.total() == len(results):
        raise ModelError(f"All {note.split(' of ', 1)[1]}")
    if messages.total() > tolerated * len(results):
        warn(note, SamplingWarning)
    return [note]
