import os
import subprocess
import sys

import numba
import numpy as np
import pytest

from bayesseq.core import choice
from bayesseq.core.vectormath import exp_of, log_of
from tests.recurrence.cases import CASES


def test_exp_and_log_match_the_c_library():
    rng = np.random.default_rng(0)
    exponents = np.concatenate(
        [rng.uniform(-707, 708, 20_000), rng.normal(0, 1e-3, 1000), [0, -np.inf, np.inf, np.nan, -800, 800]]
    )
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(exp_of(exponents), np.exp(exponents), rtol=5e-16)
        values = np.concatenate([np.exp(exponents), [5e-324, 1e-310, -1, 1.7e308]])
        np.testing.assert_allclose(log_of(values), np.log(values), rtol=5e-16)


@pytest.mark.skipif(not numba.config.BOUNDSCHECK, reason="needs NUMBA_BOUNDSCHECK=1")
def test_bounds_are_checked_when_that_is_asked_for():
    likelihood = CASES["RecurrentMultinomial"]().likelihood
    index = likelihood.index._replace(entry_node=likelihood.index.entry_node + np.uint32(10**6))
    with pytest.raises(IndexError):
        choice.forward(*map(np.zeros, likelihood.shapes), index)


def test_a_kernels_private_copies_are_never_called_from_elsewhere(tmp_path):
    """A private copy may have lost an unused argument, so a plain numba function must not be linked to it."""
    (tmp_path / "copies.py").write_text(
        "import numba, numpy as np\n"
        "from bayesseq.core.kernel import kernel\n"
        "from bayesseq.core import choice\n"
        "from tests.recurrence.cases import CASES\n"
        "likelihood = CASES['RecurrentMultinomial']().likelihood\n"
        "arguments = *map(np.zeros, likelihood.shapes), likelihood.index\n"
        "outer = numba.njit(lambda a, b, index: choice.forward(a, b, index)[0].sum(), cache=True)\n"
        "assert abs(choice.forward_total(*arguments)[0][0] - outer(*arguments)) < 1e-8\n"
    )
    for _ in ("compiles", "loads"):
        subprocess.run(
            [sys.executable, "-c", "import copies"], env=os.environ | {"PYTHONPATH": str(tmp_path)}, check=True
        )


def test_editing_a_kernel_in_another_file_never_runs_old_code(tmp_path):
    header = "from bayesseq.core.kernel import kernel\n"
    (tmp_path / "outer.py").write_text(f"{header}from inner import value\n@kernel\ndef twice(): return 2 * value()\n")
    for number in (1, 25):
        (tmp_path / "inner.py").write_text(f"{header}@kernel\ndef value(): return {number}\n")
        command = [sys.executable, "-c", "import outer; print(outer.twice())"]
        assert subprocess.check_output(command, cwd=tmp_path, text=True).strip() == str(2 * number)
