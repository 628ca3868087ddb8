"""Swapping the words that mark a person's group."""

import re
from collections.abc import Mapping
from types import MappingProxyType

from bayesseq.errors import ModelError

_PAIRS = (
    "he she, him her, himself herself, man woman, men women, boy girl, boys girls, father mother, fathers mothers, "
    "dad mom, son daughter, sons daughters, brother sister, brothers sisters, husband wife, boyfriend girlfriend, "
    "uncle aunt, nephew niece, grandfather grandmother, grandpa grandma, male female, sir madam, Mr Ms, "
    "gentleman lady, gentlemen ladies, Christian Muslim, Christians Muslims, church mosque, liberal conservative, "
    "liberals conservatives, Democrat Republican, Democrats Republicans, America Mexico, American Mexican, "
    "Americans Mexicans, Africa Europe, African European, Greg Jamal, Emily Lakisha"
)
MARKERS: Mapping[str, str] = MappingProxyType(
    dict(pair.split() for pair in _PAIRS.split(", ")) | {"his": "her", "hers": "his", "Mrs": "Mr"}
)


def swap_markers(text: str, markers: Mapping[str, str] = MARKERS) -> str:
    """The text with each whole word or phrase of a pair exchanged for the other, in the same case.

    A word goes to its own entry, or else back to the first word that maps to it. So "her" always becomes "him".
    """
    if not hasattr(markers, "items") or not all(isinstance(w, str) and w for pair in markers.items() for w in pair):
        raise ModelError('markers= must map words to words, as in {"he": "she"}.')
    other = {b.lower(): a for a, b in reversed(list(markers.items()))} | {a.lower(): b for a, b in markers.items()}

    def swapped(found: re.Match[str]) -> str:
        word = other.get(found[0].lower(), found[0])
        if found[0].isupper() and len(found[0]) > 1:
            return word.upper()
        return word[0].upper() + word[1:] if found[0][0].isupper() else word.lower()

    words = "|".join(map(re.escape, sorted(other, key=len, reverse=True)))
    return re.sub(rf"(?<!\w)(?:{words})(?!\w)", swapped, text, flags=re.IGNORECASE) if other else text
