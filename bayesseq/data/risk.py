"""Which pairs could have an event, and when."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from bayesseq.data.records import Records, flags
from bayesseq.errors import DataError, suggestion

if TYPE_CHECKING:
    from bayesseq.data.events import Events


class Switch(NamedTuple):
    """An `at_risk` column. Until its first row holds, a member is not at risk."""

    name: str
    records: Records
    on: np.ndarray  # for each record


class Risk:
    """`switches` may hold one for the "sender", the "receiver" and the "dyad". Events outside them are refused."""

    def __init__(self, events: "Events") -> None:
        self.events, given = events, events.options["at_risk"]
        if isinstance(given, list) and (len(given) != 2 or not events.options["directed"]):
            raise DataError("at_risk takes one column, or for directed events two: who may send, and who may receive.")
        names = given if isinstance(given, list) else [given or "at_risk"] * 3
        self.switches: dict[str, Switch] = {}
        for role, name in zip(("sender", "receiver", "dyad"), names, strict=False):
            records = events.records.get("dyad" if role == "dyad" else "actor")
            if records and (found := records.table.find(str(name))):
                self.switches[role] = Switch(found, records, flags(records.table, found)[records.row])
            elif isinstance(given, list) or (role == "dyad" and given and not self.switches):
                known = [column for each in events.records.values() for column in each.table.frame.columns]
                advice = suggestion(name, known) if known else "Pass that table too."
                raise DataError(f"at_risk='{name}' is not a column of actors= or dyads=. {advice}")
        for role, switch in self.switches.items():
            self._require_listed(role, switch)
            self._require_events_inside(role, switch)

    def _require_listed(self, role: str, switch: Switch) -> None:
        records = switch.records
        needed = self._pair_entry() < np.inf if role == "dyad" else True
        for member in np.flatnonzero(needed & (records.first_time() == np.inf))[:1]:
            entry = np.where(np.arange(records.n_members) == member, -np.inf, np.inf)
            place = records.covering(entry).column(switch.name).place(0)
            raise DataError(f"{place}: '{switch.name}' is missing. Add the row, with 0 or 1.")
        records.column(switch.name)

    def _require_events_inside(self, role: str, switch: Switch) -> None:
        events = self.events
        rows = np.flatnonzero((events.receiver_of < events.sizes[events.session_of]) | (role == "sender"))
        first = events.seat_starts[events.session_of[rows]]
        seats = {"sender": first + events.sender_of[rows], "receiver": first + events.receiver_of[rows]}
        member = events.pairs_for(*seats.values()) if role == "dyad" else seats[role]
        bad = np.zeros(len(events.times), bool)
        bad[rows] = ~np.append(switch.on, False)[switch.records.holding(member, events.times[rows])]
        who = "{value}" if role != "dyad" and events.options["directed"] else "this pair"
        problem = (
            f"{who} is not at risk then, by '{switch.name}' in {switch.records.table.source}. Correct one of them."
        )
        events.main.refuse(bad, events.options.get(role, events.options["receiver"]), problem)

    def _entry(self, role: str) -> np.ndarray:
        if switch := self.switches.get(role):
            return switch.records.first_time(switch.on)
        return np.full(len(self.events.seat_session), -np.inf)

    def _pair_entry(self) -> np.ndarray:
        events, pieces = self.events, []
        sending, receiving = self._entry("sender"), self._entry("receiver")
        for first, last in zip(events.seat_starts, events.seat_starts[1:], strict=False):
            entry = np.maximum.outer(sending[first:last], receiving[first:last])
            pieces.append(np.where(self.never(last - first), np.inf, entry).ravel())
        return np.concatenate(pieces)

    def never(self, n: int) -> np.ndarray:
        """The pairs of n actors that the kind of event rules out."""
        options = self.events.options
        loops = np.eye(n, dtype=bool) & (options["self_loops"] != "keep")
        return loops if options["directed"] else loops | np.tri(n, k=-1, dtype=bool)

    def entry(self, role: str) -> np.ndarray:
        """When each seat can first be a "sender", a "receiver" or either ("actor"), or each pair a "dyad"."""
        if role == "actor":
            return np.minimum(self._entry("sender"), self._entry("receiver"))
        if role != "dyad":
            return self._entry(role)
        return np.maximum(self._pair_entry(), self._entry(role) if role in self.switches else -np.inf)

    def describe(self) -> str:
        options = self.events.options
        text = f"at risk: every {'ordered' if options['directed'] else 'unordered'} pair"
        text += ", self-loops included" * (options["self_loops"] == "keep")
        text += f", and each actor to everyone ('{options['everyone']}')" * self.events.has_group
        names = list(dict.fromkeys(switch.name for switch in self.switches.values()))
        return text + f", while {' and '.join(names)} is 1" * bool(names)
