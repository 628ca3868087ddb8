"""Between the parameters' own values and what is shown: centred contrasts, derived quantities, and the DataTree."""

from typing import Any

import numpy as np
import xarray as xr

from bayesseq.core import graph
from bayesseq.core.contract import Contract
from bayesseq.core.parameters import Values


def reported(model: Contract, values: Values, *, centred: bool = True) -> Values:
    """Values with any leading dimensions, with each set of contrasts centred, and the derived quantities."""
    shown = dict(values)
    for p in model.parameters:
        if centred and p.contrasts is not None:
            means = p.set_means(values[p.name])
            shown[p.name] = values[p.name] - means[..., p.contrasts]
            if p.absorber:
                shown[p.name][..., p.absorber[0]] += means[..., :-1] @ p.absorber[1]
    return shown | {each.name: each.compute(values) for each in model.derived}


def dataset(model: Contract, arrays: Values, leading: tuple[str, ...] = ("chain", "draw")) -> xr.Dataset:
    """Arrays with the model's dimensions. One that the model does not know gets dimensions of its own."""
    known = {each.name: tuple(each.coords) for each in [*model.parameters, *model.derived]}
    variables: dict[str, Any] = {}
    for name, array in arrays.items():
        own = tuple(f"{name}_dim_{axis}" for axis in range(array.ndim - len(leading)))
        variables[name] = (*leading, *known.get(name, model.value_dims[: len(own)] if name == "y" else own)), array
    sizes = {dim: size for dims, array in variables.values() for dim, size in zip(dims, array.shape, strict=True)}
    labels = model.coords
    return xr.Dataset(variables, {dim: np.array(labels.get(dim, range(size))) for dim, size in sizes.items()})


def parts(model: Contract, values: Values) -> Values:
    """The free variables behind a parameter with priors of several kinds, which PyMC needs to find in a posterior."""
    return {
        part.name: values[variable.name].reshape(*values[variable.name].shape[:2], -1)[..., positions]
        for variable in model.blueprint.variables
        if len(variable.parts) > 1
        for part, positions in zip(variable.parts, graph.part_positions(variable), strict=True)
    }
