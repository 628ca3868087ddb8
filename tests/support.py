"""Paths and small tools that many tests share."""

from pathlib import Path

import numpy as np
import pytest

REFERENCE = Path(__file__).parent / "reference"
DATA = Path(__file__).resolve().parents[2] / "shared" / "data"


def real(path):
    """A file of the real data, which is kept beside the checkout and not in it."""
    if not (DATA / path).exists():
        pytest.skip(f"needs the real data file {path} in ../shared/data")
    return DATA / path


def numerical_gradient(function, point, step=1e-5):
    return np.array(
        [(function(point + move) - function(point - move)) / (2 * step) for move in step * np.eye(len(point))]
    )
