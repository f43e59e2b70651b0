"""How the parts of a formula are written, as text and as LaTeX."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Sequence

from tensorcomp.expressions.expression import name_text
from tensorcomp.semifields import PLUS, Semifield

_LETTERS = "fghklpqrstuv"  # The paper's, which keeps m for the marginal.


def table_names(given: Sequence[str | None]) -> list[str]:
    """A distinct name for each table: its own if it has one, numbered if another has it too.

    >>> table_names([None, "g", None, "sales", "sales"])
    ['f', 'g', 'h', 'sales.4', 'sales.5']
    """
    counts = Counter(given)
    taken = {name for name, count in counts.items() if count == 1}
    names = []
    for position, name in enumerate(given):
        if name and counts[name] == 1:
            names.append(str(name))
        elif name:
            names.append(fresh(f"{name}.{position + 1}", taken))
        else:
            few = len(given) <= len(_LETTERS)
            names.append(fresh(_LETTERS[position] if few else f"f{position + 1}", taken))
    return names


def fresh(name: str, taken: set[str | None]) -> str:
    """`name`, or a variant of it that isn't among `taken`. It joins them."""
    while name in taken:
        name += "_"
    taken.add(name)
    return name


class Text:
    """`f(AB)` is a table, `f[A]` its marginal on A, and `sum_B{ ... }` a sum over B."""

    def __init__(self, variables: Sequence[str], semifield: Semifield) -> None:
        self._variables = variables
        self._comma = "" if all(len(v) == 1 and v.isalpha() for v in variables) else ", "
        self._addition = semifield.add.name
        self._additive = semifield.multiply is PLUS

    def name(self, name: str) -> str:
        return name_text(name)

    def listed(self, variables: Sequence[int]) -> str:
        return self._comma.join([self.name(self._variables[v]) for v in variables])

    def table(self, name: str, variables: Sequence[int]) -> str:
        return f"{self.name(name)}({self.listed(variables)})"

    def marginal(self, name: str, variables: Sequence[int]) -> str:
        return f"{self.name(name)}[{self.listed(variables)}]"

    def sum(self, bound: Sequence[int], body: str) -> str:
        word = {"plus": "sum", "add": "sum", "logaddexp": "logsumexp"}.get(self._addition)
        over = "{" + self.listed(bound) + "}" if self._comma else self.listed(bound)
        return f"{word or self._addition}_{over}{{ {body} }}"

    def product(self, above: list[str], below: list[str], sums: list[str]) -> str:
        """Factors over denominators, and then the sums that multiply them."""
        if self._additive:
            signed = " - ".join([" + ".join(above), *below])
            return " + ".join([signed, *sums] if above else [" + ".join(sums) + signed]).strip()
        if not above:
            above, sums = sums, []
        return self._times([self._fraction(above, below) if below else " ".join(above), *sums])

    def _fraction(self, above: list[str], below: list[str]) -> str:
        divisor = below[0] if len(below) == 1 else f"({' '.join(below)})"
        return f"{' '.join(above) or 1} / {divisor}"

    def _times(self, parts: list[str]) -> str:
        return " * ".join(parts)

    def whole(self, body: str, definitions: list[tuple[str, str]]) -> str:
        """A formula, and then what the names in it stand for."""
        lines = [f"{name} = {value}" for name, value in definitions]
        return "\n  where ".join([body, "\n        ".join(lines)]) if lines else body


# Mathematics mode has these in LaTeX, MathJax and KaTeX alike, which text mode does not.
_ESCAPES = {
    **{ord(sign): "\\" + sign for sign in "_%#&${} "},
    **{ord(sign): "{" + sign + "}" for sign in "<>*[]`"},
    ord("\\"): r"{\backslash}",
    ord("^"): r"{\wedge}",
    ord("~"): r"{\sim}",
    ord("-"): r"\text{-}",
}
_NUMBERED = re.compile(r"([A-Za-z])([0-9]*)")
_OPERATORS = {
    "plus": r"\sum",
    "max": r"\max",
    "min": r"\min",
    "or": r"\bigvee",
    "logaddexp": r"\operatorname*{logsumexp}",
}


class Latex(Text):
    """The paper's notation."""

    def name(self, name: str) -> str:
        if match := _NUMBERED.fullmatch(name):
            return f"{match[1]}_{{{match[2]}}}" if match[2] else name
        return rf"\mathrm{{{(name if name.isprintable() else ascii(name)).translate(_ESCAPES)}}}"

    def marginal(self, name: str, variables: Sequence[int]) -> str:
        on = self.listed(variables) or r"\emptyset"
        return rf"{self.name(name)}^{{\downarrow {on}}}"

    def sum(self, bound: Sequence[int], body: str) -> str:
        operator = _OPERATORS.get(self._addition, r"\bigoplus")
        return rf"{operator}_{{{self.listed(bound)}}} \left[ {body} \right]"

    def _fraction(self, above: list[str], below: list[str]) -> str:
        return rf"\frac{{{self._times(above) or 1}}}{{{self._times(below)}}}"

    def _times(self, parts: list[str]) -> str:
        return r" \, ".join(parts)

    def whole(self, body: str, definitions: list[tuple[str, str]]) -> str:
        if not definitions:
            return body
        lines = [f"& {body}", *(f"{name} &= {value}" for name, value in definitions)]
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"
