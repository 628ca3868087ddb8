import gc
import weakref

import numpy as np
import pytest

import bayesseq as bs
from bayesseq.workflow import garbage
from tests.hmm.support import reference_model, reference_params


@pytest.fixture(autouse=True)
def without_automatic_collection():
    gc.disable()
    yield
    gc.enable()


def test_a_replicates_model_is_freed_at_once():
    model = reference_model()
    other = model.with_data(model.simulate(params=reference_params(), random_seed=1))
    other.process(next(model.at(reference_params()).draws())).outcome_scores()
    alive = weakref.ref(other)
    del other
    assert alive() is None


@pytest.mark.parametrize("grown", [False, True])
def test_repeated_fits_free_their_models_once_memory_has_grown(grown, monkeypatch):
    model, truth = bs.relational.example()
    seen, alive = [], []

    def candidate(data):
        alive.append(sum(each() is not None for each in seen))
        seen.append(weakref.ref(data))
        return model.with_data(data)

    monkeypatch.setattr(garbage, "_resident", lambda: 1e9 * 2.0 ** (len(seen) * grown))
    monkeypatch.setattr(garbage.collect_if_grown, "level", 1e9)
    bs.calibrate(model, 3, params=truth, candidates={"same": candidate}, method="map", random_seed=1)
    np.testing.assert_array_equal(alive, [0, 0, 0] if grown else [0, 1, 2])
