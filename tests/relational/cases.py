"""The family's entries in the contract test."""

from functools import cache

import numpy as np

import bayesseq as bs
from bayesseq.relational.example import lessons

TRUTH = {"Intercept": -3.0, "RRecSnd": 0.8, "PSAB-BA": 1.2, "send(teacher)": 0.7}


@cache
def small_lessons():
    template = lessons(4, 5, 50, np.random.default_rng(0))
    model = bs.RelationalEvents(template, "RRecSnd + PSAB-BA + send(teacher)", timing="interval")
    return model.simulate(params=TRUTH, random_seed=1)


CASES = {
    "RelationalEvents-ordinal": lambda: bs.RelationalEvents(small_lessons(), "RRecSnd + PSAB-BA + NODSnd"),
    "RelationalEvents-interval": lambda: bs.RelationalEvents(
        small_lessons(), "RRecSnd + send(teacher) + (0 + PSAB-BA | session)", timing="interval"
    ),
    "ActorOriented-ordinal": lambda: bs.ActorOriented(small_lessons(), 'send(teacher) + pshift("AB-B")', "RRecSnd"),
    "ActorOriented-interval": lambda: bs.ActorOriented(small_lessons(), "send(teacher)", "PSAB-BA", timing="interval"),
}
