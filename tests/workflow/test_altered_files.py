"""Saved fits that are well formed, checksum and all, but whose settings, shapes, codes or types were changed."""

import io
import json
from contextlib import suppress
from functools import cache

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

import bayesseq as bs
from bayesseq.workflow import saving
from tests.test_saved_fits import EXPECTED, SAVED

pytestmark = pytest.mark.filterwarnings("ignore")

ODD = [None, True, -1, 0, 3, 10**9, 10**30, 0.5, np.nan, "", "x", "1", [], [0, 0], ["x"], {}, {"1": -5}, {"1": 10**6}]
ARRAYS = [
    lambda array: array[..., :-1],
    lambda array: array[:0],
    lambda array: array[0],
    lambda array: np.repeat(array, 2, axis=-1),
    lambda array: array.astype("float32"),
    lambda array: array.astype("int64"),
    lambda array: array.astype(str),
    lambda array: array * -1.0,
    lambda array: array * np.nan,
    lambda array: array + 1e300,
]


@cache
def original(name):
    return xr.load_datatree(SAVED / name)


def places(node):
    """Each container in nested JSON, with a key of it. The ends of a list stand for all of it."""
    for key in node if isinstance(node, dict) else {0, len(node) - 1} if node else ():
        yield node, key
        if isinstance(node[key], dict | list):
            yield from places(node[key])


def change_description(tree, description, pick):
    node, key = pick(list(places(description)))
    old = node[key]
    near = [old[:-1], old + old[-1:], old[::-1]] if isinstance(old, list) else []
    node[key] = pick([*near * 3, *ODD])
    if pick([False] * 7 + [True]):
        del node[key]


def replace_array(tree, group, name, array):
    own = xr.Variable([f"odd_{axis}" for axis in range(np.ndim(array))], array)
    same = np.shape(array) == tree[group][name].shape
    tree[group].dataset = tree[group].to_dataset().assign({name: (tree[group][name].dims, array) if same else own})


def change_array(tree, description, pick):
    group, name = pick([(g, n) for g in tree for n in tree[g].data_vars if not n.startswith("table_")])
    with suppress(IndexError):  # a single number has no axis to change
        replace_array(tree, group, name, pick(ARRAYS)(tree[group][name].data))


def change_table(tree, description, pick):
    name = f"table_{pick(list(description['sources']))}"
    frame = pd.read_parquet(io.BytesIO(tree["bayesseq"][name].data))
    column, odd, row = pick(list(frame)), pick([None, -1, 0, 10**9, 0.5, np.inf, "x"]), frame.index == frame.index[-1]
    changes = [
        lambda: frame.assign(**{column: frame[column].astype(object).mask(row, odd).infer_objects()}),
        lambda: frame.assign(**{column: odd}),
        lambda: frame.drop(columns=column),
        lambda: frame.iloc[: pick([0, 1, len(frame) // 2])],
        lambda: pd.concat([frame, frame]),
    ]
    replace_array(tree, "bayesseq", name, saving._parquet(pick(changes)()))


def altered(name, pick):
    tree = original(name).copy()
    description = json.loads(tree["bayesseq"].attrs["description"])
    pick([change_description, change_description, change_array, change_table])(tree, description, pick)
    text = json.dumps(description)
    tree["bayesseq"].attrs = {"description": text, "sha256": saving._checksum(text, tree)}
    return tree


def open_and_use(name, tree):
    with suppress(bs.DataError, bs.ModelError):
        with saving._blaming(SAVED / name):
            fit = saving.from_tree(tree, SAVED / name)
        repr(fit.model), repr(fit.model.data), fit.summary()
        if not fit.is_point:
            fit = bs.Fit.at_values(fit.model, next(fit.draws()))
        fit.criteria(), fit.predict(), fit.simulate(random_seed=1)


@pytest.mark.parametrize("name", EXPECTED)
@settings(derandomize=True, database=None, deadline=None, max_examples=25)
@given(st.data())
def test_only_our_own_errors_come_out(name, data):
    open_and_use(name, altered(name, lambda choices: choices[data.draw(st.integers(0, len(choices) - 1))]))


@pytest.mark.parametrize(
    ("kind", "part", "change", "message"),
    [
        ("PAR", ("model", "options"), {"order": 10**9}, "is above 200"),
        ("AbsorbingHMM", ("model", "options"), {"states": 10**9}, "states"),
        ("PEWMA", ("data", "state"), {"history": {"1": -5}}, "whole numbers of rows"),
    ],
)
def test_settings_are_checked_as_when_the_model_was_made(kind, part, change, message, tmp_path):
    tree = original(f"format-1-{kind}.nc").copy()
    description = json.loads(tree["bayesseq"].attrs["description"])
    description[part[0]][part[1]] |= change
    text = json.dumps(description)
    tree["bayesseq"].attrs = {"description": text, "sha256": saving._checksum(text, tree)}
    tree.to_netcdf(tmp_path / "fit.nc")
    with pytest.raises((bs.DataError, bs.ModelError), match=message):
        bs.load(tmp_path / "fit.nc")
