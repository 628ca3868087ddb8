"""Codebooks, and the prompts that put them to a language model."""

import importlib
import re
from collections.abc import Iterable, Mapping
from typing import Any

from bayesseq.data.table import as_label, fold
from bayesseq.errors import ModelError

Codebook = dict[str, str]  # each label's description

CODING = (
    "Classify one turn of a conversation.\n\nCategories:\n{codebook}\n\nTurn: {text}\n\n"
    "Which category fits the turn best? Answer with its name only."
)
RATING = (
    "Rate how well one turn of a conversation fits each category.\n\nCategories:\n{codebook}\n\nTurn: {text}\n\n"
    "Answer only with a JSON object that maps each category's name to a number from 0 to 100."
)


def as_codebook(given: Mapping[Any, str] | Iterable[Any]) -> Codebook:
    if isinstance(given, str) or not isinstance(given, Iterable):
        raise ModelError('The codebook must map labels to descriptions, as in {"greeting": "says hello", ...}.')
    pairs = list(given.items()) if hasattr(given, "items") else [(label, "") for label in given]
    codebook = {as_label(label): str(description).strip() for label, description in pairs}
    if len(pairs) < 2 or "" in codebook or len(set(map(fold, codebook))) < len(pairs):
        raise ModelError("The codebook needs two or more labels, which differ in more than case and spacing.")
    return codebook


def require_template(argument: str, template: Any) -> str:
    if not isinstance(template, str) or "{text}" not in template:
        raise ModelError(f"{argument}= must hold {{text}} where the turn goes, and may hold {{codebook}}.")
    return template


def render(template: str, codebook: Codebook, text: str) -> str:
    """In one pass, so that braces in a turn or a description stay as they are."""
    listed = "\n".join(f"- {label}: {meaning}" if meaning else f"- {label}" for label, meaning in codebook.items())
    return re.sub(r"\{(codebook|text)\}", lambda found: listed if found[1] == "codebook" else text, template)


def optional(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ModelError(
            f"This needs {module}, which is optional. Install it from the checkout: pip install '.[{extra}]'"
        ) from error
