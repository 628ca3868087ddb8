import numpy as np
import pytest

from bayesseq.core.batches import pointwise_at_each
from bayesseq.workflow.particles import _proposed
from tests.recurrence.cases import CASES


@pytest.mark.parametrize("size", [1, 2, 7])
def test_the_proposal_matches_dense_algebra(size):
    rng = np.random.default_rng(size)
    factor = np.tril(rng.normal(size=(5, size, size)) * rng.integers(2, size=(5, size, size)))
    root, (pull, noise) = rng.normal(size=(size, size)), rng.normal(size=(2, 5, size))
    lower = np.linalg.cholesky(np.eye(size) + factor.mT @ root @ root.T @ factor)
    inverse = np.linalg.inv(lower)
    variates, log_det = _proposed(factor, root @ root.T, pull, noise)
    np.testing.assert_allclose(variates, np.vecmat(np.matvec(inverse, np.vecmat(pull, factor)) + noise, inverse))
    np.testing.assert_allclose(log_det, np.linalg.slogdet(lower)[1], atol=1e-12)


def test_a_batch_gives_what_single_calls_do():
    model, rng = CASES["RecurrentMultinomial"](), np.random.default_rng(0)
    stacks = [rng.normal(size=(3, *shape)) for shape in model.likelihood.shapes]
    singly = [model.pointwise(each) for each in zip(*stacks, strict=True)]
    np.testing.assert_array_equal(pointwise_at_each(model.likelihood, stacks, len(model.units)), singly)
