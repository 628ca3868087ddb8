"""Formulas in lme4's syntax, without a response. They are parsed into plain data and never evaluated."""

import ast
import re
from dataclasses import dataclass, field, replace
from itertools import accumulate
from typing import Any

from bayesseq.errors import ModelError

MOST_CHARACTERS, MOST_DEPTH, MOST_TERMS = 20_000, 20, 2_000

_TOKEN = re.compile(
    r"""(?P<text>"[^"]*"|'[^']*')
      | `(?P<quoted>[^`]+)`
      | (?P<name>PS[A0B]{2}-[ABXY0]{2}\b|[^\W\d][\w.]*)
      | (?P<number>(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?)
      | (?P<symbol>\|\||[-+*:|/(),=\[\]])
      | (?P<space>\s+)
      | (?P<other>.)""",
    re.VERBOSE | re.DOTALL,
)
_TRUTH = {"True": True, "TRUE": True, "False": False, "FALSE": False}


@dataclass(frozen=True)
class Factor:
    """A name, or a call whose arguments are numbers, text, ranges, tuples or further factors."""

    name: str
    args: tuple[Any, ...] = ()
    kwargs: tuple[tuple[str, Any], ...] = ()
    is_call: bool = False

    def __str__(self) -> str:
        words = [*map(_spell, self.args), *(f"{key}={_spell(value)}" for key, value in self.kwargs)]
        return f"{self.name}({', '.join(words)})" if self.is_call else self.name


def _spell(value: Any) -> str:
    if isinstance(value, range):
        return f"{value.start}:{value.stop - 1}"
    if isinstance(value, tuple):
        return f"[{', '.join(map(_spell, value))}]"
    return f'"{value}"' if isinstance(value, str) else str(value)


@dataclass(frozen=True)
class Term:
    """A product of factors. The intercept has none."""

    factors: tuple[Factor, ...]
    implied: bool = False  # only a `*` brought it in

    def __str__(self) -> str:
        return ":".join(map(str, self.factors)) or "Intercept"


@dataclass(frozen=True)
class Pooled:
    """`(terms | group)`. The group is one column, or the combination of several."""

    group: tuple[str, ...]
    terms: tuple[Term, ...]
    intercept: bool | None  # None if the formula does not say


@dataclass
class Formula:
    terms: list[Term] = field(default_factory=list)
    intercept: bool | None = None
    pooled: list[Pooled] = field(default_factory=list)


def parse(text: Any) -> Formula:
    if not isinstance(text, str):
        raise ModelError(f'A formula is text, such as "lag(1:2) + x"; this is a {type(text).__name__}.')
    if len(text) > MOST_CHARACTERS:
        raise ModelError(f"The formula has over {MOST_CHARACTERS:,} characters. Shorten it with ranges and `*`.")
    return _Reader(text.strip().removeprefix("~")).read()


class _Reader:
    """Respells a formula for Python's parser: `:` becomes `**`, which binds tighter than `*`."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.atoms: dict[str, Any] = {}

    def refuse(self, problem: str) -> ModelError:
        return ModelError(f"The formula '{self.text[:200]}' cannot be read: {problem}")

    def read(self) -> Formula:
        words = [self.respell(token) for token in _TOKEN.finditer(self.text) if token.lastgroup != "space"]
        if not words:
            raise self.refuse('it is empty. A model without terms is "1".')
        if max(accumulate((word in "([") - (word in ")]") for word in words)) > MOST_DEPTH:
            raise self.refuse(f"brackets nest more than {MOST_DEPTH} deep. Write it flatter.")
        try:
            return self.sum(ast.parse(" ".join(words), mode="eval").body)
        except SyntaxError:
            raise self.refuse("check that brackets match, and that +, * or : stands between terms.") from None
        except (RecursionError, MemoryError):
            raise self.refuse("it has too many operators. Shorten it with ranges and `*`.") from None

    def respell(self, token: re.Match[str]) -> str:
        kind, word = token.lastgroup, token[token.lastgroup or 0]
        if kind == "other":
            hint = "Leave out the response." if word == "~" else "Put a column name like that in `backticks`."
            raise self.refuse(f"'{word}' has no meaning here. {hint}")
        if kind == "symbol":
            return {":": "**", "||": "|"}.get(word, word)
        name = f"a{len(self.atoms)}"
        if kind == "number":
            self.atoms[name] = int(word) if word.isdecimal() and len(word) < 19 else float(word)
        else:
            self.atoms[name] = word[1:-1] if kind == "text" else Factor(word)
        return name

    def atom(self, node: ast.AST) -> Any:
        return self.atoms[node.id] if isinstance(node, ast.Name) else None

    def sum(self, node: ast.AST) -> Formula:
        signed: list[tuple[ast.AST, bool]] = []
        while isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Sub):
            signed.append((node.right, isinstance(node.op, ast.Add)))
            node = node.left
        negated = isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.USub)
        signed.append((node.operand, False) if isinstance(node, ast.UnaryOp) and negated else (node, True))
        total = Formula()
        for part, added in reversed(signed):
            if self.atom(part) in (0, 1):
                total.intercept = (self.atom(part) == 1) == added
                continue
            formula = self.product(part)
            if added:
                total.terms = self.merged(total.terms + formula.terms)
                total.pooled += formula.pooled
                total.intercept = total.intercept if formula.intercept is None else formula.intercept
                continue
            removed = {frozenset(term.factors) for term in formula.terms}
            if formula.pooled or removed - {frozenset(term.factors) for term in total.terms}:
                raise self.refuse("`-` removes only a term written the same way before it. Leave the term out instead.")
            total.terms = [term for term in total.terms if frozenset(term.factors) not in removed]
        return total

    def merged(self, terms: list[Term]) -> list[Term]:
        distinct: dict[frozenset[Factor], Term] = {}
        for term in terms:
            first = distinct.get(frozenset(term.factors), term)
            distinct[frozenset(term.factors)] = replace(first, implied=first.implied and term.implied)
        return list(distinct.values())

    def product(self, node: ast.AST) -> Formula:
        if not isinstance(node, ast.BinOp):
            return Formula([Term((self.factor(node),))])
        if isinstance(node.op, ast.Add | ast.Sub):
            return self.sum(node)
        if isinstance(node.op, ast.Div):
            raise self.refuse("`/` only nests groups, as in (x | school/class). Compute a ratio as a column.")
        left = self.sum(node.left)
        if isinstance(node.op, ast.BitOr) and not left.pooled:
            terms = tuple(left.terms)
            return Formula(pooled=[Pooled(group, terms, left.intercept) for group in self.groups(node.right)])
        right = self.sum(node.right)
        if left.pooled or right.pooled or not left.terms or not right.terms:
            raise self.refuse("only terms can be multiplied or pooled. Put interactions inside, as in (a:b | session).")
        if len(left.terms) * len(right.terms) > MOST_TERMS:
            raise self.refuse(f"it expands to over {MOST_TERMS:,} terms. Use fewer interactions.")
        crossed = [
            Term(tuple(dict.fromkeys(a.factors + b.factors)), a.implied or b.implied)
            for a in left.terms
            for b in right.terms
        ]
        mains = [replace(term, implied=True) for term in left.terms + right.terms if isinstance(node.op, ast.Mult)]
        return Formula(self.merged(mains + crossed))

    def groups(self, node: ast.AST) -> list[tuple[str, ...]]:
        if isinstance(name := self.atom(node), Factor):
            return [(name.name,)]
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div | ast.Pow):
            outer, inner = self.groups(node.left), self.groups(node.right)
            return (outer if isinstance(node.op, ast.Div) else []) + [outer[-1] + group for group in inner]
        raise self.refuse("after `|` comes a column, as in (x | session), with brackets round the whole.")

    def factor(self, node: ast.AST) -> Factor:
        if isinstance(name := self.atom(node), Factor):
            return name
        if isinstance(node, ast.Call) and isinstance(name := self.atom(node.func), Factor):
            keys = [self.atoms.get(keyword.arg or "") for keyword in node.keywords]
            if all(isinstance(key, Factor) for key in keys) and len(set(keys)) == len(keys):
                kwargs = tuple((str(key), self.argument(k.value)) for key, k in zip(keys, node.keywords, strict=True))
                return Factor(name.name, tuple(map(self.argument, node.args)), kwargs, is_call=True)
        raise self.refuse("a term is a column or a call such as log(x), with each keyword given once.")

    def argument(self, node: ast.AST) -> Any:
        if (value := self.atom(node)) is not None:
            return _TRUTH.get(value.name, value) if isinstance(value, Factor) else value
        if isinstance(node, ast.List | ast.Tuple):
            return tuple(map(self.argument, node.elts))
        if isinstance(node, ast.UnaryOp) and isinstance(value := self.atom(node.operand), int | float):
            return -value if isinstance(node.op, ast.USub) else value
        if isinstance(node, ast.BinOp):
            low, high = self.atom(node.left), self.atom(node.right)
            if isinstance(node.op, ast.Pow) and isinstance(low, int) and isinstance(high, int) and low <= high:
                return range(low, high + 1)
            raise self.refuse(
                "inside a call, only a rising range such as 1:4 is allowed. Compute the rest as a column."
            )
        return self.factor(node)
