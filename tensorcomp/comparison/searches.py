"""Other libraries' path searches, held to a time budget."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from tensorcomp.errors import import_extra
from tensorcomp.planning.elimination import HEURISTICS
from tensorcomp.planning.network import Network, Path
from tensorcomp.planning.search import Optimize, find_path

_SHARE = 0.6  # Of the budget, after which a search that can stop by itself starts no new trial.


def optimizer(optimize: Any, seconds: float) -> Optimize:
    """What a strategy's name means here, where searches that improve with time are given some."""
    import opt_einsum

    if isinstance(optimize, str) and optimize == "random-greedy":
        return opt_einsum.RandomGreedy(max_repeats=128, max_time=_SHARE * seconds)
    if isinstance(optimize, str) and optimize == "cotengra":
        cotengra = import_extra("cotengra", "cotengra")
        return cotengra.HyperOptimizer(max_time=_SHARE * seconds, max_repeats=64, parallel=False)
    return optimize


def search(network: Network, optimize: Optimize, runs: float, seconds: float) -> Path:
    """`find_path`, raising `TimeoutError` if a search that is not ours takes too long.

    Ours bound their own effort, and `auto` is what the others are compared with.
    """
    if callable(optimize) or (isinstance(optimize, str) and optimize not in ("auto", *HEURISTICS)):
        return _within(seconds, lambda: find_path(network, optimize))
    return find_path(network, optimize, runs, vetted=True)


def _within(seconds: float, function: Callable[[], Path]) -> Path:
    outcome: Future[Path] = Future()

    def work() -> None:
        try:
            outcome.set_result(function())
        except Exception as error:
            outcome.set_exception(error)
        except SystemExit:  # It was stopped.
            pass

    thread = threading.Thread(target=work, name="path search", daemon=True)
    thread.start()
    try:
        return outcome.result(min(seconds, threading.TIMEOUT_MAX))
    finally:
        # opt_einsum's exhaustive searches have no clock, and would go on for years.
        if not outcome.done():
            identity, stop = ctypes.c_ulong(thread.ident or 0), ctypes.py_object(SystemExit)
            ctypes.pythonapi.PyThreadState_SetAsyncExc(identity, stop)
            thread.join(0.2)
