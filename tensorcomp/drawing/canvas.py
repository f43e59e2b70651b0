"""What the pictures have in common."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from tensorcomp.errors import import_extra

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# From Okabe and Ito's palette, which people with any common colour blindness can tell apart.
BLUE, ORANGE, GREEN = "#0072b2", "#d55e00", "#009e73"
INK, GREY, PALE = "#222222", "#8a8a8a", "#d9d9d9"


def blank(ax: Axes | None, width: float, height: float) -> Axes:
    """The user's axes, or those of a new figure of some inches, with no frame or ticks."""
    if ax is None:
        pyplot = import_extra("matplotlib.pyplot", "plot")
        _, ax = pyplot.subplots(figsize=(width, height), layout="constrained")
    ax.set_axis_off()
    return ax


def write(ax: Axes, x: float, y: float, text: str, size: float = 9, **style: Any) -> None:
    """Put text on a picture as it is: a dollar sign in a name is not mathematics."""
    style = {"ha": "center", "va": "center", "color": INK} | style
    ax.text(x, y, text, fontsize=size, parse_math=False, usetex=False, **style)


def heading(ax: Axes, text: str, size: float = 10) -> None:
    ax.set_title(text, fontsize=size, loc="left", color=INK, parse_math=False, usetex=False)


def short(text: object, width: int) -> str:
    """One line of at most `width` characters."""
    line = " ".join(str(text).split())
    return line if len(line) <= width else line[: width - 1] + "…"
