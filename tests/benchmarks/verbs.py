"""Every verb of one model, timed. A family lists `VERBS = {name: Workload(...)}`, run by `./run bench verbs_NAME`.

A verb that does not refit must take no longer than the default NUTS fit, or two seconds. Wall time decides that, so
the machine should be quiet. `--only criteria save` times just those verbs, and `--only plain` those that do not refit.
"""

import tempfile
import time
import warnings
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import arviz as az
import matplotlib.pyplot as plt
import pymc as pm

import bayesseq as bs
from tests.benchmarks.harness import peak_gigabytes

QUIET = {"progressbar": False, "random_seed": 1}


@dataclass(frozen=True)
class Workload:
    read: Callable  # () -> the data frames, which is not timed
    model: Callable  # the frames -> a model
    analyses: dict = field(default_factory=dict)  # the family's own that do not refit, as functions of the NUTS fit
    skip: tuple = ()  # refits that would take too long to be worth timing


def seconds_of(function, repeat_below=3.0):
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


def refits(model):
    def through_pymc():
        with model.build():
            idata = pm.sample(chains=2, cores=1, random_seed=1, quiet=True)
        names = [p.name for p in model.parameters if p.headline]
        return f"least ESS {az.summary(idata, var_names=names or None)['ess_bulk'].min():,.0f}"

    by = "session" if model.data.n_sessions > 1 else "time"
    verbs = {method: lambda method=method: model.fit(method, **QUIET) for method in ("map", "mle", "laplace")}
    return verbs | {
        "tempering": lambda: model.fit("tempering", **QUIET),
        "cross_validate": lambda: bs.cross_validate(model, by, **QUIET),
        "pm.sample": through_pymc,
    }


def time_verbs(name, workload, only=None):
    warnings.simplefilter("ignore")
    plt.switch_backend("Agg")
    frames, model = (frames := workload.read()), workload.model(frames)
    model.fit("map", **QUIET)
    wall, cpu, fit = seconds_of(lambda: workload.model(frames).fit(**QUIET))
    budget = max(2.0, wall)
    print(f"{name}: {model.data.size()}; {fit.convergence}\n  {'nuts':<16}{wall:7.2f} s{cpu:7.2f} CPU", flush=True)

    def wanted(verb, refit=False):
        return verb in only or ("plain" in only and not refit) if only else verb not in workload.skip

    def show(verb, function, limit):
        if wanted(verb, refit=limit is None):
            wall, cpu, result = seconds_of(function)
            remark = result if verb == "pm.sample" else "OVER" * (wall > (limit or wall))
            print(f"  {verb:<16}{wall:7.2f} s{cpu:7.2f} CPU  {remark}", flush=True)

    with tempfile.TemporaryDirectory() as folder:
        for verb, function in plain_verbs(workload, frames, fit, Path(folder)).items():
            show(verb, function, budget)
    if model.data.n_sessions >= 5 and wanted("predict unseen"):
        train, test = model.data.split(test=0.2)
        trained = model.refitted_to(train).fit(**QUIET)
        show("predict unseen", lambda: trained.predict(test), budget)
    for verb, function in refits(model).items():
        show(verb, function, None)
    print(f"  peak memory {peak_gigabytes():.1f} GB")
