"""Expressions and their syntax trees.

A tree is stored flat, so that nothing recurses. Every term but the first is the key of exactly
one right-hand side, so the term at position `p` also stands for that composition, and the shape
of the whole is given by `ends[p]`: where the right-hand side that starts at `p` stops.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property

from tensorcomp.errors import unknown

_PLAIN_NAME = re.compile(r"\w[\w.-]*")


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """Sets of variables composed with ▷. `tc.parse` makes one from text.

    Two expressions are equal when they have the same shape and the same sets in order.
    """

    terms: tuple[tuple[str, ...], ...]
    """The base sequence: the sets, in order of appearance."""
    ends: tuple[int, ...]
    """For each term, the position after the largest subexpression that it is the key of."""

    @staticmethod
    def chain(terms: Iterable[Sequence[str]]) -> Expression:
        """The left-deep composition of some sets."""
        sets = tuple(map(tuple, terms))
        return Expression(sets, (len(sets), *range(2, len(sets) + 1)))

    @cached_property
    def frame(self) -> tuple[str, ...]:
        """Every variable, in order of appearance."""
        return tuple(dict.fromkeys(name for term in self.terms for name in term))

    @property
    def key(self) -> tuple[str, ...]:
        """The first term."""
        return self.terms[0]

    def part(self, start: int, stop: int) -> Expression:
        """The subexpression whose terms are those from `start` up to `stop`."""
        ends = (stop - start, *(end - start for end in self.ends[start + 1 : stop]))
        return Expression(self.terms[start:stop], ends)

    def covering(self, variables: Iterable[str]) -> Expression:
        """The smallest subexpression on the leftmost branch whose frame holds `variables`."""
        missing, stop = set(variables), 0
        for name in missing.difference(self.frame):
            raise unknown("variable", name, self.frame)
        while missing or not stop:
            start, stop = stop, self.ends[stop] if stop else 1
            missing.difference_update(*self.terms[start:stop])
        return self.part(0, stop)

    def __rshift__(self, other: Expression) -> Expression:
        shift = len(self.terms)
        ends = (shift + len(other.terms), *self.ends[1:], *(shift + end for end in other.ends))
        return Expression(self.terms + other.terms, ends)

    @cached_property
    def _sets(self) -> tuple[frozenset[str], ...]:
        return tuple(map(frozenset, self.terms))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Expression) and (self.ends, self._sets) == (
            other.ends,
            other._sets,
        )

    def __hash__(self) -> int:
        return hash((self.ends, self._sets))

    def __str__(self) -> str:
        words = list(map(term_text, self.terms))
        closing = [0] * len(words)
        for position, end in enumerate(self.ends):
            if position and end > position + 1:
                words[position] = "(" + words[position]
                closing[end - 1] += 1
        return " ▷ ".join(word + ")" * count for word, count in zip(words, closing))

    def __repr__(self) -> str:
        return f"Expression({abridged(str(self))!r})"


def name_text(name: str) -> str:
    """A variable's name as it is written between braces."""
    return name if _PLAIN_NAME.fullmatch(name) else json.dumps(name, ensure_ascii=False)


def term_text(names: Sequence[str]) -> str:
    """A set as it is written in an expression."""
    if names and all(len(name) == 1 and name.isalpha() for name in names):
        return "".join(names)
    return "{" + ", ".join(map(name_text, names)) + "}"


def abridged(text: str, width: int = 240) -> str:
    """A text short enough for a message, with its middle left out if need be."""
    return text if len(text) <= width else f"{text[: width // 2]} … {text[-width // 2 :]}"
