import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from scipy.special import log_softmax, softmax

import bayesseq as bs
from bayesseq.hmm import indexing
from tests.hmm import oracle
from tests.hmm.support import CASES, WORDS, reference_frame, reference_model, reference_params, reference_turns
from tests.support import numerical_gradient

IN_PYTHON = pytensor.compile.Mode("py", "fast_compile")
OUTCOMES = {
    "unordered": {"outcomes": ["a", "b", "c"], "success": "c"},
    "ordered": {"outcomes": ["a", "b", "c"], "ordered": True},
    "nested": {"outcomes": {"no": ["a"], "yes": ["b", "c"]}, "success": "yes"},
}


def tiny(rng, n_states, kind, ending, size):
    """Every kind of emission and covariate at once, with coefficients of this size."""
    lengths = np.append(rng.integers(1, 5, 8), [3, 4, 4, 2])
    session = np.repeat(np.arange(len(lengths)), lengths)
    n, scores = len(session), [f"s{k}" for k in range(n_states)]
    frame = pd.DataFrame({"session": session, "x": rng.normal(size=n), "z": rng.normal(size=n), "g": session % 2})
    frame["code"] = np.resize(["p", "q", "r", None, "q"], n)
    frame["outcome"] = np.resize(["a", "b", None, "c", "b"], len(lengths))[session]
    frame[WORDS[:3]], frame[scores] = rng.poisson(0.8, (n, 3)), rng.random((n, n_states))
    emissions = [bs.hmm.TokenCounts(WORDS[:3], background=True, by="g"), bs.hmm.Codes("code"), bs.hmm.Gaussian("z")]
    formula = "x + lagged(z) + (0 + x | session)"
    model = bs.AbsorbingHMM(
        bs.Turns(frame),
        formula,
        emissions=[*emissions, bs.hmm.Scores(scores)],
        ending=ending,
        initial="g",
        **OUTCOMES[kind],
    )
    values = model.draw_parameters(1, None, rng)[0]
    return model, frame, values | {name: size * values[name] for name in ("beta", "beta_initial")}


def pieces(model, frame, values, kind):
    beta, pooled = pd.Series(values["beta"], model.design.labels), model.parameters[2].coords["term_session"]
    for session, rows in frame.groupby("session"):
        own = beta.add(pd.Series(values["beta_session"][session], pooled), fill_value=0).to_dict()
        x = pd.DataFrame({"Intercept": 1.0, "x": rows["x"], "lagged(z)": rows["z"].shift(fill_value=0)})
        each = [oracle.moves(own, row, model.states, kind, model.tree.absorbing) for row in x.to_dict("records")]
        emit = oracle.counted(rows[WORDS[:3]].to_numpy(), values["emission"][session % 2], values["state_share"])
        emit += oracle.counted(np.array([rows["code"] == code for code in "pqr"], int).T, values["emission_code"])
        emit += stats.norm.logpdf(rows[["z"]], values["emission_z"].T, values["emission_z_sd"].T)
        emit += np.log(rows[model.states].to_numpy())
        outcome = rows["outcome"].iloc[0]
        end = np.zeros(len(model.states)) if pd.isna(outcome) else each[-1][1][:, "abc".index(outcome)]
        start = log_softmax(np.log(values["initial"]) + session % 2 * values["beta_initial"])
        yield start, np.array([going for going, _ in each]), emit, end


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    st.integers(0, 10**6),
    st.sampled_from([2, 3, 5]),
    st.sampled_from(list(OUTCOMES)),
    st.sampled_from(["absorbing", "label"]),
    st.sampled_from([0.3, 20.0, 400.0]),
)
def test_likelihood_states_and_path_equal_enumeration(seed, n_states, kind, ending, size):
    model, frame, values = tiny(np.random.default_rng(seed), n_states, kind, ending, size)
    every, process = [oracle.path_scores(*each) for each in pieces(model, frame, values, kind)], model.process(values)
    expected = [np.logaddexp.reduce(scores) for _, scores in every]
    np.testing.assert_allclose(model.pointwise(model.arguments_at(values)), expected, rtol=1e-10, atol=1e-8)
    smoothed = np.vstack([np.tensordot(softmax(scores), np.eye(n_states)[paths], 1) for paths, scores in every])
    np.testing.assert_allclose(process.smoothed, smoothed, atol=1e-8)
    np.testing.assert_array_equal(process.likeliest_path(), np.concatenate([p[s.argmax()] for p, s in every]))


@pytest.mark.parametrize("size", [0.3, 20.0, 400.0])
@pytest.mark.parametrize(("kind", "ending", "n_states"), [("nested", "absorbing", 5), ("ordered", "label", 2)])
def test_gradients_match_differences(kind, ending, n_states, size):
    rng = np.random.default_rng(1)
    model, _, values = tiny(rng, n_states, kind, ending, size)
    arguments, weights = model.arguments_at(values), rng.random(len(model.units))
    for place, gradient in enumerate(model.likelihood.score.gradients(arguments, model.index, weights)[1]):
        moves = rng.standard_normal((3, *gradient.shape)) * np.minimum(np.abs(arguments[place]) + 1e-3, 1)

        def total(amounts, place=place, moves=moves):
            moved = [each + np.tensordot(amounts, moves, 1) if k == place else each for k, each in enumerate(arguments)]
            return weights @ model.pointwise(moved)

        expected = numerical_gradient(total, np.zeros(3))
        np.testing.assert_allclose(moves.reshape(3, -1) @ gradient.ravel(), expected, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize(("n_states", "size"), [(3, 0.3), (5, 0.3), (3, 400.0)])
def test_blocks_of_sessions_change_nothing(monkeypatch, n_states, size):
    rng = np.random.default_rng(3)
    model, _, values = tiny(rng, n_states, "nested", "absorbing", size)
    monkeypatch.setattr(indexing, "BLOCK", 5)
    cut, arguments, weights = model.with_data(model.data), model.arguments_at(values), rng.random(len(model.units))
    assert len(model.index.blocks) == 2 < len(cut.index.blocks)
    one, many = (bs.hmm.kernels.likelihood.sweep(tuple(arguments), m.index, weights, True) for m in (model, cut))
    for ours, expected in zip([many[0], *many[1], *many[2:]], [one[0], *one[1], *one[2:]], strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-10)
    np.testing.assert_allclose(cut.process(values).smoothed, model.process(values).smoothed, atol=1e-10)
    score, index = cut.likelihood.total
    total, gradients = score.gradients(arguments, index, np.full(1, 0.5))
    assert total == pytest.approx(one.pointwise.sum())
    halved = model.likelihood.score.gradients(arguments, model.index, np.full(len(weights), 0.5))[1]
    for ours, expected in zip(gradients, halved, strict=True):
        np.testing.assert_allclose(ours, expected, rtol=1e-9, atol=1e-10)


@pytest.mark.parametrize("kind", OUTCOMES)
def test_relabelling_changes_no_likelihood(kind):
    rng = np.random.default_rng(2)
    named = tiny(rng, 3, kind, "absorbing", 1.0)[0]
    model = named.refitted_to(named.data, emissions=named.options["emissions"][:3], states=3, pooling="correlated")
    values = model.draw_parameters(1, None, rng)[0]
    other = bs.hmm.fitting.labels.relabel(model, values, np.array([2, 0, 1]))
    np.testing.assert_allclose(*(model.pointwise(model.arguments_at(each)) for each in (values, other)), rtol=1e-12)
    back = model.align({name: value[None, None] for name, value in other.items()}, values)
    assert not np.allclose(other["beta"], values["beta"])
    for name, value in values.items():
        np.testing.assert_allclose(back[name][0, 0], value, atol=1e-9)


@pytest.mark.parametrize("case", ["absorbing", "censored", "terminal_label"])
def test_reference_log_likelihoods(case):
    frame = reference_frame().assign(**{"outcome": None} if case == "censored" else {})
    model = reference_model(reference_turns(frame), ending="label" if case == "terminal_label" else "absorbing")
    pointwise = model.at(reference_params()).pointwise()[0, 0]
    assert pointwise.sum() == pytest.approx(CASES[case]["loglik"], abs=1e-6)
    np.testing.assert_allclose(pointwise[:12], CASES[case]["loglik_first_interactions"], atol=1e-6, rtol=0)
    assert model.index.constant.sum() == pytest.approx(CASES["absorbing"]["multinomial_constant"], abs=1e-6)


def test_ten_thousand_turns_stay_finite_and_exact():
    rng, params = np.random.default_rng(0), reference_params()
    frame = pd.DataFrame(rng.poisson(40, (10_000, 6)), columns=WORDS).assign(id=1, turn=range(10_000), outcome="G")
    fit = reference_model(reference_turns(frame), "1").at({k: params[k] for k in ("initial", "emission", "Intercept")})
    moves, counts = log_softmax(params["Intercept"], axis=1), frame[WORDS].to_numpy()
    emit = np.column_stack([stats.multinomial.logpmf(counts, counts.sum(axis=1), p) for p in params["emission"]])
    expected = oracle.by_recursion(np.log(params["initial"]), [moves[:, :3]] * len(emit), emit, moves[:, 4])
    assert fit.criteria()["log_likelihood"] == pytest.approx(expected, rel=1e-11)
    assert np.isfinite(bs.hmm.trajectories(fit)[["p_outcome", "hindsight"]]).all(axis=None)


def test_the_parts_of_a_split_add_up_and_the_later_is_not_fitted():
    model = reference_model()
    fit, (early, late) = model.at(reference_params()), model.data.split(after=3)
    first, rest = (fit.predict(part)["surprise"].sum() for part in (early, late))
    assert first + rest == pytest.approx(-CASES["absorbing"]["loglik"])
    assert -model.with_data(late).at(reference_params()).pointwise().sum() == pytest.approx(rest)
    with pytest.raises(bs.ModelError, match="from their first turn"):
        model.with_data(late).fit("map")


def test_logp_is_a_function_of_the_value():
    frame = reference_frame().query("id <= 20")
    model = reference_model(reference_turns(frame))
    arguments, value = model.arguments_at(next(model.at(reference_params()).draws())), model.likelihood.value.copy()
    value[0, :2], value[0, -1] = [1, 0], 0
    changed = frame.assign(outcome=frame["outcome"].mask(frame["id"] == 1, "G"), turn=[2, 1, *frame["turn"][2:]])
    logp = model.likelihood.logp(value, *arguments).eval(mode=IN_PYTHON)
    np.testing.assert_allclose(logp, model.with_data(reference_turns(changed)).pointwise(arguments))
    assert logp[0] != pytest.approx(model.pointwise(arguments)[0])
    for place, bad in (((0, 0), len(frame)), ((0, 0), -1), ((0, -1), 2), ((1, 0), 0)):
        wrong = value.copy()
        wrong[place] = bad
        with pytest.raises(bs.ModelError, match="value"):
            model.likelihood.index_of(wrong)
    with pytest.raises(bs.ModelError, match=r"simulate\(\)"):
        pm.draw(model.build()["y"], mode="FAST_COMPILE")


@pytest.mark.parametrize("mode", [IN_PYTHON, "NUMBA"])
def test_the_public_op_takes_any_densities_and_impossible_moves(mode):
    rng, lengths, rows = np.random.default_rng(0), [3, 1, 4], np.array([0, 1, 1, 0, 1, 0, 0, 1])
    start, end = np.log([0.2, 0.5, 0.3]), rng.normal(size=(3, 3))
    moves, emit = pt.tensor3(), pt.matrix()
    logp = bs.hmm.forward(start, moves, emit, lengths, log_ending=end, rows=rows)
    function = pytensor.function([moves, emit], [logp, *pt.grad(logp.sum(), [moves, emit])], mode=mode)
    for mask in (0.0, np.where(np.tri(3, k=-1), -np.inf, 0.0)):
        point = rng.normal(size=(2, 3, 3)) + mask, rng.normal(size=(8, 3)) * 400
        cuts = np.split(np.arange(8), np.cumsum(lengths)[:-1])
        expected = [
            oracle.by_enumeration(start, point[0][rows[c]], point[1][c], e) for c, e in zip(cuts, end, strict=True)
        ]
        found, d_moves, d_emit = function(*point)
        np.testing.assert_allclose(found, expected)
        np.testing.assert_allclose(d_emit.sum(axis=1), 1.0)
        slopes = numerical_gradient(
            lambda z, at=point: function(at[0] + z.reshape(2, 3, 3), at[1])[0].sum(), np.zeros(18)
        )
        np.testing.assert_allclose(d_moves.ravel(), slopes, atol=1e-6)
    with pytest.raises(bs.ModelError, match="log_transition"):
        function(point[0][:1], point[1])
    with pytest.raises(bs.ModelError, match="log_emission"):
        bs.hmm.forward(start, np.zeros((3, 3)), np.zeros((7, 3)), lengths)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"lengths": [3, 0, 2]}, "lengths"),
        ({"lengths": []}, "lengths"),
        ({"lengths": [2.0, np.nan]}, "lengths"),
        ({"lengths": [10**14]}, "lengths"),
        ({"lengths": [3, 3]}, "log_emission"),
        ({"log_initial": np.zeros(3)}, "log_initial"),
        ({"log_initial": np.zeros((3, 2))}, "log_initial"),
        ({"log_transition": np.zeros((2, 3))}, "log_transition"),
        ({"log_transition": np.zeros((4, 2, 2))}, "log_transition"),
        ({"log_ending": np.zeros((1, 2))}, "log_ending"),
        ({"log_emission": np.zeros((5, 0))}, "states"),
        ({"rows": [0, 0, -1, 0, 0]}, "rows"),
        ({"rows": [0, 0, 1, 0, 0]}, "log_transition"),
    ],
)
def test_the_public_op_refuses_what_would_leave_its_arrays(change, message):
    usual = {"log_initial": np.zeros(2), "log_transition": np.zeros((2, 2)), "log_emission": np.zeros((5, 2))}
    with pytest.raises(bs.ModelError, match=message):
        bs.hmm.forward(**usual | {"lengths": [3, 2]} | change).eval(mode=IN_PYTHON)


@pytest.mark.parametrize("bad", [np.nan, np.inf, -np.inf])
def test_the_public_op_scores_a_sequence_without_a_density_as_impossible(bad):
    emit, half = np.zeros((5, 2)), np.log(np.full((2, 2), 0.5))
    emit[1] = bad
    np.testing.assert_allclose(
        bs.hmm.forward(half[0], half, emit, [3, 2]).eval(mode=IN_PYTHON), [-np.inf, 0], atol=1e-12
    )


def test_the_distribution_refuses_wrong_shapes_and_scores_impossible_parameters():
    model = reference_model()
    values = next(model.at(reference_params()).draws())
    options = {key: model.options[key] for key in ("states", "emissions", "success")}

    def logp(**change):
        with pm.Model() as own:
            bs.distributions.AbsorbingHMM("y", model.data, "group + x", params=values | change, **options)
        return own.compile_logp(mode=IN_PYTHON)({})

    assert logp() == pytest.approx(CASES["absorbing"]["loglik"])
    assert logp(emission=2 * values["emission"]) == logp(initial=np.array([1.5, -0.25, -0.25])) == -np.inf
    assert logp(beta=values["beta"] * np.nan) == -np.inf
    for name, shape in (("beta", (5,)), ("beta", (499, 36)), ("emission", (3, 5)), ("initial", (1, 3))):
        with pytest.raises(bs.ModelError, match=f"{name} has the wrong shape"):
            logp(**{name: np.ones(shape)})


@pytest.mark.parametrize("by_session", [False, True])
def test_the_distribution_in_a_model_of_ones_own(by_session):
    model = reference_model()
    values = next(model.at(reference_params()).draws())
    with pm.Model() as own:
        shift = pm.Normal("shift", shape=(500, 1) if by_session else ())
        options = {key: model.options[key] for key in ("states", "emissions", "success")}
        params = values | {"beta": values["beta"] + shift}
        y = bs.distributions.AbsorbingHMM("y", model.data, "group + x", params=params, **options)
    point = {"shift": np.eye(500)[:, [1]] if by_session else np.array(1.0)}
    moved, plain = (model.pointwise(model.arguments_at(values | {"beta": values["beta"] + d})) for d in (1, 0))
    expected = np.where(np.arange(500) == 1, moved, plain) if by_session else moved
    np.testing.assert_allclose(own.compile_logp([y], sum=False, mode=IN_PYTHON)(point)[0], expected)
