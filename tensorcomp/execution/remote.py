"""Handing parts of a job to a `dask.distributed` client or a `concurrent.futures` executor."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import Any, TypeAlias

from tensorcomp.errors import TensorcompError
from tensorcomp.execution.progress import progress

Executor: TypeAlias = Any
"""A `dask.distributed.Client`, a `concurrent.futures.Executor`, or None for this process."""

_TASKS_PER_THREAD = 4  # So that a slow or lost worker holds up little.


def spread(
    executor: Executor,
    function: Callable[[Any, Any], Any],
    shared: Any,
    count: int,
    what: str,
    share: Callable[[range], Any] = lambda part: part,
) -> Iterator[Any]:
    """`function(shared, share(part))` for consecutive parts of `range(count)`, in order.

    `shared` travels to each worker once: Dask keeps it there, and a plain executor gets one task
    for each worker.
    """
    if not hasattr(executor, "submit"):
        raise TensorcompError(
            "`executor` must be a dask.distributed Client or a concurrent.futures executor, "
            f"not {type(executor).__name__}."
        )
    options = {}
    if hasattr(executor, "scatter"):
        tasks = _TASKS_PER_THREAD * max(sum(executor.nthreads().values()), 1)
        (shared,) = executor.scatter([_Parcel(shared)], broadcast=True, hash=False)
        options["pure"] = False
    else:
        tasks = getattr(executor, "_max_workers", None) or os.cpu_count() or 1
        shared = _Parcel(shared)
    tasks = max(min(tasks, count), 1)
    parts = [range(a, b) for a, b in pairwise(count * k // tasks for k in range(tasks + 1))]
    futures = [
        executor.submit(_call, shared, _Parcel((function, share(p))), **options) for p in parts
    ]
    try:
        with progress(tasks, what) as bar:
            while futures:
                result = futures[0].result()
                del futures[0]
                bar.update()
                yield result
    finally:
        for future in futures:
            future.cancel()


class _Parcel:
    """Keeps Dask from searching an argument for tasks of its own."""

    def __init__(self, content: Any) -> None:
        self.content = content


def _call(shared: _Parcel, task: _Parcel) -> Any:
    function, part = task.content
    return function(shared.content, part)
