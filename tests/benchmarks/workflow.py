import time
import warnings
from contextlib import contextmanager

import bayesseq as bs
from tests.support import DATA


@contextmanager
def timed(name):
    cpu, wall = time.process_time(), time.perf_counter()
    with warnings.catch_warnings(action="ignore"):
        yield
    print(f"{name}: {time.perf_counter() - wall:.1f} s, {time.process_time() - cpu:.1f} CPU s", flush=True)


def workflow():
    from tests.workflow.test_studies import recurrence_model

    for pooled in (False, True):
        with timed(f"200 trials of calibration, {'pooled' if pooled else 'unpooled'}"):
            print(bs.calibrate(recurrence_model(pooled), 200, random_seed=1))
    turns = bs.Turns(DATA / "fomc/turns.csv")
    with timed("LOO of lag(1:k) for k up to 16"):
        models = {k: bs.RecurrentMultinomial(turns, f"lag(1:{k})") for k in range(1, 17)}
        print(bs.compare({k: model.fit("laplace", draws=1000, chains=1, random_seed=1) for k, model in models.items()}))
    with timed("five-fold validation of lag(1:8) by meeting"):
        print(*bs.cross_validate(models[8], folds=5, random_seed=1).notes, sep="\n")


TIMINGS = {"workflow": workflow}
