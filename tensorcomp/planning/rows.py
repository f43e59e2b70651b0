"""Schedules for arrays that have a batch's rows as one more axis."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from functools import lru_cache

from tensorcomp.errors import TooLargeError
from tensorcomp.kernels.arrays import ROW
from tensorcomp.kernels.memory import format_bytes
from tensorcomp.kernels.tensor import Indices
from tensorcomp.planning.network import Network
from tensorcomp.planning.program import build_program
from tensorcomp.planning.schedule import Limits, Schedule
from tensorcomp.planning.search import find_path

_RUNS = 64  # How often a plan is expected to run. Training repeats it.


def row_schedule(
    scopes: Sequence[Indices],
    sizes: Mapping[int, int],
    densities: Sequence[float],
    output: Indices,
    limits: Limits,
    sets: Sequence[Indices] | None = None,
) -> Schedule:
    """The unsliced schedule of one row, on a path that is good for all. Scopes may have `ROW`."""
    extents = {index: sizes[index] for scope in scopes for index in scope}
    if ROW in extents:  # In tiers, so that batches share plans.
        extents[ROW] = 16 ** min(math.ceil(math.log(max(extents[ROW], 2), 16)), 3)
    network = Network(tuple(scopes), output, tuple(extents.items()), tuple(densities))
    plan = _planned if isinstance(limits.optimize, str) else _planned.__wrapped__
    planned = plan(network, limits, None if sets is None else tuple(sets))
    if planned.fitted().blocks:
        raise TooLargeError(
            f"This needs {format_bytes(planned.peak_bytes)}, which is more than can be had, and "
            "what has gradients can't be sliced. Observe more variables, or use a narrower model."
        )
    return planned


def bytes_per_row(planned: Schedule, scopes: Sequence[Indices]) -> float:
    """What all the steps hold for each row, since a backward pass needs them at once."""
    batched, total = [*[ROW in scope for scope in scopes], False], 0.0
    for (left, right, _), cost in zip(planned.program.steps, planned.estimate.steps):
        batched.append(batched[left] or batched[right])
        total += cost.nbytes * batched[-1]
    return total


@lru_cache(maxsize=128)
def _planned(network: Network, limits: Limits, sets: tuple[Indices, ...] | None) -> Schedule:
    rows = (ROW,) if ROW in network.sizes else ()
    path = find_path(network._replace(output=network.output + rows), limits.optimize, _RUNS)
    network = network._replace(
        scopes=tuple([tuple([i for i in scope if i != ROW]) for scope in network.scopes]),
        extents=tuple([extent for extent in network.extents if extent[0] != ROW]),
    )
    return Schedule(network, path, build_program(network, path, (), sets, False), limits)
