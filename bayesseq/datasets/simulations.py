"""Each family's simulated example."""

import sys
from typing import Any

from bayesseq.core.contract import Contract
from bayesseq.errors import DataError, require_choice


def families() -> dict[str, Any]:
    """The packages that define a model and an `example`, by name."""
    packages = (sys.modules.get(kind.__module__.rpartition(".")[0]) for kind in Contract.kinds.values())
    found = {each.__name__.rpartition(".")[2]: each for each in packages if each and hasattr(each, "example")}
    return dict(sorted(found.items()))


def simulated(family: str, *, random_seed: int = 0) -> Any:
    """Data simulated from known values, for "recurrence", "relational", "counts" or "hmm".

    `bs.<family>.example()` gives the model of the same data, and those values.
    """
    require_choice("family", family, list(known := families()), DataError)
    return known[family].example(random_seed)[0].data
