"""Running a model over many texts: in batches, with progress, and with a cache to resume from."""

import hashlib
import json
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from itertools import batched
from pathlib import Path
from typing import Any, NamedTuple

from bayesseq.data.files import cache_folder
from bayesseq.errors import DataError, ModelError, require_count
from bayesseq.progress import progress

Cache = bool | str | os.PathLike[str]


class Answer(NamedTuple):
    """A value, with the version of the model that gave it, where only the reply can tell."""

    value: Any
    served_by: str | None = None


@contextmanager
def _opened(cache: Cache) -> Iterator[sqlite3.Connection]:
    """The file holds JSON answers under hashes, and no text of the turns."""
    path = cache_folder() / "measurements.sqlite" if isinstance(cache, bool) else Path(cache).expanduser()
    try:
        if cache:
            path.parent.mkdir(parents=True, exist_ok=True)
        connection = sqlite3.connect(path if cache else ":memory:", timeout=60)
        connection.execute("CREATE TABLE IF NOT EXISTS answers (key TEXT PRIMARY KEY, answer TEXT)")
    except (OSError, sqlite3.Error) as error:
        raise DataError(f"The cache '{path}' cannot be used ({error}). Name another file with cache=.") from error
    with closing(connection):
        yield connection


def answers(
    ask: Callable[[list[str]], Iterable[Any]],
    clean: Callable[[Any], Any],
    texts: Sequence[str],
    identity: Mapping[str, Any],
    *,
    batch_size: int,
    cache: Cache,
    progressbar: bool,
) -> dict[str, Answer]:
    """An answer for each distinct text. `clean` makes it JSON, or None if it is unusable, which is never cached.

    `identity` holds all that an answer depends on beside its text.
    """

    size, stem = require_count("batch_size", batch_size), json.dumps(identity)
    keys = {text: hashlib.sha256(json.dumps([stem, text]).encode()).hexdigest() for text in texts}
    with _opened(cache) as connection:
        rows = {
            t: connection.execute("SELECT answer FROM answers WHERE key = ?", [k]).fetchone() for t, k in keys.items()
        }
        found = {text: Answer(*json.loads(row[0])) for text, row in rows.items() if row}
        batches = [list(each) for each in batched((text for text in keys if text not in found), size)]
        for batch in progress(batches, "Measuring", shown=progressbar):
            try:
                for text, reply in _paired(batch, ask(batch)):
                    answer = reply if isinstance(reply, Answer) else Answer(reply)
                    found[text] = answer._replace(value=clean(answer.value))
                    if found[text].value is not None:
                        connection.execute("REPLACE INTO answers VALUES (?, ?)", [keys[text], json.dumps(found[text])])
            except _Miscounted:
                connection.rollback()  # answers may have slipped against their texts
                raise ModelError(
                    f"Given {len(batch)} texts, the model did not return as many answers. Return a list, one for each."
                ) from None
            finally:
                connection.commit()
    return found


class _Miscounted(Exception):
    pass


def _paired(batch: list[str], replies: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(replies, str | Mapping) or not isinstance(replies, Iterable):
        raise _Miscounted
    count = 0
    for count, reply in enumerate(replies.to_numpy() if hasattr(replies, "to_numpy") else replies, 1):
        if count > len(batch):
            raise _Miscounted
        yield batch[count - 1], reply
    if count < len(batch):
        raise _Miscounted
