"""A fit as one netCDF file: the DataTree, the data as Parquet bytes, and one JSON description. Opening runs no code."""

import hashlib
import io
import json
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import fields, is_dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from bayesseq.core.contract import Contract
from bayesseq.core.priors import Prior
from bayesseq.data.base import SessionData
from bayesseq.data.table import Table, as_label
from bayesseq.data.unpacking import allowance, read_parquet, require_room
from bayesseq.errors import DataError, ModelError, muted, require_memory
from bayesseq.workflow.fit import Fit

FORMAT = 1
_OWN_GROUPS = ("posterior", "observed_data", "sample_stats", "log_likelihood", "bayesseq")
OPTION_TYPES: dict[str, Callable[..., Any]] = {"Prior": Prior}


def saved_option[T: type](kind: T) -> T:
    """Let instances of a dataclass stand among a model's options. Its fields must be options themselves."""
    OPTION_TYPES[kind.__name__] = kind
    return kind


def _encode(value: Any) -> Any:
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    if isinstance(value, Prior):
        return {"__type__": "Prior", "distribution": value.distribution, **value.arguments}
    if is_dataclass(value) and type(value).__name__ in OPTION_TYPES:
        return {"__type__": type(value).__name__, **{each.name: getattr(value, each.name) for each in fields(value)}}
    if isinstance(value, Mapping | pd.Series):
        return dict(value.items())
    if isinstance(value, range | set | frozenset | pd.Index):
        return list(value)
    raise ModelError(f"A {type(value).__name__} among the model's options cannot be saved. Use plain numbers and text.")


def _whole(digits: str) -> int | float:
    """NumPy would keep a longer integer as an object, which no kernel takes."""
    return int(digits) if abs(float(digits)) < 2**63 else float(digits)


def _decode(description: dict[str, Any]) -> Any:
    return OPTION_TYPES[description.pop("__type__")](**description) if "__type__" in description else description


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A temporary path that takes the place of `path` once it is written whole."""
    target = Path(path).expanduser().resolve()
    try:
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as folder:
            yield (temporary := Path(folder, target.name))
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            temporary.replace(target)
    except OSError as error:
        raise DataError(
            f"'{path}' could not be written ({error.strerror or error}), and any earlier file is as it was. "
            "Check that the folder exists, is writable and has room."
        ) from error


def _parquet(frame: pd.DataFrame) -> np.ndarray:
    import pyarrow

    frame = frame.copy(deep=False)
    for name in frame.columns[frame.dtypes == "object"]:
        try:
            pyarrow.array(frame[name], from_pandas=True)
        except pyarrow.ArrowException:  # a mixture, such as 7 and "Ann", is kept as the labels that it stands for
            frame[name] = frame[name].map(as_label, na_action="ignore")
    return np.frombuffer(frame.to_parquet(index=True), np.uint8)


def _checksum(description: str, tree: xr.DataTree) -> str:
    digest = hashlib.sha256(description.encode())
    for group in sorted(set(tree.children) & set(_OWN_GROUPS)):
        for name, variable in sorted(tree[group].variables.items(), key=lambda pair: str(pair[0])):
            array = variable.data
            digest.update(f"{name}{variable.dims}".encode())
            digest.update(
                np.ascontiguousarray(array).data if array.dtype.kind in "biuf" else repr(array.tolist()).encode()
            )
    return digest.hexdigest()


def save(fit: Fit, path: str | os.PathLike[str], *, log_likelihood: bool) -> None:
    model, data = fit.model, fit.model.data
    tables = data.unsorted_tables()
    description = {
        "format": FORMAT,
        "version": version("bayesseq"),
        "model": {"kind": type(model).__name__, "options": model.options, "learned": model.learned},
        "data": {"kind": type(data).__name__, "options": data.options, "state": data.state},
        "sources": {role: table.source for role, table in tables.items()},
        "record": fit.record,
    }
    arrays = {f"table_{role}": _parquet(table.frame) for role, table in tables.items()}
    arrays |= {f"error_{name}": error for name, error in fit.errors.items()}
    arrays |= {f"raw_{p.name}": fit.values[p.name] for p in model.parameters if p.contrasts is not None}
    tree = (fit.idata if log_likelihood or "idata" in vars(fit) else fit.tree(log_likelihood=False)).copy()
    if not log_likelihood and "log_likelihood" in tree:
        del tree["log_likelihood"]
    own = {name: ([f"{name}_dim_{axis}" for axis in range(np.ndim(each))], each) for name, each in arrays.items()}
    tree["bayesseq"] = xr.DataTree(xr.Dataset(own))  # without coordinates, which would be eight times the tables' size
    text = json.dumps(description, default=_encode)
    tree["bayesseq"].attrs = {"description": text, "sha256": _checksum(text, tree)}
    size = tree.nbytes
    require_memory(size, "Saving this fit", "Pass log_likelihood=False, or free some memory.")
    content = tree.to_netcdf(engine="h5netcdf")  # in memory, since HDF5 ends the process when a disk fills up
    with replacing(path) as temporary:
        temporary.write_bytes(content)


def load(path: str | os.PathLike[str]) -> Fit:
    """Open a fit that `Fit.save` wrote."""
    file = Path(path).expanduser()
    if not file.is_file():
        raise DataError(f"There is no file '{path}'. Check the path, which starts from the working directory.")
    with _blaming(file):
        _measure(file)
        return from_tree(xr.load_datatree(file, engine="h5netcdf"), file)


@contextmanager
def _blaming(file: Path) -> Iterator[None]:
    try:
        yield
    except (DataError, ModelError):
        raise
    except Exception as error:  # a damaged file can fail anywhere in HDF5, xarray, Arrow or JSON
        raise _damaged(file, f"{type(error).__name__}: {error}") from error


def _damaged(file: Path, cause: str) -> DataError:
    return DataError(f"{file.name} is damaged or is not a saved fit ({cause}). Restore it from a copy, or fit again.")


def _measure(file: Path) -> None:
    """`save` never compresses an array, and one that is compressed or was never filled can stand for any size."""
    import h5py

    sizes: list[int] = []
    with h5py.File(file) as root:
        root.visititems(lambda _, each: sizes.append(getattr(each, "nbytes", 0)))
    require_room(file.name, sum(sizes), allowance(file), "Load the file as it was saved, on a machine with room.")


def from_tree(tree: xr.DataTree, file: Path) -> Fit:
    if "bayesseq" not in tree:
        raise _damaged(file, "it holds no bayesseq model")
    own, text = tree["bayesseq"].to_dataset(), tree["bayesseq"].attrs["description"]
    if (found := json.loads(text)["format"]) != FORMAT:
        raise DataError(f"{file.name} has format {found}, and this bayesseq reads up to {FORMAT}. Upgrade bayesseq.")
    if own.attrs["sha256"] != _checksum(text, tree):
        raise _damaged(file, "its contents do not match their checksum")
    del tree["bayesseq"]
    saved = json.loads(text, object_hook=_decode, parse_int=_whole)
    fit = _fit(file, _model(file, saved, own), saved["record"], own, tree)
    # What would fail in a later verb fails now, as damage.
    _ = repr(fit.model), repr(fit.model.data), fit.model.coords, fit.describe(), fit.record["notes"].items()
    _ = [fit.record[key] + 0.0 for key in ("log_likelihood", "n_parameters") if fit.is_point]
    # Without its log-likelihood, `idata` is made when it is needed, unless the user had added to it.
    if "log_likelihood" in tree or not tree.identical(fit.tree(log_likelihood=False)):
        vars(fit)["idata"] = tree
        if "log_likelihood" not in tree and not fit.is_streamed:
            fit.attach_log_likelihood()
    return fit


def _model(file: Path, saved: dict[str, Any], own: xr.Dataset) -> Any:
    """Its options pass the constructor's checks again, as anyone could have written them and their checksum."""
    tables, data, model = {}, saved["data"], saved["model"]
    for role, source in saved["sources"].items():
        packed = io.BytesIO(own[f"table_{role}"].data)
        tables[role] = Table(read_parquet(packed, file.name, allowance(None), "Load it with more memory."), source)
    if model["kind"] not in Contract.kinds:
        raise ModelError(f"{file.name} holds a {model['kind']}. Import the module that defines it, then load.")
    kind: Any = Contract.kinds[model["kind"]]
    with muted():
        restored = SessionData.kinds[data["kind"]].restore(tables, data["options"], data["state"])
        return kind.reopened(restored, model["options"], model["learned"])


def _fit(file: Path, model: Any, record: dict[str, Any], own: xr.Dataset, tree: xr.DataTree) -> Fit:
    def checked(name: str, array: Any, shape: tuple[int, ...]) -> np.ndarray:
        if array.shape != shape or array.dtype != float or 0 in leading:
            raise _damaged(file, f"'{name}' does not fit the model")
        return array.data

    posterior = tree["posterior"].to_dataset()
    leading = posterior.sizes.get("chain", 1), posterior.sizes.get("draw", 1)
    values = {
        p.name: checked(p.name, posterior[p.name] if p.contrasts is None else own[f"raw_{p.name}"], leading + p.shape)
        for p in model.parameters
    }
    errors = {str(name).removeprefix("error_"): own[name].data for name in own if str(name).startswith("error_")}
    for each in [*model.parameters, *model.derived]:
        if errors and record["method"] in ("mle", "map"):
            checked(each.name, own[f"error_{each.name}"], tuple(map(len, each.coords.values())))
    if "log_likelihood" in tree:
        checked("log_likelihood", tree["log_likelihood"]["y"], (*leading, len(model.units)))
    sample_stats = tree["sample_stats"].data_vars if "sample_stats" in tree else {}
    return Fit(model, values, record, errors, {str(name): array.data for name, array in sample_stats.items()})
