"""Participation shifts: how an event follows the one before it."""

import numpy as np

from bayesseq.core.kernel import helper, kernel

# By what came before (A to B, or A to the group), the new sender (A, B, other) and its receiver (A, B, other, group).
_NAMES = (
    (("", "AB-AB", "AB-AY", "AB-A0"), ("AB-BA", "", "AB-BY", "AB-B0"), ("AB-XA", "AB-XB", "AB-XY", "AB-X0")),
    (("", "", "A0-AY", "A0-A0"), ("", "", "", ""), ("A0-XA", "", "A0-XY", "A0-X0")),
)
_CELLS = {
    name: 12 * before + 4 * sender + receiver
    for before, senders in enumerate(_NAMES)
    for sender, receivers in enumerate(senders)
    for receiver, name in enumerate(receivers)
    if name
}
# A shift is a set of those cells, as bits.
DIRECTED = {name: 1 << cell for name, cell in _CELLS.items()}
OF_SENDERS = {name: 15 << 4 * row for name, row in {"AB-A": 0, "AB-B": 1, "AB-X": 2, "A0-A": 3, "A0-X": 5}.items()}
UNDIRECTED = {
    "AB-AB": DIRECTED["AB-AB"] | DIRECTED["AB-BA"],
    "AB-AY": sum(DIRECTED[name] for name in ("AB-AY", "AB-BY", "AB-XA", "AB-XB")),
    "AB-XY": DIRECTED["AB-XY"],
}
SOMEONE = -1  # an actor who took no part in the previous events


@helper
def shifts_between(before: np.ndarray, i: int, j: int, group: int) -> int:
    """The bits of the shifts that i to j makes with any of the events `before`."""
    bits = 0
    for e in range(len(before)):
        a, b = before[e, 0], before[e, 1]
        sender = 0 if i == a else 1 if i == b else 2
        receiver = 3 if j == group else 1 if j == b and (j != a or i == a) else 0 if j == a else 2
        bits |= 1 << (12 * (b == group) + 4 * sender + receiver)
    return bits


@kernel
def observed_shifts(events: np.ndarray, step_starts: np.ndarray, opens: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Each event's bits. By event, `opens` marks each session's first, and `group` is the group's place."""
    bits = np.zeros(len(events), np.int64)
    for step in range(1, len(step_starts) - 1):
        first = step_starts[step]
        for e in range(first, first if opens[first] else step_starts[step + 1]):
            bits[e] = shifts_between(events[step_starts[step - 1] : first], events[e, 0], events[e, 1], group[e])
    return bits
