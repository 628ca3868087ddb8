"""Every verb of one model, timed. A family lists `VERBS = {name: Workload(...)}`, run by `./run bench verbs_NAME`.

A verb that does not refit must take no longer than the default NUTS fit, or two seconds. Wall time decides that, so
the machine should be quiet. `--only criteria save` times just those verbs, `--only plain` those that do not refit,
and `--only refits` the others.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import numpy as np
import pymc as pm

import bayesseq as bs
from bayesseq.inference.posterior import Posterior
from bayesseq.workflow import fitting
from tests.benchmarks.harness import peak_gigabytes

QUIET = {"progressbar": False, "random_seed": 1}


@dataclass(frozen=True)
class Workload:
    read: Callable  # () -> the data frames, which is not timed
    model: Callable  # the frames -> a model
    analyses: dict = field(default_factory=dict)  # the family's own that do not refit, as functions of the NUTS fit
    brief: tuple = ()  # refits that would take too long, and get a short run that shows their pace


def seconds_of(function, repeat_below=10.0):
    """Wall seconds, CPU seconds and the result. A quick call is repeated, since the first also loads compiled code."""
    for _ in range(2):
        wall, cpu = time.perf_counter(), time.process_time()
        result = function()
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        if cpu > repeat_below:
            break
    return wall, cpu, result


def draw(figure):
    figure.canvas.draw()
    plt.close(figure)


def plain_verbs(workload, frames, fit, folder):
    def fresh():
        """Without what earlier verbs have cached."""
        return type(fit)(fit.model, fit.values, fit.record, fit.errors, fit.statistics)

    model = fit.model
    verbs = {
        "model": lambda: repr(workload.model(frames)),
        "build": model.build,
        "idata": lambda: fresh().idata,
        "summary": lambda: fresh().summary(),
        "summary(all)": lambda: fresh().summary(all=True),
        "criteria": lambda: fresh().criteria(),
        "predict": lambda: fresh().predict(),
        "at": lambda: model.at(next(fit.draws())).predict(),
        "simulate": lambda: fresh().simulate(20, random_seed=1),
        "prior check": lambda: model.check(random_seed=1),
        "check": lambda: draw(fresh().check(random_seed=1).plot()),
        "data plot": lambda: draw(model.data.plot()),
        "plot": lambda: draw(fresh().plot()),
        "report": lambda: fresh().report(folder / "report.html"),
        "save": lambda: fresh().save(folder / "fit.nc"),
        "load": lambda: bs.load(folder / "fit.nc"),
    }
    return verbs | {name: lambda each=each: each(fresh()) for name, each in workload.analyses.items()}


def through_pymc(model, brief):
    short = {"draws": 20, "tune": 20, "chains": 1, "nuts": {"max_treedepth": 3}, "compute_convergence_checks": False}
    with model.build():
        idata = pm.sample(**short if brief else {"chains": 2}, cores=1, random_seed=1, quiet=True)
    if brief:
        return "40 draws of at most 7 steps"
    names = [p.name for p in model.parameters if p.headline]
    return f"least ESS {az.summary(idata, var_names=names or None)['ess_bulk'].min():,.0f}"


def tempering(model, brief):
    if not brief:
        return model.fit("tempering", **QUIET).describe()[3]
    posterior, rng = Posterior(model), np.random.default_rng(1)  # a fit this short would be retried at length
    transport = model.find_transport(posterior, posterior.start(model.starts(rng, None)[0]))
    ladder = fitting._temper(posterior, [transport], fitting.Settings(draws=4, tune=4, chains=1), rng)[2]["ladder"]
    return f"24 of the 6,400 sweeps, ending with {len(ladder['powers'])} rungs"


def validation(model, brief):
    by, method = "session" if model.data.n_sessions > 1 else "time", "map" if brief else "nuts"
    return f"by {by} and {method}, {bs.cross_validate(model, by, method=method, **QUIET).n_failed} folds failed"


def refits(model, brief):
    verbs = {method: partial(model.fit, method, **QUIET) for method in ("map", "mle", "laplace")}
    longer = {"tempering": tempering, "cross_validate": validation, "pm.sample": through_pymc}
    return verbs | {verb: partial(function, model, verb in brief) for verb, function in longer.items()}


def time_verbs(name, workload, only=None):
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    frames, model = (frames := workload.read()), workload.model(frames)
    model.fit("map", **QUIET)

    def wanted(verb, kind):
        return not only or verb in only or kind in only

    def show(verb, function, limit):
        if wanted(verb, "plain" if limit else "refits"):
            wall, cpu, result = seconds_of(function, 10.0 if limit else 3.0)
            remark = "OVER" * (wall > limit) if limit else result if isinstance(result, str) else ""
            print(f"  {verb:<16}{wall:7.2f} s{cpu:7.2f} CPU  {remark}", flush=True)

    print(f"{name}: {model.data.size()}", flush=True)
    if not only or set(only) - {"refits", *refits(model, ())}:
        wall, cpu, fit = seconds_of(lambda: workload.model(frames).fit(**QUIET))
        print(f"  {'nuts':<16}{wall:7.2f} s{cpu:7.2f} CPU  {fit.convergence}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            for verb, function in plain_verbs(workload, frames, fit, Path(folder)).items():
                show(verb, function, budget := max(2.0, wall))
        if model.data.n_sessions >= 5 and wanted("predict unseen", "plain"):
            train, test = model.data.split(test=0.2)
            show("predict unseen", partial(model.refitted_to(train).fit(**QUIET).predict, test), budget)
    for verb, function in refits(model, workload.brief).items():
        show(verb, function, None)
    print(f"  peak memory {peak_gigabytes():.1f} GB")
