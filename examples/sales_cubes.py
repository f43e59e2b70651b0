"""Merge three cubes that share only some dimensions, and ask what none of them holds alone."""

import numpy as np
import pandas as pd

import tensorcomp as tc

rng = np.random.default_rng(0)
shops = [f"shop {k:03}" for k in range(400)]
products = [f"product {k:04}" for k in range(3000)]


def records(count, **columns):
    frame = pd.DataFrame({name: rng.choice(labels, count) for name, labels in columns.items()})
    return frame.assign(amount=rng.gamma(2, 20, count).round(2))


# The tills know what sold where, a survey who shops where, and purchasing who supplies what.
tills = records(200_000, shop=shops, product=products)
survey = records(20_000, shop=shops, age=["under 30", "30 to 59", "60 and over"])
orders = records(60_000, product=products, supplier=["Acme", "Bolt", "Crane"])

sales = tc.Table.from_frame(tills, ["shop", "product"], "amount", name="sales")
visitors = tc.Table.from_frame(survey, ["shop", "age"], name="visitors")  # Counts rows.
purchases = tc.Table.from_frame(orders, ["product", "supplier"], "amount", name="purchases")

# Each ▷ splits the revenue on its left in the proportions of the cube on its right.
cube = sales >> visitors >> purchases
print(cube.formula(["supplier", "age"]))
print(cube.marginal(["supplier", "age"]))
print(cube.marginal("age", where={"supplier": "Acme", "shop": {"shop 001", "shop 002"}}).to_frame())
print(f"Revenue is conserved: {cube.marginal([]).to_numpy():,.2f} of {tills.amount.sum():,.2f}")
