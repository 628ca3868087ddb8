"""Every public function refuses the wrong kind of thing with an error of our own."""

import inspect

import pandas as pd
import pytest

import bayesseq as bs

FUNCTIONS = {
    f"{space.__name__}.{name}": function
    for space in (bs, bs.recurrence, bs.relational, bs.counts, bs.hmm)
    for name in space.__all__
    if inspect.isfunction(function := getattr(space, name))
    and next(iter(inspect.signature(function).parameters)) in ("fit", "fits", "model", "turns", "table", "predictions")
}


@pytest.fixture(scope="module")
def things():
    model, truth = bs.recurrence.example()
    return {"fit": model.at(truth), "model": model, "frame": pd.DataFrame({"x": ["a"]}), "path": "fit.nc"}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_the_wrong_first_argument_is_refused(things, name):
    first, *others = inspect.signature(FUNCTIONS[name]).parameters.values()
    required = {each.name: 1 for each in others if each.default is each.empty and each.kind != each.VAR_KEYWORD}
    for kind in things.keys() - {first.name}:
        with pytest.raises((bs.ModelError, bs.DataError)):
            FUNCTIONS[name](things[kind], **required)


@pytest.mark.parametrize("scale", [0, -1, bs.Prior("HalfNormal", sigma=1)])
def test_pooling_needs_a_positive_scale(things, scale):
    with pytest.raises(bs.ModelError, match="positive number"):
        bs.pool([things["fit"]] * 2, sd_prior=scale)
