"""The family's entries in the contract test."""

from tests.hmm.support import reference_model, reference_turns

CASES = {"AbsorbingHMM": lambda: reference_model(reference_turns(), "group", starts=8)}
