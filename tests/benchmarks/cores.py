"""What needs a quiet machine: the gain from a second core, and the answer to Ctrl-C. Both are in wall time."""

import time
import warnings

from tests.benchmarks import counts, hmm, recurrence, relational
from tests.interrupting import ENDLESS, interrupted

RACED = recurrence.RACES | relational.RACES | hmm.RACES | counts.RACES
LARGE = """
from tests.benchmarks.recurrence import meetings, of_meetings
model = of_meetings("lag(1:16)", meetings(1_000, 200, 20, 2_000, 16)[0])
of_meetings("lag(1)", meetings(3, 50, 4, 5, 1)[0]).fit("map")
"""


def two_cores():
    warnings.simplefilter("ignore")
    for name, race in RACED.items():
        frames, seconds = race.read(), []
        race.model(frames).fit(draws=10, tune=10, chains=1, progressbar=False)
        for cores in (1, 2):
            start = time.perf_counter()
            race.model(frames).fit(cores=cores, progressbar=False, random_seed=1)
            seconds.append(time.perf_counter() - start)
        print(f"{name}: {seconds[0]:.1f} s on one core, {seconds[1] / seconds[0]:.2f} of that on two", flush=True)


def ctrl_c():
    for name, call in ENDLESS.items():
        print(f"Ctrl-C, {name}: {interrupted(call)[0]:.2f} s; target under 2")
    for name, call, after in (("map", "model.fit('map')", 3), ("nuts", "model.fit(tune=10**4)", 25)):
        print(f"Ctrl-C, {name} on 200,000 turns: {interrupted(call, LARGE, after)[0]:.2f} s; target under 2")


TIMINGS = {"two_cores": two_cores, "ctrl_c": ctrl_c}
