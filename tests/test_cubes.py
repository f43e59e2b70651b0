"""Cubes of real flights and routes, against DuckDB."""

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest

import tensorcomp as tc


@pytest.fixture(scope="module")
def db(data):
    flights, routes = data / "tables/nycflights13", data / "tables/openflights"
    db = duckdb.connect()
    db.read_csv(flights / "flights.csv.gz", na_values="NA").to_table("all_flights")
    db.read_csv(flights / "planes.csv.gz", na_values="NA").to_table("planes")
    db.read_csv(routes / "routes.dat.gz", header=False, all_varchar=True).to_table("routes")
    db.read_csv(routes / "airports.dat.gz", header=False, quotechar='"').to_table("airports")
    db.sql("""
        CREATE TABLE flights AS SELECT *, make_date(year, month, day) AS date
        FROM all_flights SEMI JOIN planes USING (tailnum);
        CREATE TABLE legs AS SELECT column2 AS a, column4 AS b,
            round(abs(x.column06 - y.column06) + abs(x.column07 - y.column07)) AS cost
        FROM routes JOIN airports x ON x.column04 = column2 JOIN airports y ON y.column04 = column4
    """)
    return db


def assert_same_rows(table, relation):
    keys = list(table.variables)
    found, expected = table.to_frame("polars").sort(keys), relation.pl().sort(keys)
    assert len(expected) > 100
    assert found.select(keys).equals(expected.select(keys))
    np.testing.assert_allclose(found["value"], expected["value"].cast(pl.Float64), rtol=1e-11)


@pytest.mark.parametrize(
    ("semifield", "add", "times", "over"),
    [
        ("sum-product", "sum", "*", "/"),
        ("max-product", "max", "*", "/"),
        ("min-product", "min", "*", "/"),
        ("max-sum", "max", "+", "-"),
        ("min-sum", "min", "+", "-"),
    ],
)
def test_three_cubes_from_three_libraries(db, semifield, add, times, over):
    cubes = [
        (db.table("flights").pl(), ["date", "carrier", "dest"], "distance"),
        (db.table("flights").to_arrow_table(), ["carrier", "dest", "tailnum"], "hour"),
        (db.table("planes").df(), ["tailnum", "manufacturer"], "seats"),
    ]
    f, g, h = (tc.Table.from_frame(*cube, semifield=semifield) for cube in cubes)
    where = {"dest": {"BOS", "DEN", "SEA"}}
    expected = db.sql(f"""
        WITH f AS (SELECT date, carrier, dest, {add}(distance) AS x FROM flights GROUP BY ALL),
        g AS (SELECT carrier, dest, tailnum, {add}(hour) AS y FROM flights GROUP BY ALL),
        totals AS (SELECT carrier, dest, {add}(y) AS z FROM g GROUP BY ALL)
        SELECT manufacturer, date, {add}(x {times} y {over} z) AS value
        FROM f JOIN g USING (carrier, dest) JOIN totals USING (carrier, dest)
        JOIN planes USING (tailnum) WHERE dest IN ('BOS', 'DEN', 'SEA') GROUP BY ALL
    """)
    assert_same_rows((f >> g >> h).marginal(["manufacturer", "date"], where), expected)


def test_flights_with_no_plane_are_not_dropped(db):
    flights = db.table("all_flights").pl()
    with pytest.raises(tc.TensorcompError, match="'tailnum' is null or NaN in 2,512"):
        tc.Table.from_frame(flights, ["carrier", "tailnum"])
    flown = tc.Table.from_frame(flights.drop_nulls("tailnum"), ["carrier", "tailnum"])
    planes = tc.Table.from_frame(db.table("planes").pl(), ["tailnum", "manufacturer"])
    with pytest.raises(tc.UndefinedCompositionError) as caught:
        (flown >> planes).marginal("manufacturer")
    stray = caught.value.states["tailnum"]
    assert stray in flown.states["tailnum"] and stray not in planes.states["tailnum"]


@pytest.mark.parametrize(
    ("semifield", "column", "value"),
    [
        ("min-sum", "cost", "min(x.cost + y.cost)"),
        ("boolean", None, "1"),
        ("real", None, "count()"),
    ],
)
def test_trips_of_two_legs(db, semifield, column, value):
    legs = db.table("legs").pl()
    first = tc.Table.from_frame(legs, ["a", "b"], column, semifield=semifield)
    onward = legs.rename({"a": "b", "b": "c"})
    second = tc.Table.from_frame(onward, ["b", "c"], column, semifield=semifield)
    expected = db.sql(f"""
        SELECT x.a, y.b AS c, {value} AS value FROM legs x JOIN legs y ON x.b = y.a GROUP BY 1, 2
    """)
    assert_same_rows(tc.Model.from_factors([first, second]).marginal(["a", "c"]), expected)


def test_round_trips_of_three_legs(db):
    legs = db.sql("SELECT DISTINCT a, b FROM legs")
    airports = sorted({code for row in legs.fetchall() for code in row})
    states = dict.fromkeys("ab", airports)
    graph = tc.Table.from_frame(legs.pl(), ["a", "b"], states=states).to_sparse()
    [(expected,)] = db.sql("""
        WITH e AS (SELECT DISTINCT a, b FROM legs)
        SELECT count() FROM e x JOIN e y ON x.b = y.a JOIN e z ON z.a = y.b AND z.b = x.a
    """).fetchall()
    assert tc.einsum("ab,bc,ca->", graph, graph, graph) == expected


def test_cubes_of_more_than_64_dimensions():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.integers(1000, size=(500, 150))).rename(columns=str)
    f, g = (
        tc.Table.from_frame(frame, columns) for columns in (frame.columns[:90], frame.columns[20:])
    )
    joint = (f >> g).marginal(list(frame.columns)).to_frame()
    expected = frame.sort_values(list(frame.columns), ignore_index=True).assign(value=1.0)
    pd.testing.assert_frame_equal(joint, expected)
