"""The recurrence likelihood, written densely and directly from its definition."""

import re

import numpy as np
from scipy.special import logsumexp


def statistic(label, session, t, candidate, actors):
    """The statistic named by a coefficient's label, for a candidate at turn t of a session's frame."""
    speakers, factors = list(session["speaker"]), re.split(r":(?![^(]*\))", label)

    def read(factor, row, speaker):
        if factor == "progress()":
            return (row + 1) / len(session)
        if window := re.fullmatch(r"holding\((\d+)\)", factor):
            return speakers[max(0, row + 1 - int(window[1])) : row + 1].count(speaker) / int(window[1])
        name, level = re.fullmatch(r"(?:log\()?(\w+)\)?(?:\[(.*)\])?", factor).groups()
        value = speaker if name == "speaker" else actors[name][speaker] if name in actors else session[name].iloc[row]
        return float(str(value) == level) if level else np.log(value) if factor.startswith("log(") else value

    anchors = [f for kind in ("lag", "recent", "holding") for f in factors if f.startswith(f"{kind}(")]
    if not anchors:
        return np.prod([read(factor, t, candidate) for factor in factors])
    factors.remove(anchors[0])
    numbers = [int(each) for each in re.findall(r"\d+", anchors[0])]
    first, weight = (1, 1 / numbers[0]) if anchors[0].startswith("holding") else (numbers[0], 1)
    rows = [t - lag for lag in range(first, numbers[-1] + 1) if t >= lag and speakers[t - lag] == candidate]
    return sum(weight * np.prod([read(factor, row, candidate) for factor in factors]) for row in rows)


def log_probabilities(frame, roster, beta, baseline, actors=(), repeats=True, condition_on=0):
    """For each scored turn, {candidate: log probability}. `beta` and `baseline` are dicts of dicts, by session."""
    result = []
    for name, session in frame.groupby("session", sort=False):
        speakers = list(session["speaker"])
        for t in range(condition_on, len(session)):
            if isinstance(speakers[t], str):
                logits = {
                    a: baseline[name][a]
                    + sum(b * statistic(label, session, t, a, actors) for label, b in beta[name].items())
                    for a in roster[name]
                    if repeats or t == 0 or a != speakers[t - 1]
                }
                total = logsumexp(list(logits.values()))
                result.append(
                    {a: logit - total for a, logit in logits.items()} | {"observed": logits[speakers[t]] - total}
                )
    return result
