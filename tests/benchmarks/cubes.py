"""From frames to a frame of the marginal of a chain of cubes, beside DuckDB and Polars."""

from functools import partial, reduce
from operator import rshift

import numpy as np

import tensorcomp as tc
from tests.benchmarks.einsum import keys, past_warming_up
from tests.benchmarks.harness import Row, timed, wanted, workload


def chain(rows, cubes, skewed, collapsing, strings):
    """Polars frames on (x0, x1), (x1, x2) and so on. Every key of one is in the next."""
    import polars as pl

    rng = np.random.default_rng(rows)
    middle = rows // 4 if cubes == 2 or collapsing else int(rows / 1.3)
    end = round(rows**0.5 / 4) if collapsing else rows // 4
    if rows >= 10**7 and not collapsing:
        middle = int(rows / 1.3)
    sizes, frames = [end, *[middle] * (cubes - 1), end], []
    for k in range(cubes):
        left, right = (keys(rng, size, rows, skewed) for size in sizes[k : k + 2])
        if k:
            left[rng.permutation(rows)[: sizes[k]]] = np.arange(sizes[k])
        frame = pl.DataFrame({f"x{k}": left, f"x{k + 1}": right, "value": rng.random(rows) + 0.5})
        if strings:
            frame = frame.with_columns(pl.format("key-{}", x).alias(x) for x in frame.columns[:2])
        frames.append(frame.rechunk())
    return frames


def by_tensorcomp(frames, semifield):
    tables = [tc.Table.from_frame(f, f.columns[:2], "value", semifield=semifield) for f in frames]
    return reduce(rshift, tables).marginal(["x0", f"x{len(frames)}"]).to_frame("polars")


def by_polars(frames, semifield):
    import polars as pl

    value, factor, total = pl.col("value"), pl.col("value_right"), pl.col("total")
    summed = value.sum() if semifield == "sum-product" else value.min()
    result, checks = frames[0].lazy(), []
    for k in range(1, len(frames)):
        cube, key = frames[k].lazy(), f"x{k}"
        totals = cube.group_by(key).agg(total=summed)
        checks.append(frames[k - 1].lazy().join(totals, key, "anti").select(pl.len()))
        conditional = value / total if semifield == "sum-product" else value - total
        product = value * factor if semifield == "sum-product" else value + factor
        cube = cube.join(totals, key).select(key, f"x{k + 1}", value=conditional)
        joined = result.join(cube, key).with_columns(value=product)
        result = joined.group_by("x0", f"x{k + 1}").agg(summed)
    result, *strays = pl.collect_all([result, *checks])
    assert not any(count.item() for count in strays)
    return result


def by_duckdb(connection, cubes, semifield):
    add, times, over = ("sum", "*", "/") if semifield == "sum-product" else ("min", "+", "-")
    steps = ["r0 AS (FROM f0)"]
    for k in range(1, cubes):
        steps += [
            f"t{k} AS (SELECT x{k}, {add}(value) AS total FROM f{k} GROUP BY ALL)",
            f"c{k} AS (SELECT x{k}, x{k + 1}, value {over} total AS factor "
            f"FROM f{k} JOIN t{k} USING (x{k}))",
            f"r{k} AS (SELECT x0, x{k + 1}, {add}(value {times} factor) AS value "
            f"FROM r{k - 1} JOIN c{k} USING (x{k}) GROUP BY ALL)",
        ]
    valid = " AND ".join(
        f"NOT EXISTS (FROM f{k - 1} ANTI JOIN t{k} USING (x{k}))" for k in range(1, cubes)
    )
    return connection.sql(f"WITH {', '.join(steps)} FROM r{cubes - 1} WHERE {valid}").pl()


def cases():
    for power in range(3, 8):
        for cubes, semifield, skewed, collapsing, strings in [
            (2, "sum-product", False, False, False),
            (2, "min-sum", True, True, False),
            (2, "sum-product", True, True, True),
            (3, "min-sum", False, False, True),
            (3, "sum-product", False, True, False),
            (5, "sum-product", True, False, False),
        ][: 2 if power == 7 else None]:
            words = [
                "skewed" if skewed else "uniform",
                "collapsing" if collapsing else "scattered",
                "strings" if strings else "integers",
            ]
            case = f"1e{power} x{cubes} {semifield} {' '.join(words)}"
            yield case, semifield, (10**power, cubes, skewed, collapsing, strings)


@workload(mean=3, least=2)
def cubes():
    """From frames to the marginal of composed cubes, with encoding and validity."""
    import duckdb

    past_warming_up()
    for case, semifield, shape in cases():
        if wanted(case):
            frames, connection = chain(*shape), duckdb.connect()
            for k, frame in enumerate(frames):
                connection.register(f"f{k}", frame.to_arrow())
            ours, found = timed(partial(by_tensorcomp, frames, semifield), warm=3)
            peers, ends = {}, found.columns[:2]
            for name, peer in {
                "polars": partial(by_polars, frames, semifield),
                "duckdb": partial(by_duckdb, connection, len(frames), semifield),
            }.items():
                peers[name], expected = timed(peer)
                expected = expected.sort(ends)
                assert found.select(ends).equals(expected.select(ends))
                assert np.allclose(found["value"], expected["value"])
            yield Row(case, ours, peers)
