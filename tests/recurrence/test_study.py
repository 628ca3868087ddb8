"""The FOMC article's study, shortened, and its remaining procedures."""

import runpy
from pathlib import Path

import pandas as pd
import pytest

import bayesseq as bs
from tests.recurrence.cases import reference_turns
from tests.support import real

SCRIPT = Path(__file__).parents[2] / "models" / "recurrent_multinomial.py"


@pytest.mark.filterwarnings("ignore:Separation:bayesseq.ModelWarning")  # two meetings are few for 16 lags by role
def test_the_study_writes_every_table_and_figure(tmp_path):
    runpy.run_path(str(SCRIPT))["main"](real("fomc/turns.csv").parents[1], tmp_path, quick=True)
    assert {path.stem for path in tmp_path.glob("*.png")} == {f"figure_{number}" for number in range(1, 6)}
    tables = {path.stem: pd.read_csv(path, index_col=0) for path in tmp_path.glob("*.csv")}
    basic = tables["table_4"]
    assert basic.loc["lag(1)", "8"] < 0 < basic.loc["lag(2)", "8"]
    assert basic.loc["test_log_likelihood", "8"] > basic.loc["test_log_likelihood", "1"]
    assert tables["table_5"].loc["chi2", "13"] > 0
    assert tables["table_2_baselines"].index[0].startswith("recurrence")
    assert (tables["appendix_b"]["bias"].abs() < tables["appendix_b"]["width"]).all()
    assert "differ from the published" in (tmp_path / "differences.txt").read_text()


def test_ranges_and_skipped_lags_are_selected_by_criteria_and_tests():
    formulas = ["lag(2)", "lag(1, 2)", "lag(1, 2) + recent(3:5)"]
    fits = {each: bs.RecurrentMultinomial(reference_turns(), each, baseline="shared").fit("mle") for each in formulas}
    for criterion in ("aic", "bic"):
        assert bs.compare(fits, criterion).index[-1] == "lag(2)"
    test = bs.compare(fits, "lrt").loc["lag(1, 2)"]
    assert (test["against"], test["df"]) == ("lag(2)", 1)
    assert test["p"] < 1e-6
