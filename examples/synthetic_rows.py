"""Learn a model of some customers, and draw synthetic ones who behave alike.

Synthetic rows keep the statistics that the model holds. They carry no guarantee of privacy.
"""

import numpy as np
import pandas as pd

import tensorcomp as tc

random, count = np.random.default_rng(0), 20_000
age = random.choice(["young", "middle", "old"], count, p=[0.3, 0.45, 0.25])
town = random.random(count) < np.where(age == "young", 0.8, 0.5)
plan = np.where(random.random(count) < 0.2 + 0.4 * (age == "middle"), "family", "single")
left = random.random(count) < 0.05 + 0.4 * (town & (plan == "single"))
customers = pd.DataFrame({"age": age, "town": town, "plan": plan, "left": left})
train, test = customers[:15_000], customers[15_000:]

for width in (0, 1, 3):
    model = tc.fit(train, width=width)
    print(f"width {width}: {model.log_probability(test).mean():.3f} a row, by {model.expression}")

synthetic = model.sample(count, seed=0).astype(customers.dtypes)
both = {"real": customers, "synthetic": synthetic}
print("\nThe share who left:")
print(pd.DataFrame({k: rows.groupby(["town", "plan"])["left"].mean() for k, rows in both.items()}))
print("\nSome who left:")
print(model.sample(5, {"left": True}, seed=0))
