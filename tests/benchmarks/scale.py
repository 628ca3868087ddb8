"""The sizes that must work, and how cost grows with size.

A family lists `SIZES = {name: Size(...)}`, run by `./run bench size_NAME`, and `GROWTH = {name: function}`, run by
`./run bench growth_NAME`. The function takes a factor, 1 or 10, and returns a model with so many times the usual
sessions, session length or vocabulary. Each runs in a process of its own, which is stopped at the caps.
"""

import gc
import tempfile
import time
import tracemalloc
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

import bayesseq as bs
from bayesseq.inference.posterior import Posterior
from tests.benchmarks.harness import peak_gigabytes

MOST_GROWTH, MOST_GROWTH_OF_STEPS = 15, 3


@dataclass(frozen=True)
class Size:
    simulate: Callable  # () -> the data frames and the true values by label, which is not timed
    model: Callable  # the frames -> a model


def time_size(name, size):
    """From the frames to a `map` fit, and the verbs that follow it."""
    warnings.simplefilter("ignore")
    frames, truth = size.simulate()

    def timed(verb, function):
        start = time.process_time()
        result = function()
        print(f"  {verb:<10}{time.process_time() - start:7.1f} s, peak {peak_gigabytes():.1f} GB", flush=True)
        return result

    print(name, flush=True)
    model = timed("model", lambda: size.model(frames))
    fit = timed("map", partial(model.fit, "map", random_seed=1))
    table = fit.summary().loc[list(truth)]
    errors = (table["estimate"] - list(truth.values())) / table["se"]
    print(f"  {model.data.size()}; {len(truth)} true values within {errors.abs().max():.1f} standard errors")
    print(table.assign(truth=truth).loc[errors.abs().nlargest(2).index].to_string())
    print(*(f"  warning: {each}" for each in fit.warnings), sep="\n", end="\n" * bool(fit.warnings))
    try:
        timed("predict", fit.predict)
    except bs.ModelError as refusal:
        print(f"  predict is refused: {refusal}")
    timed("simulate", partial(fit.simulate, random_seed=1))
    with tempfile.TemporaryDirectory() as folder:
        timed("save", partial(fit.save, Path(folder, "fit.nc")))
        del fit, model  # or the peak would count two models
        gc.collect()
        timed("load", lambda: bs.load(Path(folder, "fit.nc")))


def gradient_cost(model, values):
    """CPU seconds of one gradient, and the bytes that it reads and allocates."""
    posterior = Posterior(model)
    position, density = posterior.unconstrain(values), posterior.full
    start, calls = time.process_time(), 0
    while (seconds := time.process_time() - start) < 0.5:
        density(position)
        calls += 1
    tracemalloc.start()
    density(position)
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return seconds / calls, allocated + sum(array.nbytes for array in density.arrays)


def time_growth(name, make):
    warnings.simplefilter("ignore")
    rows = []
    for factor in (1, 10):
        fit = make(factor).fit(cores=1, progressbar=False, random_seed=1)
        steps = fit.statistics["n_steps"].sum() / fit.summary()["ess_bulk"].min()
        rows.append([*gradient_cost(fit.model, next(fit.draws())), steps])
    seconds, memory, steps = np.divide(rows[1], rows[0])
    met = max(seconds, memory) <= MOST_GROWTH and steps <= MOST_GROWTH_OF_STEPS
    print(
        f"{name}: a gradient of {1e3 * rows[0][0]:.3f} ms grows {seconds:.1f} times, its {rows[0][1] / 1e6:.2f} MB "
        f"{memory:.1f} times, and {rows[0][2]:.1f} steps for an effective draw {steps:.1f} times: "
        f"{'met' if met else 'MISSED'}"
    )
