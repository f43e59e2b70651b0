"""Progress of long work."""

from __future__ import annotations

from typing import Any


def progress(total: float, what: str) -> Any:
    """A bar on standard error, which appears after a second and only on a terminal."""
    from tqdm import tqdm

    layout = "{desc} {percentage:3.0f}%|{bar}| {elapsed}<{remaining}"
    # The slack keeps a sum of floats from passing its own total.
    return tqdm(
        total=total * (1 + 1e-9), desc=what, bar_format=layout, delay=1, leave=False, disable=None
    )
