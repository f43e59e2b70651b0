import datetime as dt
import enum
import json
import struct
import uuid
import zlib
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pytest
import sparse

from tensorcomp import FormatError, Semifield, Table, formats
from tensorcomp.kernels.tensor import Sparse
from tensorcomp.semifields import SEMIFIELDS
from tests.formats.joints import composed

VERSION_1 = Path(__file__).with_name("version1.tcz")


def kept_model():
    """What version1.tcz holds. Neither may ever change."""
    states = {"A": ["é", 1, 2.5, None, ("x", False)], "B": [dt.date(2020, 2, 29), b"\xff"]}
    costs = sparse.COO([[0, 1], [2, 10**11]], [0.0, 4.5], (2, 10**12), fill_value=np.inf)
    shops = pd.DataFrame({"D": [7, -3], "cost": [1.0, 2.0]})
    options = {"states": states, "semifield": "min-sum"}
    return composed(
        "AB > (BC > {B, D})",
        Table(np.arange(10).reshape(2, 5), ["B", "A"], name="f", **options),
        Table(costs, ["B", "C"], **options),
        Table(np.array([np.inf, -1], np.float32), "B", **options),
        Table.from_frame(shops, "D", "cost", semifield="min-sum"),
        blocks=[1, 1, 2],
    )


def described(composition):
    """Everything about a composition, with the types of labels and values."""
    tables = []
    for table in composition.tables:
        states = {
            v: s if isinstance(s, range) else list(map(repr, s)) for v, s in table.states.items()
        }
        values = table.to_sparse()
        entries = values.coords.tolist(), values.data.tolist(), values.dtype
        tables.append((table.name, table.variables, table.semifield, states, entries))
    return composition.expression.terms, composition.expression.ends, composition.blocks, tables


def round_trip(composition, path, **options):
    formats.write(composition, path)
    found = formats.read(path, **options)
    assert described(found) == described(composition)
    return found


def test_version_1_is_still_read():
    assert described(formats.read(VERSION_1)) == described(kept_model())


@pytest.mark.parametrize("name", ["m.tcz", "m.tcz.gz"])
def test_sparse_tables_stay_sparse(tmp_path, name):
    found = round_trip(kept_model(), tmp_path / name)
    assert isinstance(found.tables[1]._tensor, Sparse)
    assert not found.known_valid


@pytest.mark.parametrize("semifield", SEMIFIELDS)
def test_every_semifield(tmp_path, semifield):
    zero, one = SEMIFIELDS[semifield].zero, SEMIFIELDS[semifield].one
    keys = pd.DataFrame({"A": list("dcbadd"), "B": [5, 4, 3, 2, 1, 1]})
    tables = [
        Table(one, [], semifield=semifield),
        Table([[zero, one]], ["C", "D"], semifield=semifield),
        Table.from_frame(keys, ["A", "B"], semifield=semifield),
        Table.from_frame(keys[:0], ["A"], semifield=semifield),
    ]
    round_trip(composed("{} > DC > AB > A", *tables), tmp_path / "m.tcz")


def test_labels_keep_their_types(tmp_path):
    paris = ZoneInfo("Europe/Paris")
    labels = [
        *("1", 1, False, None, 2.0, float("inf"), 10**30, 1j, b"a", "\ud800", (), (1, ("a", None))),
        *(frozenset({1}), Decimal("1.50"), Fraction(1, 3), uuid.UUID(int=1), dt.time(1, 2)),
        *(dt.date(2000, 1, 1), dt.datetime(2000, 1, 2), dt.datetime(2000, 1, 3, tzinfo=paris)),
        *(dt.timedelta(1, 2, 3), np.int8(9), np.str_("n"), np.datetime64("2001-01")),
        *(pd.Timestamp("2002-01-01 00:00:00.000000001", tz=paris), pd.Timedelta(5)),
        *(pd.Interval(0.5, 1.5, "left"), pd.Period("2003Q2")),
    ]
    table = Table(np.ones(len(labels)), "a b", states={"a b": labels})
    round_trip(composed('{"a b"}', table), tmp_path / "m.tcz")


def test_a_label_that_needs_code_is_refused(tmp_path):
    table = Table([1], "A", states={"A": list(enum.Enum("Colour", "RED"))})
    with pytest.raises(FormatError, match=r"RED.* of 'A'"):
        formats.write(composed("A", table), tmp_path / "m.tcz")


def test_a_users_semifield_must_be_given_again(tmp_path):
    gf3 = Semifield.define("gf3", lambda x, y: (x + y) % 3, lambda x, y: x * y % 3, abs, 0, 1)
    model = composed("A", Table([1, 2], "A", semifield=gf3))
    assert round_trip(model, tmp_path / "m.tcz", semifield=gf3).semifield is gf3
    with pytest.raises(FormatError, match="user-defined semifield 'gf3'"):
        formats.read(tmp_path / "m.tcz")


def test_tensors_of_torch_are_saved(tmp_path):
    torch = pytest.importorskip("torch")
    model = composed("A", Table(torch.tensor([0.25, 0.75], requires_grad=True), "A"))
    for name in ("m.tcz", "m.bif"):
        formats.write(model, tmp_path / name)
        assert formats.read(tmp_path / name).tables[0].to_numpy().tolist() == [0.25, 0.75]


def test_every_truncation_and_every_changed_byte_is_noticed(load):
    content = VERSION_1.read_bytes()
    for k in range(len(content)):
        for damaged in (content[:k], content[:k] + bytes([content[k] ^ 16]) + content[k + 1 :]):
            with pytest.raises(FormatError, match=r"model\.tcz"):
                load(damaged, ".tcz")


def taken_apart():
    """The header and the data of version1.tcz, by the specification."""
    content = VERSION_1.read_bytes()
    header_size, data_size = struct.unpack_from("<QQ", content, 16)
    return json.loads(content[32 : 32 + header_size]), content[32 + header_size :][:data_size]


def put_together(header, data, version=1):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    content = (
        b"\x89TCZ\r\n\x1a\n" + struct.pack("<QQQ", version, len(text), len(data)) + text + data
    )
    return content + struct.pack("<I", zlib.crc32(content))


def test_the_specification_suffices(load):
    assert described(load(put_together(*taken_apart()), ".tcz")) == described(kept_model())
    with pytest.raises(FormatError, match="version 2"):
        load(put_together(*taken_apart(), version=2), ".tcz")


@pytest.mark.parametrize(
    "change",
    [
        lambda h: h["tables"][0]["values"].__setitem__(0, "|O"),
        lambda h: h["tables"][0]["values"].__setitem__(2, 10**15),
        lambda h: h["tables"][1]["coords"].reverse(),
        lambda h: h["tables"][0]["values"].__setitem__(0, "<f8,,01"),
        lambda h: h["tables"][1].pop("coords"),
        lambda h: h["tables"].extend(h["tables"][:1] * 1000),
        lambda h: h["domains"][0].update(labels=[["os.system", "true"], 1]),
        lambda h: h["domains"][0].update(labels=[1, 1]),
        lambda h: h.update(semifield="sum-product"),
        lambda h: h.update(expression="AB > BC"),
    ],
)
def test_a_right_checksum_earns_no_trust(load, change):
    header, data = taken_apart()
    change(header)
    with pytest.raises(FormatError):
        load(put_together(header, data), ".tcz")
