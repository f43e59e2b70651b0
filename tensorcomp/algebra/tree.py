"""A syntax tree over numbered variables, and its pruning.

Node `p` is the composition whose right side starts at term `p`. No node stores its frame, which
would be quadratic even for a chain; it stores only the variables that its two sides share.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Sequence


class Tree:
    """The shape of an expression, indexed for queries.

    Attributes:
        ends: Node `p` has the terms `p` up to `ends[p]` on its right.
        starts: Node `p` has the terms `starts[p]` up to `p` on its left.
        shared: The variables on both sides of each node.
        branches: For a key, the nodes of its leftmost branch, from the deepest up.
        occurrences: For a variable, the terms that have it.
    """

    def __init__(self, terms: Sequence[Sequence[int]], ends: Sequence[int]) -> None:
        self.ends = ends
        self.starts = [0] * len(terms)
        self.shared: list[tuple[int, ...]] = [()] * len(terms)
        self.branches: dict[int, list[int]] = defaultdict(list)
        self.occurrences: dict[int, list[int]] = defaultdict(list)
        keys: list[int] = []  # Of the subexpressions that enclose the current term.
        for position, term in enumerate(terms):
            if position:
                while ends[keys[-1]] <= position:
                    keys.pop()
                self.starts[position] = keys[-1]
                self.branches[keys[-1]].append(position)
            keys.append(position)
            for variable in term:
                # A variable is shared exactly where two consecutive occurrences of it meet.
                if seen := self.occurrences[variable]:
                    self.shared[keys[bisect_right(keys, seen[-1])]] += (variable,)
                seen.append(position)

    def postorder(self) -> list[int]:
        """The nodes, each after everything on both of its sides."""
        return sorted(range(len(self.ends) - 1, 0, -1), key=self.ends.__getitem__)

    def prune(self, key: int, need: Iterable[int]) -> list[int]:
        """The terms that the marginal on `need` depends on, in the subexpression starting at `key`.

        `u ▷ w` extends `u`, so `w` is dropped unless it introduces a needed variable. If it stays,
        what it shares with `u` is needed on both sides. The time taken follows what stays.
        """
        kept = {key}
        waiting = [(key, need)]
        while waiting:
            start, variables = waiting.pop()
            for variable in variables:
                terms = self.occurrences[variable]
                # The term that introduces the variable stays, and so does each side around it.
                node = terms[bisect_left(terms, start)]
                while node not in kept:
                    kept.add(node)
                    shared, left = self.shared[node], self.starts[node]
                    waiting.append((left, shared))
                    if self.ends[node] > node + 1:
                        waiting.append((node, shared))
                    node = left
        return sorted(kept)
