"""Improving a path by simulated annealing on its contraction tree.

A move turns `(A B) C` into `(A C) B`. That changes one intermediate and the cost of two steps, so
it is judged in time proportional to their width (Kalachev, Panteleev and Yung, 2021).
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from tensorcomp.kernels.jit import Kernel, at, inline
from tensorcomp.planning.cost import STEP, step_cost
from tensorcomp.planning.elimination import random_step
from tensorcomp.planning.network import Network, Path
from tensorcomp.planning.program import tree_scopes
from tensorcomp.semifields import Array

_SPARE_WIDTH = 8
_WIDEST = 256

# What is known of each node: its cells, its density, the cost of its step, and how often that runs.
_CELLS, _DENSITY, _COST, _RATE = range(4)


@inline
def _mark(marks: Array, scope: Array, bit: int) -> None:
    """Flip a bit for each index of a scope, which is stored as its length and then its indices."""
    for k in range(1, scope[0] + 1):
        marks[scope[k]] ^= bit


@inline
def _cells(marks: Array, scope: Array, sizes: Array, bits: int) -> float:
    """The cells over those indices of a scope that have none of `bits`."""
    cells = 1.0
    for k in range(1, scope[0] + 1):
        cells *= 1.0 if marks[scope[k]] & bits else sizes[scope[k]]
    return cells


@Kernel
def _anneal(
    children: Array,
    scopes: Array,
    nodes: Array,
    sizes: Array,
    heats: Array,
    state: int,
    best: Array,
) -> float:
    """Sweep the tree once at each heat. Leave the cheapest tree in `best`, and give its cost."""
    count, width = len(children), len(scopes) // len(children)
    leaves = (count + 1) // 2
    marks, merged = np.zeros(len(sizes), np.int64), np.zeros(2 * width + 1, np.int64)
    queue = np.zeros(count, np.int64)
    cheapest = np.inf
    for heat in heats:
        # Densities flow up from the leaves, so price the tree anew in reverse breadth-first order.
        queue[0], found, total = count - 1, 1, 0.0
        for k in range(leaves - 1):
            for side in range(2):
                queue[found] = children[queue[k], side]
                found += queue[found] >= leaves
        for k in range(leaves - 2, -1, -1):
            top = queue[k]
            a, b = children[top, 0], children[top, 1]
            _mark(marks, at(scopes, a * width), 1)
            joined = nodes[a, _CELLS] * _cells(marks, at(scopes, b * width), sizes, 1)
            _mark(marks, at(scopes, a * width), 1)
            density = nodes[a, _DENSITY] * nodes[b, _DENSITY]
            price, nodes[top, _DENSITY] = step_cost(joined, nodes[top, _CELLS], density)
            nodes[top, _RATE] = max(nodes[a, _RATE], nodes[b, _RATE])
            nodes[top, _COST] = (price + STEP) * nodes[top, _RATE]
            total += nodes[top, _COST]
        if total < cheapest:
            cheapest = total
            for top in range(leaves, count):
                best[top, 0], best[top, 1] = children[top, 0], children[top, 1]
        for k in range(4 * (leaves - 1)):
            top = queue[k % (leaves - 1)]
            state = random_step(state)
            side, stays = (state >> 8) & 1, (state >> 9) & 1
            if children[top, side] < leaves:
                side = 1 - side
            inner, c = children[top, side], children[top, 1 - side]
            if inner < leaves:
                continue
            a, b = children[inner, stays], children[inner, 1 - stays]
            in_a, in_b = at(scopes, a * width), at(scopes, b * width)
            in_c, in_top = at(scopes, c * width), at(scopes, top * width)
            # The new intermediate keeps those indices of A and C that B or the result has.
            _mark(marks, in_a, 1)
            _mark(marks, in_b, 2)
            _mark(marks, in_top, 4)
            lower = nodes[a, _CELLS] * _cells(marks, in_c, sizes, 1)
            length, cells, upper = 0, 1.0, nodes[b, _CELLS]
            for j in range(1, in_a[0] + in_c[0] + 1):
                index = in_a[j] if j <= in_a[0] else in_c[j - in_a[0]]
                if marks[index] & 6 and (j <= in_a[0] or not marks[index] & 1):
                    length += 1
                    merged[length] = index
                    cells *= sizes[index]
                    upper *= 1.0 if marks[index] & 2 else sizes[index]
            _mark(marks, in_a, 1)
            _mark(marks, in_b, 2)
            _mark(marks, in_top, 4)
            first, density = step_cost(lower, cells, nodes[a, _DENSITY] * nodes[c, _DENSITY])
            second, filled = step_cost(upper, nodes[top, _CELLS], density * nodes[b, _DENSITY])
            rate = max(nodes[a, _RATE], nodes[c, _RATE])
            first, second = (first + STEP) * rate, (second + STEP) * nodes[top, _RATE]
            # Steps far cheaper than the average may change freely, which lets tables travel.
            slack = total / leaves * heat * 0.05
            ratio = (first + second + slack) / (nodes[inner, _COST] + nodes[top, _COST] + slack)
            state = random_step(state)
            if length < width and (ratio <= 1 or state / 2147483647 < ratio ** (-1 / heat)):
                merged[0] = length
                for j in range(length + 1):
                    scopes[inner * width + j] = merged[j]
                children[inner, 1 - stays], children[top, 1 - side] = c, b
                nodes[inner, _CELLS], nodes[inner, _DENSITY] = cells, density
                nodes[inner, _COST], nodes[top, _COST] = first, second
                nodes[top, _DENSITY], nodes[inner, _RATE] = filled, rate
    return cheapest


def anneal(
    network: Network, rates: Sequence[float], path: Path, sweeps: int, heat: float, seed: int
) -> Path:
    """A path that is no dearer than `path`, after cooling from `heat` in `sweeps` sweeps.

    Args:
        rates: The share of runs in which each operand changes.
    """
    indices, _ = tree_scopes(network, path)
    leaves, width = len(network.scopes), max(map(len, indices)) + 1 + _SPARE_WIDTH
    if leaves < 3 or width > _WIDEST:
        return path
    number = {index: k for k, (index, _) in enumerate(network.extents)}
    sizes = np.array([size for _, size in network.extents], np.float64)
    rows = [
        [len(s), *map(number.__getitem__, s), *[len(sizes)] * (width - 1 - len(s))] for s in indices
    ]
    scopes = np.array(rows, np.int64)
    nodes = np.ones((len(rows), 4))
    nodes[:leaves, _RATE] = rates
    with np.errstate(over="ignore", invalid="ignore"):
        nodes[:, _CELLS] = np.append(sizes, 1)[scopes[:, 1:]].prod(axis=1)
        for leaf, (scope, density) in enumerate(zip(network.scopes, network.densities)):
            summed = sizes[[number[i] for i in scope if i not in indices[leaf]]].prod()
            nodes[leaf, _DENSITY] = min(1.0, density * summed) if density < 1 else 1.0
        children = np.array([(0, 0)] * leaves + list(path), np.int64)
        best = children.copy()
        heats = np.geomspace(heat, 0.02, sweeps)
        kernel = _anneal.sized(100 * sweeps * leaves)
        kernel(children, scopes.reshape(-1), nodes, sizes, heats, seed + 1, best)
    return _in_postorder(best.tolist(), leaves)


def _in_postorder(children: list[list[int]], leaves: int) -> Path:
    downward, waiting = [], [len(children) - 1]
    while waiting:
        if (node := waiting.pop()) >= leaves:
            downward.append(node)
            waiting += children[node]
    number = {node: leaves + k for k, node in enumerate(reversed(downward))}
    return tuple((number.get(a, a), number.get(b, b)) for a, b in (children[n] for n in number))
