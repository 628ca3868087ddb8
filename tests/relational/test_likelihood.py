"""Every term, on every route through the kernels, against the dense oracle."""

from functools import cache
from itertools import product

import numpy as np
import pytest

import bayesseq as bs
from bayesseq.relational import exposures, kernels
from bayesseq.relational.example import lessons
from bayesseq.relational.ledgers import with_ledgers
from bayesseq.relational.shifts import DIRECTED
from tests.relational import oracle
from tests.relational.studies import study

bs.relational.register_term("mutual", lambda counts, power=1: np.minimum(counts, counts.T) ** power)
FAST, WINDOW = {"half_life": 0.1}, {"window": (2, 7), "weight": "size_of"}

STEADY = {
    "inertia()": lambda m: m.pairs(m.between()),
    "reciprocity(window=[2, 7], weight=size_of)": lambda m: m.pairs(m.between(**WINDOW).T),
    'inertia(weight=kind, equals="long")': lambda m: m.pairs(m.between(weight="long")),
    "FrPSndSnd": lambda m: m.share(m.between(), m.degree("out"), 1 / (m.n - 1)),
    'reciprocity(scaling="prop", half_life=0.1)': lambda m: m.share(
        m.between(**FAST).T, m.degree("in", **FAST), 1 / (m.n - 1)
    ),
    "past_interaction(window=3)": lambda m: m.share(m.between(window=(0, 3)), m.degree("total", window=(0, 3)), 0),
    "outdegree_sender()": lambda m: m.sender(m.degree("out")),
    "indegreeSender(window=3)": lambda m: m.sender(m.degree("in", window=(0, 3))),
    "totaldegree_receiver()": lambda m: m.receiver(m.degree("total")),
    "totaldegree_dyad()": lambda m: m.of_pair(np.add, m.degree("total")),
    "degree_min()": lambda m: m.of_pair(np.minimum, m.degree("total")),
    "degree_diff()": lambda m: abs(m.of_pair(np.subtract, m.degree("total"))),
    "otp()": lambda m: m.triad(m.between(), m.between()),
    "itp(window=[2, 7], weight=size_of)": lambda m: m.triad(m.between(**WINDOW).T, m.between(**WINDOW).T),
    "OSPSnd": lambda m: m.triad(m.between(), m.between().T),
    "isp(unique=True, window=8)": lambda m: m.triad(m.between(window=(0, 8)).T > 0, m.between(window=(0, 8)) > 0),
    "RRecSnd": lambda m: m.rank(received=True),
    "rrank_send()": lambda m: m.rank(received=False),
    "send(x)": lambda m: m.sender(m.actors["x"]),
    "receive(team)": lambda m: m.receiver(m.actors["team"] == "b"),
    "CovInt(x)": lambda m: m.sender(m.actors["x"]) + m.receiver(m.actors["x"]),
    "same(team)": lambda m: m.of_pair(np.equal, m.actors["team"]),
    "difference(x, absolute=False)": lambda m: m.of_pair(np.subtract, m.actors["x"]),
    "average(x)": lambda m: m.of_pair(np.add, m.actors["x"]) / 2,
    "minimum(x)": lambda m: m.of_pair(np.minimum, m.actors["x"]),
    "maximum(x)": lambda m: m.of_pair(np.maximum, m.actors["x"]),
    "both(x)": lambda m: m.of_pair(np.multiply, m.actors["x"]),
    "tie(w)": lambda m: m.tie("w"),
    'tie(w, scaling="std")': lambda m: m.std(m.tie("w")),
    "mutual(2, window=9)": lambda m: m.pairs(np.minimum(m.between(window=(0, 9)), m.between(window=(0, 9)).T) ** 2),
    **{f'pshift("{name}")': lambda m, name=name: m.shift(name) for name in [*DIRECTED, "AB-B", "AB-X", "A0-A"]},
    "PSAB-XY:send(x):RRecSnd": lambda m: m.shift("AB-XY") * m.sender(m.actors["x"]) * m.rank(received=True),
    "PSAB-XA:late": lambda m: m.shift("AB-XA") * m.context["late"],
    "send(x):outdegree_sender()": lambda m: m.sender(m.actors["x"] * m.degree("out")),
    "PSAB-BY:size": lambda m: m.shift("AB-BY") * [0.5, -1.0][m.context["session"]],
}
OF_SENDERS = {
    "NODSnd": lambda m: m.sender(m.prop(m.degree("out"), relevent=True)),
    "indegree_sender(half_life=0.1)": lambda m: m.sender(m.degree("in", **FAST)),
    'totaldegree_sender(scaling="std")': lambda m: m.std(m.sender(m.degree("total")), of_senders=True),
    "recency_send_sender()": lambda m: m.sender(m.recency(m.last().max(axis=1))),
    "recency_receive_sender()": lambda m: m.sender(m.recency(m.last().max(axis=0)[:-1])),
    "send(x):busy": lambda m: m.sender(m.actors["x"] * m.context["busy"]),
    'pshift("AB-A")': lambda m: m.shift("AB-A"),
}
OF_RECEIVERS = {
    "NTDegRec": lambda m: m.receiver(m.prop(m.degree("total"), relevent=True)),
    'indegree_receiver(scaling="prop", window=0.9)': lambda m: m.receiver(m.prop(m.degree("in", window=(0, 0.9)))),
    'outdegree_receiver(scaling="std")': lambda m: m.std(m.receiver(m.degree("out"))),
    "recency_send_receiver()": lambda m: m.receiver(m.recency(m.last().max(axis=1))),
    "recency_receive_receiver()": lambda m: m.receiver(m.recency(m.last().max(axis=0)[:-1])),
}
OF_PAIRS = {
    "inertia(half_life=0.1)": lambda m: m.pairs(m.between(**FAST)),
    "otp(half_life=5, weight=size_of)": lambda m: m.triad(*[m.between(half_life=5, weight="size_of")] * 2),
    'reciprocity(scaling="std", half_life=4)': lambda m: m.std(m.pairs(m.between(half_life=4).T)),
    'degree_max(scaling="prop")': lambda m: m.of_pair(np.maximum, m.prop(m.degree("total"))),
    'totaldegree_dyad(scaling="prop")': lambda m: m.of_pair(np.add, m.prop(m.degree("total"))),
    "mutual(half_life=3)": lambda m: m.pairs(np.minimum(m.between(half_life=3), m.between(half_life=3).T)),
    "recency_continue()": lambda m: m.pairs(m.recency(m.last()[:, :-1])),
    "PSAB-BA:busy:NODSnd": lambda m: m.shift("AB-BA") * m.context["busy"] * OF_SENDERS["NODSnd"](m),
}
UNDIRECTED = {
    **{name: STEADY[name] for name in ("inertia()", "totaldegree_dyad()", "degree_min()", "tie(w)", "same(team)")},
    "sp()": STEADY["otp()"],
    'pshift("AB-AB")': lambda m: np.maximum(m.shift("AB-AB"), m.shift("AB-BA")),
    'pshift("AB-AY")': lambda m: np.max([m.shift(name) for name in ("AB-AY", "AB-BY", "AB-XA", "AB-XB")], axis=0),
}
FEW = {name: STEADY[name] for name in ("RRecSnd", 'pshift("AB-XY")', 'pshift("AB-XA")', "CovInt(x)")}
KINDS = {
    "plain": {},
    "simultaneous, to the group": {"ties": "simultaneous", "group": True},
    "in order, with loops": {"ties": "order", "loops": True},
}
TERMS = {
    "tape": STEADY,
    "senders drift": FEW | OF_SENDERS,
    "receivers drift": FEW | OF_RECEIVERS,
    "both drift": FEW | OF_SENDERS | OF_RECEIVERS,
    "pairs drift": FEW | OF_PAIRS,
}


def unchecked(kind, events, timing, read_at="end", **formulas):
    """Such small data cannot identify so many terms."""
    return kind.restore(events, formulas | {"timing": timing, "condition_on": 0, "read_at": read_at}, {})


def intercept(timing):
    return [lambda m: 1.0] * (timing == "interval")


def compare(model, sessions, index, scale, seed=0, n_sender_terms=None):
    """Values, and gradients under uneven weights. Returns the routes taken."""
    rng, interval = np.random.default_rng(seed), model.interval
    beta = scale * rng.normal(size=(2, len(model.design.labels))) / [c.magnitude for c in model.design.coefficients]
    weights = rng.uniform(0.5, 2, len(model.units))
    ours, (gradient,) = kernels.score.gradients([beta], index, weights)
    np.testing.assert_allclose(ours, oracle.pointwise(sessions, beta, interval, n_sender_terms), rtol=1e-9, atol=1e-9)
    for direction in rng.normal(size=(3, *beta.shape)):
        ahead, behind = (
            oracle.pointwise(sessions, beta + step * direction, interval, n_sender_terms) for step in (1e-6, -1e-6)
        )
        assert (gradient * direction).sum() == pytest.approx(weights @ (ahead - behind) / 2e-6, rel=2e-6, abs=1e-5)
    for total in filter(None, [exposures.total(index), (kernels.total_score, index)]):
        (own,), (slope,) = total[0].gradients([beta], total[1], np.array([2.0]))
        assert own == pytest.approx(ours.sum(), rel=1e-10)
        (expected,) = kernels.score.gradients([beta], index, 2 + 0 * weights)[1]
        assert (np.linalg.norm(slope - expected, axis=1) < 1e-10 * np.linalg.norm(expected, axis=1)).all()
    return set(kernels.forward(beta, index)[1])


@cache
def prepared(terms, kind, timing):
    own = study(1, **KINDS[kind])
    model = unchecked(bs.RelationalEvents, own.data(), timing, formula=" + ".join(TERMS[terms]))
    return model, oracle.design(own, [*intercept(timing), *TERMS[terms].values()], timing == "interval")


@pytest.mark.parametrize(
    ("kind", "timing"), [*zip(KINDS, ["interval", "ordinal", "interval"], strict=True), ([*KINDS][1], "interval")]
)
@pytest.mark.parametrize("terms", TERMS)
def test_terms_on_their_route(terms, kind, timing):
    model, sessions = prepared(terms, kind, timing)
    route = {"tape": kernels.TAPED, "pairs drift": kernels.DENSE}.get(terms, kernels.FACTORED)
    assert compare(model, sessions, model.likelihood.index, 0.3) == {route}


@pytest.mark.parametrize("timing", ["ordinal", "interval"])
def test_steady_terms_on_the_slower_routes(timing):
    model, sessions = prepared("tape", "simultaneous, to the group", timing)
    log = model.process.recording[0]
    assert compare(model, sessions, with_ledgers(log), 0.3) == {kernels.FACTORED}
    assert compare(model, sessions, log, 0.3) == {kernels.DENSE}


@pytest.mark.parametrize("timing", ["ordinal", "interval"])
def test_the_sweep_while_actors_rest(timing):
    own, terms = study(6, ties="simultaneous", group=True, n_steps=60), FEW | {"otp()": STEADY["otp()"]}
    model = unchecked(bs.RelationalEvents, own.data(), timing, formula=" + ".join(terms))
    sessions = oracle.design(own, [*intercept(timing), *terms.values()], model.interval)
    routes = [compare(model, sessions, with_ledgers(model.process.recording[0]), scale) for scale in (0.3, 3)]
    assert routes[0] == {kernels.FACTORED}


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("terms", ["tape", "both drift"])
def test_edges_of_windows_split_the_wait(terms, kind):
    own = study(1, **KINDS[kind])
    chosen = {name: f for name, f in TERMS[terms].items() if "window" in name or "recency" in name}
    model = unchecked(bs.RelationalEvents, own.data(), "interval", formula=" + ".join(chosen), read_at="start")
    sessions = oracle.design(own, [*intercept("interval"), *chosen.values()], True, ages=(0.9, 2, 3, 7, 8, 9))
    compare(model, sessions, model.likelihood.index, 0.3)


@pytest.mark.parametrize("terms", list(TERMS)[:4])
def test_extreme_coefficients(terms):
    model, sessions = prepared(terms, "simultaneous, to the group", "ordinal")
    routes = [compare(model, sessions, model.likelihood.index, scale, scale) for scale in (1, 3, 10, 30, 500)]
    assert routes[-1] == {kernels.DENSE} != routes[0]


def test_waits_reduce_to_exposures_also_at_extreme_coefficients():
    own = study(5, ties="simultaneous", group=True)
    model = unchecked(bs.RelationalEvents, own.data(), "interval", formula=" + ".join(FEW))
    assert model.likelihood.total[0] is exposures.score
    sessions = oracle.design(own, [*intercept("interval"), *FEW.values()], True)
    for scale in (1, 10, 30):
        compare(model, sessions, model.likelihood.index, scale, scale)


@pytest.mark.parametrize("timing", ["ordinal", "interval"])
def test_undirected_events(timing):
    own = study(2, directed=False, ties="simultaneous")
    model = unchecked(bs.RelationalEvents, own.data(), timing, formula=" + ".join(UNDIRECTED))
    sessions = oracle.design(own, [*intercept(timing), *UNDIRECTED.values()], timing == "interval")
    assert compare(model, sessions, model.likelihood.index, 0.3) == {kernels.TAPED}


@pytest.mark.parametrize(("kind", "timing"), [("plain", "ordinal"), ("simultaneous, to the group", "interval")])
def test_actor_oriented(kind, timing):
    own, choosing = study(3, **KINDS[kind]), FEW | OF_RECEIVERS | OF_PAIRS
    model = unchecked(
        bs.ActorOriented, own.data(), timing, sender=" + ".join(OF_SENDERS), receiver=" + ".join(choosing)
    )
    sending = [*intercept(timing), *OF_SENDERS.values()]
    sessions = oracle.design(own, [*sending, *choosing.values()], timing == "interval", nested=True)
    for scale in (0.3, 10):
        compare(model, sessions, model.likelihood.index, scale, n_sender_terms=len(sending))


def test_exported_choice_sets_are_the_oracles():
    model, sessions = prepared("pairs drift", "simultaneous, to the group", "ordinal")
    table = bs.relational.statistics(model)
    expected = [
        x[:, risk].T for stretches in sessions for x, risk, _, happen, _ in stretches for _ in range(len(happen))
    ]
    np.testing.assert_allclose(table[model.design.labels], np.concatenate(expected), atol=1e-10)
    chosen = table.loc[table["chosen"], ["sender", "receiver"]].reset_index(drop=True)
    assert chosen.equals(model.data.to_frame()[["sender", "receiver"]])
    assert bs.relational.statistics(model, events=[3, 40]).equals(
        table[table["event"].isin([3, 40])].reset_index(drop=True)
    )
    with pytest.raises(bs.ModelError, match="positions, from 0"):
        bs.relational.statistics(model, events=[10_000])


@pytest.mark.parametrize("timing", ["ordinal", "interval"])
def test_log_density_at_another_value(timing):
    own = study(4, ties="simultaneous", group=True)
    model = unchecked(bs.RelationalEvents, own.data(), timing, formula=" + ".join(FEW))
    likelihood, beta = model.likelihood, np.linspace(-0.5, 0.5, len(model.design.labels))[None]
    value = likelihood.draw([beta], np.random.default_rng(0))
    places = value[:, model.interval :].reshape(-1, 2).astype(int)
    own.events[["sender", "receiver"]] = places[places[:, 0] >= 0]
    if model.interval:
        times = np.concatenate([np.cumsum(each) for each in np.split(value[:, 0], 2)])
        own.events["time"] = np.repeat(times, model.process.unit_sizes)
        assert times.max() < own.end
    sessions = oracle.design(own, [*intercept(timing), *FEW.values()], model.interval)
    np.testing.assert_allclose(
        likelihood.logp(value, beta).eval(mode="FAST_COMPILE"), oracle.pointwise(sessions, beta, model.interval)
    )
    for wait in (-1.0, np.nan, 1e308) if model.interval else ():
        with pytest.raises(bs.DataError, match="negative or not finite"):
            likelihood.index_of(np.column_stack([np.full(len(value), wait), value[:, 1:]]))
    for wrong, message in (
        (-1, "not on the roster"),
        (77, "not on the roster"),
        (value[0, model.interval + 0], "not at risk"),
    ):
        value[0, model.interval + 1] = wrong
        with pytest.raises(bs.DataError, match=message):
            likelihood.index_of(value)


@pytest.mark.parametrize("extra", ["", "+ NODSnd"])
def test_running_sums_hold_over_a_long_session(extra):
    template = lessons(1, 12, 20_000, np.random.default_rng(0))
    model = bs.RelationalEvents(template, f"RRecSnd + RSndSnd + PSAB-BA + PSAB-XY + inertia(window=50) {extra}")
    weights = np.ones(20_000)
    log = model.process.recording[0]
    for scale, index in product((1, 4), (model.likelihood.index, with_ledgers(log))):
        beta = [scale * np.array([[2.0, -1.5, 2.5, -1.0, 0.3, 1.0][: len(model.design.labels)]])]
        (ours, (gradient,)), (exact, (expected,)) = (
            kernels.score.gradients(beta, each, weights) for each in (index, log)
        )
        np.testing.assert_allclose(ours, exact, atol=1e-8, rtol=0)
        np.testing.assert_allclose(gradient, expected, rtol=1e-8)
