"""Draw the pictures of the manual: `python examples/pictures.py [FOLDER]`."""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np

import tensorcomp as tc

folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
folder.mkdir(parents=True, exist_ok=True)
rng = np.random.default_rng(0)


def save(axes, name):
    axes.figure.savefig(folder / f"{name}.png", dpi=90)
    plt.close(axes.figure)
    print(folder / f"{name}.png")


def random_table(variables, shape, share):
    """About `share` of the cells are not zero, among them one in every row."""
    values = rng.random(shape) * (rng.random(shape) < share)
    values[np.indices(shape).sum(axis=0) % shape[-1] == 0] += 0.1
    return tc.Table(values, variables)


# The five tables of the paper's Figure 1.
expression = tc.parse("(ABC ▷ (BD ▷ BE)) ▷ (ADF ▷ FG)")
sizes = {"A": 30, "B": 20, "C": 4, "D": 50, "E": 3, "F": 40, "G": 8}
five = tc.Model(
    expression,
    [
        random_table(term, [sizes[variable] for variable in term], share)
        for term, share in zip(expression.terms, [0.05, 0.3, 1, 0, 0.2])
    ],
)
save(tc.draw(five, ["A", "C", "D"]), "syntax-tree")
save(tc.draw(five.plan(["C", "E", "G"])), "contraction-tree")

# A Bayesian network of 500 tables, in which each variable has up to three recent parents.
tables = []
for child in range(500):
    recent = np.arange(max(0, child - 14), child)
    parents = rng.permutation(recent)[: rng.integers(1, 4)]
    family = [f"x{k}" for k in (*parents, child)]
    tables.append(random_table(family, [4] * len(family), rng.choice([0, 1], p=[0.7, 0.3])))
large = tc.Model(" ▷ ".join("{" + ", ".join(t.variables) + "}" for t in tables), tables)
observed = [f"x{k}" for k in range(489, 500)]
save(tc.draw(large, "x250"), "syntax-tree-500")
save(tc.draw(large.plan("x250", observed)), "contraction-tree-500")
evidence = large.most_probable()[0].assignment
evidence = {name: evidence[name] for name in observed}
strategies = ["auto", "min-fill", "greedy", "dp", "materialised", "unreduced", "sparse", "dense"]
comparison = tc.compare_plans(large, "x250", evidence, strategies=strategies, measure=True)
save(tc.draw(comparison), "comparison")

# A small network with names.
states = {
    "season": ["winter", "spring", "summer", "autumn"],
    "rain": ["none", "drizzle", "downpour"],
    "sprinkler": ["off", "on"],
    "lawn": ["dry", "wet"],
    "path": ["safe", "slippery"],
}
garden = tc.Table([1, 1, 1, 1], "season", states=states)
for variables, values in [
    (["season", "rain"], [[4, 4, 2], [5, 4, 1], [8, 1, 1], [4, 3, 3]]),
    (["season", "sprinkler"], [[1, 0], [7, 3], [3, 7], [9, 1]]),
    (["rain", "sprinkler", "lawn"], [[[1, 0], [1, 9]], [[3, 7], [0, 1]], [[0, 1], [0, 1]]]),
    (["lawn", "path"], [[19, 1], [4, 6]]),
]:
    garden = garden >> tc.Table(values, variables, states=states)
save(tc.draw(garden.posteriors({"path": "slippery"})), "posteriors")
