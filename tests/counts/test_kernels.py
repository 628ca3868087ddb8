"""The kernels against the oracle and against numerical gradients. No model is compiled here."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special as exact

import bayesseq as bs
from bayesseq.counts import guide, special, walk
from bayesseq.errors import muted
from tests.counts import oracle
from tests.counts.cases import panel
from tests.support import numerical_gradient

FRAME = panel(3, 25, missing=(1, 7, 8, 24, 40))
FORMULA = "x + z + offset(log(exposure)) + (x | session)"
BETA = np.array([[0.3, -0.2], [0.1, -0.2], [0.5, -0.2]])
FILTERS = {
    "pewma": (bs.PEWMA, {}, [0.7], lambda y, eta, p: oracle.discounted(y, eta, p[0], True)),
    "poisson_gamma": (bs.PoissonGamma, {}, [0.7], lambda y, eta, p: oracle.discounted(y, eta, p[0], False)),
    "par": (bs.PAR, {"order": 2}, [0.4, 0.2, 0.4], lambda y, eta, p: oracle.par(y, eta, p[:-1])),
    "pests": (bs.PAR, {"variance": "pests"}, [0.3, 0.7], lambda y, eta, p: oracle.par(y, eta, p[:-1], True)),
}
WALKS = [(w, f) for w in ("gamma", "log") for f in ("negative_binomial", "poisson")]


def by_series(frame, beta):
    for (_, part), row in zip(frame.groupby("session"), beta, strict=True):
        yield part["count"].to_numpy(), (part[["x", "z"]] @ row + np.log(part["exposure"])).to_numpy()


def known(terms):
    joined = np.concatenate(list(terms))
    return joined[~np.isnan(joined)]


def assert_gradients(score, arguments, series, rtol=1e-6):
    weights = np.random.default_rng(0).uniform(0.5, 1.5, len(score.forward(*arguments, series)[0]))
    for place, gradient in enumerate(score.gradients(arguments, series, weights)[1]):

        def total(flat, place=place):
            moved = [*arguments[:place], flat.reshape(arguments[place].shape), *arguments[place + 1 :]]
            return weights @ score.forward(*moved, series)[0]

        if gradient.size:
            expected = numerical_gradient(total, arguments[place].ravel(), 1e-6)
            np.testing.assert_allclose(gradient.ravel(), expected, rtol=rtol, atol=rtol * (1 + np.abs(expected).max()))


@pytest.mark.parametrize("size", [1, 12], ids=["ordinary", "extreme"])
@pytest.mark.parametrize("name", FILTERS)
def test_filters_match_the_oracle_and_their_differences(name, size):
    kind, options, own, expected = FILTERS[name]
    formula = f"0 + {FORMULA}" if kind is bs.PAR else FORMULA
    model, arguments = kind(bs.Counts(FRAME), formula, **options), [size * BETA, np.array(own)]
    terms = known(expected(y, eta, arguments[1]) for y, eta in by_series(FRAME, size * BETA))
    np.testing.assert_allclose(model.pointwise(arguments), terms, rtol=1e-8 if size == 1 else 1e-5)
    assert_gradients(model.score, arguments, model.series)


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    st.lists(st.none() | st.just(0) | st.integers(0, 3000), min_size=3, max_size=25),
    st.floats(0.3, 0.999),
    st.integers(1, 30),
)
def test_any_pattern_of_zeros_and_gaps_matches_the_oracle(middle, omega, cut):
    y = np.array([*middle, 3, 1], dtype=float)
    counts, eta = bs.Counts(pd.DataFrame({"count": y})), np.zeros(len(y))
    model = bs.PoissonGamma(counts, "1")
    terms = model.pointwise([np.zeros((1, 0)), np.array([omega])])
    np.testing.assert_allclose(terms, known([oracle.discounted(y, eta, omega, False)]), rtol=1e-8, atol=1e-9)
    if cut < len(y):  # the later part of a split keeps its history
        later = model.with_data(counts.split(after=cut)[1]).pointwise([np.zeros((1, 0)), np.array([omega])])
        np.testing.assert_allclose(later, terms[model.units.row >= cut])
    shares = np.array([omega, 1 - omega])
    np.testing.assert_allclose(
        bs.PAR(counts, "1").pointwise([np.zeros((1, 1)), shares]), known([oracle.par(y, eta, shares[:1])]), rtol=1e-8
    )


def test_a_run_of_zeros_too_long_for_the_shape_to_be_held_stays_finite():
    counts = bs.Counts(pd.DataFrame({"count": [4] + [0] * 2000 + [2, 3]}))
    model, arguments = bs.PoissonGamma(counts, "1"), [np.zeros((1, 0)), np.array([0.5])]
    # The shape is 4 / 2^2001 and the rate 1, so the probability of a 2 is the shape over 2 * 2^2.
    assert model.pointwise(arguments)[-2] == pytest.approx(-2002 * np.log(2))
    assert_gradients(model.score, arguments, model.series)
    with muted():
        assert bs.PEWMA(counts, "1").pointwise(arguments).sum() == -np.inf


def walk_case(kind, family, size=1, **options):
    model = bs.IntegratedCounts(bs.Counts(FRAME), f"{FORMULA} + lasting(x)", walk=kind, family=family, **options)
    step = {"kappa": 6.0} if kind == "gamma" else {"sd_walk": 0.12}
    path = np.log(10) + np.random.default_rng(1).normal(0, 0.1, len(model.past_history))
    beta = np.column_stack([size * BETA, np.full(3, 0.05)])
    return model, [beta, np.array([*step.values()]), np.array([12.0] if family != "poisson" else []), path], step


@pytest.mark.parametrize("size", [1, 12], ids=["ordinary", "extreme"])
@pytest.mark.parametrize(("kind", "family"), WALKS)
def test_a_walk_and_its_counts_match_the_oracle(kind, family, size):
    model, arguments, step = walk_case(kind, family, size, level_0=9.0)
    paths, phi = arguments[3].reshape(3, -1), 12.0 if family != "poisson" else None
    pairs = zip(by_series(FRAME, size * BETA), paths, strict=True)
    terms = known(oracle.observation(y, eta + path, phi) for (y, eta), path in pairs)
    np.testing.assert_allclose(walk.SCORE.forward(*arguments, model.series)[0], terms, rtol=1e-8)
    before = np.column_stack([np.full(3, np.log(9)), paths[:, :-1]]).ravel() + 0.05 * FRAME["x"].to_numpy()
    steps = oracle.transition(arguments[3], before, **step)
    np.testing.assert_allclose(walk.DENSITY.forward(*arguments, model.series)[0], steps, rtol=1e-8, atol=1e-9)


@pytest.mark.parametrize("options", [{}, {"level_0": 9.0}, {"condition_on": 0}, {"condition_on": 4}], ids=str)
@pytest.mark.parametrize(("kind", "family"), WALKS)
def test_gradients_of_the_walks(kind, family, options):
    for size in (1, 8):
        model, arguments, _ = walk_case(kind, family, size, **options)
        assert_gradients(walk.SCORE, arguments, model.series)
        assert_gradients(walk.DENSITY, arguments, model.series, rtol=1e-5)
        assert_gradients(walk.SCORE, [*arguments[:3], np.zeros(0)], model.series, rtol=1e-5)
    model, arguments, _ = walk_case(kind, family, **options)
    variates = np.random.default_rng(2).standard_normal(len(arguments[3]))
    assert_gradients(guide.LAW.guide, [*arguments[:3], variates], model.guided_series)


@pytest.mark.parametrize("kind", ["gamma", "log"])
def test_the_guide_has_the_inverse_and_the_jacobian_that_it_claims(kind):
    model, (*arguments, path), _ = walk_case(kind, "negative_binomial")
    variates = guide.inverse(*arguments, path, model.guided_series)

    def place(each):
        return guide.forward(*arguments, each, model.guided_series)[0]

    np.testing.assert_allclose(place(variates)[:-1], path, rtol=1e-10)
    jacobian = numerical_gradient(lambda each: place(each)[:-1], variates)
    assert place(variates)[-1] == pytest.approx(np.linalg.slogdet(jacobian)[1], abs=1e-5)


@pytest.mark.parametrize("options", [{}, {"level_0": 2.0}, {"condition_on": 0}], ids=str)
def test_the_guide_follows_a_gamma_walk_through_death_and_revival(options):
    y = [0, 0, 3, 1, 0, 0, 0, 0, 2, 1, np.nan, 0, 0, 0, 0, 0, 0, np.nan, 0, 0]
    frame = pd.DataFrame({"count": y, "x": np.sin(np.arange(20))})
    model = bs.IntegratedCounts(bs.Counts(frame), "x + lasting(x)", **options)
    arguments, series = [np.array([[0.2, -0.1]]), np.array([1.5]), np.array([3.0])], model.guided_series

    def white_density(variates):
        """With its gradient, through the guide and the path's density."""
        placed, work = guide.forward(*arguments, variates, series)
        terms, slopes = walk.DENSITY.gradients([*arguments, placed[:-1].copy()], series, np.ones(len(variates)))
        return terms.sum() + placed[-1], guide.backward(np.append(slopes[3], 1), *arguments, variates, series, work)[3]

    lowest = []
    for variates in np.random.default_rng(0).standard_normal((4, len(model.past_history))):
        path = guide.forward(*arguments, variates, series)[0][:-1]
        np.testing.assert_allclose(guide.inverse(*arguments, path, series), variates, atol=1e-8)
        expected = numerical_gradient(lambda each: white_density(each)[0], variates)
        np.testing.assert_allclose(white_density(variates)[1], expected, atol=1e-5)
        lowest.append(path.min())
    assert min(lowest) < -1e9
    for size in (3.0, 13.0):  # levels that live on, out to the far tail
        assert_gradients(guide.LAW.guide, [*arguments, np.full(len(variates), size)], series, rtol=1e-5)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -1.0])
@pytest.mark.parametrize("name", ["kappa", "phi", "beta"])
def test_a_walk_s_simulator_returns_whatever_its_parameters(name, bad):
    model, arguments, _ = walk_case("gamma", "negative_binomial")
    arguments[["beta", "kappa", "phi"].index(name)][:] = bad
    counts = model.free_run(arguments, np.random.default_rng(0))
    assert ((counts >= 0) & (counts <= 1e12)).all()


@pytest.mark.parametrize("level_0", [None, 9.0])
@pytest.mark.parametrize(("kind", "family"), WALKS)
def test_the_level_filter_matches_a_fine_grid(kind, family, level_0):
    """On the model's own counts; and on counts that it does not suit, whose surprises reach far into its tails."""
    unsuited = bs.Counts(FRAME[FRAME["session"] == "s0"])
    model = bs.IntegratedCounts(unsuited, "x + lasting(z)", walk=kind, family=family, level_0=level_0)
    own = ({"kappa": 6.0} if kind == "gamma" else {"sd_walk": 0.12}) | ({} if family == "poisson" else {"phi": 12.0})
    params, grid = {"x": 0.1, "lasting(z)": 0.2} | own, np.linspace(0, 5.5, 500)
    for data, limit in ((model.simulate(params=params, random_seed=1), 0.02), (unsuited, 0.15)):
        y, x, z = data.to_frame()[["count", "x", "z"]].to_numpy().T
        expected = oracle.grid_filter(y, 0.1 * x, grid, level_0=level_0, drift=0.2 * z, **own)[0][model.units.row]
        ours = model.with_data(data).at(params).pointwise()[0, 0]
        np.testing.assert_allclose(ours, expected, atol=limit if kind == "gamma" else 0.02)


@pytest.mark.parametrize("phi", [None, 2.0])
@pytest.mark.parametrize(("kappa", "n_zeros"), [(1, 15), (4, 25), (20, 40)])
def test_the_filter_s_errors_do_not_add_up_in_a_run_of_zeros(kappa, n_zeros, phi):
    """Carried by one mode alone, the level ended 2 to 3 nats off."""
    y, own = np.array([5, 3, 2, 1, *[0] * n_zeros, 1, 2, 1]), {"phi": phi} if phi else {}
    family = "negative_binomial" if phi else "poisson"
    model = bs.IntegratedCounts(bs.Counts(pd.DataFrame({"count": y})), "1", level_0=5, family=family)
    errors = model.at(own | {"kappa": kappa}).pointwise()[0, 0] - oracle.dying_filter(y, kappa, 5, phi)
    assert max(np.abs(errors).max(), np.abs(errors.cumsum()).max()) < 0.65
    arguments = [np.zeros((1, 0)), np.array([float(kappa)]), np.array([*own.values()]), np.zeros(0)]
    assert_gradients(walk.SCORE, arguments, model.series, rtol=1e-5)


@pytest.mark.parametrize("phi", [0.3, 0.75, 2.0])
@pytest.mark.parametrize("step", [{"kappa": 1.0}, {"sd_walk": 0.15}], ids=["gamma", "log"])
def test_the_long_tail_that_a_small_phi_leaves_does_not_mislead_the_filter(step, phi):
    y = np.random.default_rng(0).negative_binomial(2, 2 / 42, 20).astype(float)
    model = bs.IntegratedCounts(bs.Counts(pd.DataFrame({"count": y})), "1", walk="gamma" if "kappa" in step else "log")
    grid = np.linspace(-3, 7.5, 600) if "kappa" in step else np.linspace(-6, 16, 400)
    expected = oracle.grid_filter(y, 0 * y, grid, phi=phi, **step)[0][1:]
    np.testing.assert_allclose(model.at(step | {"phi": phi}).pointwise()[0, 0], expected, atol=0.2)


@pytest.mark.parametrize("kind", ["gamma", "log"])
@pytest.mark.parametrize("history", [[3, 0, 0, 0, 0, 0, 0], [0], [40, 55, 38]], ids=["dying", "zero", "plain"])
def test_one_step_probabilities_sum_to_one(kind, history):
    top = 600
    rows = [(last, count) for last in range(top) for count in [*history, last]]
    counts = bs.Counts(pd.DataFrame(rows, columns=["session", "count"]))
    model = bs.IntegratedCounts(counts, "1", walk=kind, condition_on=len(history))
    assert np.exp(model.pointwise([np.zeros((1, 0)), np.array([0.3]), np.array([8.0])])).sum() == pytest.approx(
        1, abs=1e-4
    )


@pytest.mark.parametrize("x", [1e-9, 0.01, 0.9, 9.99, 10.0, 250.0, 1e6])
def test_special_functions(x):
    assert special.digamma_less_log(x) == pytest.approx(exact.digamma(x) - np.log(x), rel=1e-12, abs=1e-13)
    assert special.digamma_slope(x) == pytest.approx(x * exact.polygamma(1, x), rel=1e-12)
    assert special.rising(7.0, x) == pytest.approx(np.log1p(np.arange(7) / x).sum(), rel=1e-11, abs=1e-13)
    assert special.rising_slope(7.0, x) == pytest.approx(-(np.arange(7) / (x * (x + np.arange(7)))).sum(), rel=1e-8)
