"""Embeddings, codes and scores of turns, as columns that the emissions of `bs.AbsorbingHMM` take."""

import copy
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from bayesseq.data.files import read_table
from bayesseq.data.table import Table, as_label, fold
from bayesseq.data.turns import Turns
from bayesseq.errors import DataError, ModelError, listing, require_count, warn
from bayesseq.measure.batches import Cache, answers
from bayesseq.measure.local import LocalEncoder
from bayesseq.measure.prompts import Codebook, as_codebook

LEAST_SCORE = 1e-6  # so that no turn rules a state out


def embed(
    turns: Any,
    encoder: Callable[[list[str]], Any] | None = None,
    *,
    text: str = "text",
    prefix: str = "embedding",
    dimensions: int | None = None,
    batch_size: int = 32,
    cache: Cache = True,
    progressbar: bool = True,
) -> Any:
    """Add columns `embedding_1`, `embedding_2` and so on, for `bs.hmm.Gaussian`.

    `encoder(texts)` returns a vector for each text; by default it is `LocalEncoder()`. `dimensions` keeps so many
    principal components of these turns, so embed all turns together. Other arguments are as for `code`.
    """
    encoder, table = LocalEncoder() if encoder is None else encoder, table_of(turns, text)
    dimensions = None if dimensions is None else require_count("dimensions", dimensions)
    _require_new(table, [f"{prefix}_1"], "prefix")
    values, record = _run(
        encoder, encoder, _vector, texts_of(table, text), {"task": "embed"}, batch_size, cache, progressbar
    )
    if len({len(each) for each in values if each is not None}) > 1:
        raise ModelError("The encoder returned vectors of different lengths. Make them all as long.")
    matrix = _stacked(values)
    if dimensions is not None:
        from sklearn.decomposition import PCA

        filled = ~np.isnan(matrix[:, 0])
        if dimensions > (most := min(matrix[filled].shape)):
            raise ModelError(f"dimensions={dimensions} is more than these embeddings have. Use {most} at most.")
        components = PCA(dimensions, svd_solver="covariance_eigh").fit(matrix[filled])
        matrix = (matrix - components.mean_) @ components.components_.T
        record["variance_kept"] = float(components.explained_variance_ratio_.sum())
    return _with_columns(turns, table, {f"{prefix}_{k}": each for k, each in enumerate(matrix.T, 1)}, record)


def code(
    turns: Any,
    codebook: Mapping[str, str] | Iterable[str],
    coder: Callable[[list[str], Codebook], Any],
    *,
    text: str = "text",
    column: str = "code",
    batch_size: int = 16,
    cache: Cache = True,
    progressbar: bool = True,
) -> Any:
    """Add a column with each turn's label from the codebook, for `bs.hmm.Codes`.

    Parameters
    ----------
    turns
        `bs.Turns`, which gives `Turns`, or any table, which gives a pandas frame.
    codebook
        Each label's description.
    coder
        `coder(texts, codebook)` returns for each text a label, or a score for each label, of which the highest wins.
    cache
        True for the user's cache folder, a file, or False. A callable of your own is cached once it has a
        `description`: any JSON that you change whenever its answers would.
    """
    table, codebook = table_of(turns, text), as_codebook(codebook)
    _require_new(table, [column], "column")
    labels, record = labels_of(texts_of(table, text), codebook, coder, batch_size, cache, progressbar)
    return _with_columns(turns, table, {column: pd.array(labels, dtype="str")}, record)


def score(
    turns: Any,
    states: Mapping[str, str] | Iterable[str],
    coder: Callable[[list[str], Codebook], Any],
    *,
    text: str = "text",
    prefix: str = "score",
    batch_size: int = 16,
    cache: Cache = True,
    progressbar: bool = True,
) -> Any:
    """Add a column `score_<state>` for each named state, for `bs.hmm.Scores`. A turn's are positive and sum to 1.

    `coder(texts, states)`, or its method `scores` if it has one, returns for each text a number of 0 or more for each
    state, in order or by name. Other arguments are as for `code`.
    """
    table, codebook = table_of(turns, text), as_codebook(states)
    _require_new(table, names := [f"{prefix}_{state}" for state in codebook], "prefix")
    ask: Any = getattr(coder, "scores", coder)
    values, record = _run(
        coder,
        lambda batch: ask(batch, dict(codebook)),
        lambda reply: _shares(reply, codebook),
        texts_of(table, text),
        {"task": "score", "codebook": codebook},
        batch_size,
        cache,
        progressbar,
    )
    return _with_columns(turns, table, dict(zip(names, _stacked(values).T, strict=True)), record)


def provenance(measured: Any) -> list[dict[str, Any]]:
    """How each set of columns was measured: the model, its revision, the prompt and the codebook.

    Takes what `embed`, `code` or `score` returned, or a model or fit of it. A saved fit keeps this.
    """
    data = (
        measured
        if isinstance(measured, pd.DataFrame)
        else getattr(getattr(measured, "model", measured), "data", measured)
    )
    return copy.deepcopy(getattr(data, "state" if isinstance(data, Turns) else "attrs", {}).get("measured", []))


def table_of(turns: Any, text: str) -> Table:
    return turns.main if isinstance(turns, Turns) else read_table(turns, "turns", [text], [text])


def texts_of(table: Table, text: str) -> list[str]:
    """An empty string where there is none."""
    values = table[str(table.column_for("text", text, required=True))]
    return ["" if missing else as_label(value) for value, missing in zip(values, values.isna(), strict=True)]


def labels_of(
    texts: list[str], codebook: Codebook, coder: Any, batch_size: int, cache: Cache, progressbar: bool
) -> tuple[list[Any], dict[str, Any]]:
    by_folded = {fold(label): label for label in codebook}

    def clean(reply: Any) -> str | None:
        if isinstance(reply, Mapping) or np.ndim(reply):
            return list(codebook)[int(np.argmax(shares))] if (shares := _shares(reply, codebook)) else None
        return None if reply is None else by_folded.get(fold(as_label(reply)))

    task = {"task": "code", "codebook": codebook}
    return _run(coder, lambda batch: coder(batch, dict(codebook)), clean, texts, task, batch_size, cache, progressbar)


def _run(
    model: Any,
    ask: Callable[[list[str]], Any],
    clean: Callable[[Any], Any],
    texts: list[str],
    task: dict[str, Any],
    batch_size: int,
    cache: Cache,
    progressbar: bool,
) -> tuple[list[Any], dict[str, Any]]:
    """Each text's value or None, and the record of how they came about."""
    if not callable(model):
        raise ModelError(
            f"{model!r} cannot be called. Give a function, or a model such as bs.measure.LocalCoder(name)."
        )
    if not any(texts):
        raise DataError("No turn has any text. Check the column named by text=.")
    # A function's name does not change when its body does, so it cannot key a cache.
    if (description := getattr(model, "description", None)) is None and not isinstance(cache, bool):
        raise ModelError("To cache a callable of your own, give it a version: my_coder.description = 'rules, v1'.")
    try:
        identity = json.loads(
            json.dumps(task | {"by": description or getattr(model, "__name__", type(model).__name__)})
        )
    except TypeError as error:
        raise ModelError(f"The model's description must be JSON: {error}.") from error
    options: Any = {"batch_size": batch_size, "cache": description is not None and cache, "progressbar": progressbar}
    found = answers(ask, clean, list(filter(None, texts)), identity, **options)
    values = [found[each].value if each else None for each in texts]
    n_empty, unusable = texts.count(""), [each for each in texts if each and found[each].value is None]
    wanted = {"code": "a label of the codebook", "score": "a number of 0 or more for each state"}.get(task["task"])
    if len(unusable) == len(texts) - n_empty:
        raise ModelError(f"No answer was usable. Each must be {wanted or 'a vector of finite numbers'}.")
    if unusable:
        warn(f"{len(unusable):,} turns got no usable answer, and are left as gaps, such as {unusable[0][:60]!r}.")
    if n_empty:
        warn(f"{n_empty:,} turns have no text, and are left as gaps.")
    served = sorted({each.served_by for each in found.values() if each.served_by})
    if len({each.partition(" (")[0] for each in served}) > 1:
        warn(f"The answers came from several models: {listing(served)}. Name a pinned one, or use a new cache=.")
    return values, identity | {"n_gaps": n_empty + len(unusable)} | ({"served_by": served} if served else {})


def _vector(reply: Any) -> list[float] | None:
    try:
        vector = np.asarray(reply, dtype=float)
    except (TypeError, ValueError):
        return None
    return vector.tolist() if vector.ndim == 1 and len(vector) and np.isfinite(vector).all() else None


def _shares(reply: Any, codebook: Codebook) -> list[float] | None:
    if hasattr(reply, "items"):
        by_name = {fold(name): value for name, value in reply.items()}
        reply = [by_name.get(fold(label)) for label in codebook]
    values = np.array(_vector(reply) or [])
    if len(values) != len(codebook) or values.min() < 0 or not 0 < values.sum() < np.inf:
        return None
    shares = np.maximum(values / values.sum(), LEAST_SCORE)
    return (shares / shares.sum()).tolist()


def _stacked(rows: list[Any]) -> np.ndarray:
    gap = [np.nan] * len(next(filter(None, rows)))
    return np.array([row or gap for row in rows])


def _require_new(table: Table, names: Iterable[str], argument: str) -> None:
    if taken := sorted(set(map(fold, names)) & set(map(fold, table.frame.columns))):
        raise DataError(f"{table.source} already has a column '{taken[0]}'. Choose another name with {argument}=.")


def _with_columns(turns: Any, table: Table, columns: dict[str, Any], record: dict[str, Any]) -> Any:
    _require_new(table, columns, "prefix")
    frame = pd.concat([table.frame, pd.DataFrame(columns, index=table.frame.index)], axis=1)
    records = [*provenance(turns), {"columns": list(columns)} | record]
    if not isinstance(turns, Turns):
        frame.attrs["measured"] = records
        return frame
    by = record["by"].get("model", "a callable") if isinstance(record["by"], dict) else record["by"]
    prepared = [*turns.state.get("prepared", []), f"{listing(columns, 2)}: model-labelled, by {by}"]
    main = Table(frame, table.source).take(np.argsort(turns.input_position))
    return turns.restore(
        turns.tables | {"main": main}, turns.options, turns.state | {"measured": records, "prepared": prepared}
    )
