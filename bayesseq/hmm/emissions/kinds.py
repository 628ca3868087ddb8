"""What a state emits. These are plain descriptions; a `Channel` reads the data for each."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from bayesseq.errors import ModelError, require_choice, require_count
from bayesseq.workflow.saving import saved_option

WORD = r"\w+(?:'\w+)*"


def _names(emission: Any, field: str, least: int = 1) -> None:
    """Store a field as a tuple of distinct names."""
    given = getattr(emission, field)
    names = (given,) if isinstance(given, str) or not isinstance(given, Iterable) else tuple(given)
    if len(names) < least or not all(isinstance(name, str) for name in names) or len(set(names)) < len(names):
        raise ModelError(f"{type(emission).__name__} needs {field} as a list of {least} or more different names.")
    object.__setattr__(emission, field, tuple(map(str, names)))


def _one_name(emission: Any) -> None:
    if not isinstance(emission.column, str):
        raise ModelError(f"{type(emission).__name__} takes the name of one column, not {emission.column!r}.")


@saved_option
@dataclass(frozen=True)
class Tokens:
    """The words of a column of raw text, in lower case.

    Parameters
    ----------
    vocabulary
        How many of the most frequent words to keep, or the words themselves.
    stop_words
        "english", or a list of words to leave out.
    pattern
        A regular expression for one word.
    background
        Mix each state's words with those of the session's earlier turns, by a learned `state_share`.
    by
        A column whose levels each get their own word distributions.
    """

    column: str = "text"
    vocabulary: int | Sequence[str] = 1000
    _: KW_ONLY
    stop_words: str | Sequence[str] | None = None
    pattern: str = WORD
    background: bool = False
    by: str | None = None

    def __post_init__(self) -> None:
        _one_name(self)
        if isinstance(self.vocabulary, Iterable):
            _names(self, "vocabulary", 2)
        else:
            require_count("vocabulary", self.vocabulary, 2)
        if isinstance(self.stop_words, str):
            require_choice("stop_words", self.stop_words, ["english"])
        elif self.stop_words is not None:
            _names(self, "stop_words", 0)


@saved_option
@dataclass(frozen=True)
class TokenCounts:
    """Counts of words, a column for each. `background` and `by` are as for `Tokens`."""

    columns: Sequence[str]
    _: KW_ONLY
    background: bool = False
    by: str | None = None

    def __post_init__(self) -> None:
        _names(self, "columns", 2)


@saved_option
@dataclass(frozen=True)
class Codes:
    """One category a turn, such as a dialogue act or the speaker. A missing code says nothing about the state."""

    column: str
    _: KW_ONLY
    by: str | None = None

    def __post_init__(self) -> None:
        _one_name(self)


@saved_option
@dataclass(frozen=True)
class Gaussian:
    """Numeric columns, such as an embedding, with a mean and a variance for each state and column.

    With `shares`, the columns are parts of a whole, such as topics, and are read as logs of ratios to the last one.
    """

    columns: Sequence[str]
    _: KW_ONLY
    shares: bool = False

    def __post_init__(self) -> None:
        _names(self, "columns", 2 if self.shares else 1)


@saved_option
@dataclass(frozen=True)
class Scores:
    """Each turn's likelihood under each named state, up to a factor: a column for each state.

    `log` says whether they are logs. By default they are if none is positive.
    """

    columns: Sequence[str]
    _: KW_ONLY
    log: bool | None = None

    def __post_init__(self) -> None:
        _names(self, "columns", 2)


Emission = Tokens | TokenCounts | Codes | Gaussian | Scores


def as_list(emissions: Any) -> list[Emission]:
    found = list(emissions) if isinstance(emissions, list | tuple) else [emissions]
    if not found or not all(isinstance(each, Emission) for each in found):
        raise ModelError(
            f'emissions={emissions!r} cannot be used. Give bs.hmm.Tokens("text"), TokenCounts, Codes, Gaussian or '
            "Scores, or a list of them."
        )
    if sum(bool(getattr(each, "background", False)) for each in found) > 1:
        raise ModelError("Only one emission can have background=True. Remove it from the others.")
    return found
