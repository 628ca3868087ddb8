"""NUTS, by nutpie, in whitened coordinates."""

from functools import cache
from typing import Any

import numba
import numpy as np

from bayesseq.core.kernel import cache_by_source
from bayesseq.inference.native import Density
from bayesseq.threads import n_cores

STATISTICS = {
    "diverging": "diverging",
    "energy": "energy",
    "lp": "logp",
    "n_steps": "n_steps",
    "step_size": "step_size",
    "tree_depth": "depth",
    "acceptance_rate": "mean_tree_accept",
}


@cache_by_source
def _keep_position(size: int, _: int, position: Any, draw: Any, table: Any) -> int:
    for i in range(size):
        draw[i] = position[i]
    return 0


@cache
def _expand_function() -> Any:
    doubles = numba.types.CPointer(numba.float64)
    return numba.cfunc(numba.int64(numba.uint64, numba.uint64, doubles, doubles, numba.types.voidptr), cache=True)(
        _keep_position
    )


def run_nuts(
    density: Density,
    rng: np.random.Generator,
    *,
    draws: int,
    tune: int,
    chains: int,
    target_accept: float,
    progressbar: bool,
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Draws (chains by draws by coordinates) from a density that is roughly standard normal, and their statistics."""
    import nutpie
    from nutpie.compile_pymc import CompiledPyMCModel

    # nutpie's public routes either recompile on every call or take the GIL for every gradient.
    model = CompiledPyMCModel(
        dims={},
        compiled_logp_func=density.function,
        compiled_expand_func=_expand_function(),
        initial_point_func=lambda seed: np.random.default_rng(seed).standard_normal(density.size),
        shared_data={},
        shared_var_keys={},
        user_data=density.table,
        n_expanded=density.size,
        shape_info=(["white"], None, [(density.size,)]),
        logp_func=density,
        expand_func=None,
        _n_dim=density.size,
        _shapes={"white": (density.size,)},
        _coords={},
    )
    sampler = nutpie.sample(
        model,
        draws=draws,
        tune=tune,
        chains=chains,
        cores=n_cores(),
        seed=int(rng.integers(2**63)),
        target_accept=target_accept,
        progress_bar=progressbar,
        return_raw_trace=True,
        blocking=False,  # when blocking, nutpie answers Ctrl-C with a partial trace
    )
    try:
        traces, statistics = sampler.wait().get_arrow_trace()
    except KeyboardInterrupt:
        sampler.cancel()
        raise

    def kept(batches: Any, name: str) -> np.ndarray:
        import pyarrow

        columns = (pyarrow.array(batch.column(name))[tune:] for batch in batches)
        return np.stack([(c.flatten() if name == "white" else c).to_numpy(zero_copy_only=False) for c in columns])

    white = kept(traces, "white").reshape(chains, draws, density.size)
    return white, {ours: kept(statistics, theirs) for ours, theirs in STATISTICS.items()}
