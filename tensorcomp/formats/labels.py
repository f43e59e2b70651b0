"""States' labels as JSON, with their types. Nothing in a file can name a type outside this list."""

from __future__ import annotations

import datetime as dt
import math
import re
from collections.abc import Callable, Hashable
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import numpy as np

from tensorcomp.errors import FormatError


class _Type(NamedTuple):
    parts: Callable[[Any], Any]
    """From a label to a sequence of simpler labels."""
    build: Callable[..., Hashable]


def _pandas() -> Any:
    import pandas

    return pandas


def _moment(label: dt.datetime) -> tuple[str, str | None]:
    return label.isoformat(), getattr(label.tzinfo, "key", None)


def _zoned(text: str, zone: str | None) -> dt.datetime:
    moment = dt.datetime.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone)) if zone else moment


def _timestamp(text: str, zone: str | None, unit: str) -> Hashable:
    moment = _pandas().Timestamp(text).as_unit(unit)
    return moment.tz_convert(ZoneInfo(zone)) if zone else moment


def _scalar(dtype: str, content: bytes) -> Hashable:
    return np.frombuffer(content, plain_dtype(dtype))[0] if content else plain_dtype(dtype).type()


_TYPES = {
    "float": _Type(lambda x: [repr(x)], lambda text: float(text)),
    "complex": _Type(lambda x: [x.real, x.imag], complex),
    "bytes": _Type(lambda x: [x.hex()], bytes.fromhex),
    "tuple": _Type(tuple, lambda *items: items),
    "frozenset": _Type(lambda x: sorted(x, key=repr), lambda *items: frozenset(items)),
    "decimal.Decimal": _Type(lambda x: [str(x)], lambda text: Decimal(text)),
    "fractions.Fraction": _Type(lambda x: x.as_integer_ratio(), lambda n, d: Fraction(+n, +d)),
    "uuid.UUID": _Type(lambda x: [str(x)], lambda text: UUID(text)),
    "datetime.date": _Type(lambda x: [x.isoformat()], dt.date.fromisoformat),
    "datetime.time": _Type(lambda x: [x.isoformat()], dt.time.fromisoformat),
    "datetime.datetime": _Type(_moment, _zoned),
    "datetime.timedelta": _Type(lambda x: [x.days, x.seconds, x.microseconds], dt.timedelta),
    "numpy.generic": _Type(lambda x: [x.dtype.str, x.tobytes()], _scalar),
    "pandas.Timestamp": _Type(lambda x: [*_moment(x), x.unit], _timestamp),
    "pandas.Timedelta": _Type(lambda x: [x.to_timedelta64()], lambda x: _pandas().Timedelta(x)),
    "pandas.Interval": _Type(
        lambda x: [x.left, x.right, x.closed], lambda *parts: _pandas().Interval(*parts)
    ),
    "pandas.Period": _Type(
        lambda x: [x.ordinal, x.freqstr], lambda n, f: _pandas().Period(ordinal=n, freq=f)
    ),
}


def plain_dtype(name: str) -> np.dtype[Any]:
    """A NumPy type that is only bytes: no objects and no fields."""
    if not re.fullmatch(r"[<>|][biufcmMSU][0-9]+(\[\w+\])?", name):
        raise ValueError(f"{name!r} is no plain type")
    return np.dtype(name)


def encoded(label: Any, variable: str) -> Any:
    """A label as itself if JSON has its type, and otherwise as [type, parts...]."""
    kind = type(label)
    if label is None or kind in (str, int, bool) or (kind is float and math.isfinite(label)):
        return label
    package = kind.__module__.partition(".")[0]
    name = f"{package}.{kind.__name__}".removeprefix("builtins.")
    if isinstance(label, np.generic) and label.dtype.kind != "V":
        name = "numpy.generic"
    if name not in _TYPES:
        raise FormatError(
            f"The state {label!r} of {variable!r} has the type {name}, which a file can't hold "
            "without code. Label the states with text, numbers, dates or tuples."
        )
    return [name, *(encoded(part, variable) for part in _TYPES[name].parts(label))]


def decoded(item: Any) -> Hashable:
    """The inverse of `encoded`."""
    return _TYPES[item[0]].build(*map(decoded, item[1:])) if isinstance(item, list) else item
