"""The cheapest fares with up to three legs, in the min-sum semifield."""

import pandas as pd

import tensorcomp as tc

fares = pd.DataFrame(
    [
        ("Oslo", "Paris", 120),
        ("Oslo", "Berlin", 45),
        ("Berlin", "Paris", 50),
        ("Berlin", "Paris", 80),  # Of two fares for one leg, min-sum keeps the cheaper.
        ("Berlin", "Rome", 140),
        ("Paris", "Rome", 60),
        ("Rome", "Athens", 70),
    ],
    columns=["from", "to", "fare"],
)
cities = sorted({*fares["from"], *fares["to"]})
# Staying put costs 0, so that a trip may have fewer legs. An absent leg costs infinity.
fares = pd.concat([fares, pd.DataFrame({"from": cities, "to": cities, "fare": 0})])


def leg(start, end):
    frame = fares.rename(columns={"from": start, "to": end})
    return tc.Table.from_frame(frame, [start, end], "fare", semifield="min-sum")


trips = tc.Model.from_factors([leg("from", "via"), leg("via", "then"), leg("then", "to")])
print(trips.marginal("to", where={"from": "Oslo"}))

# The same with arrays.
hop = leg("from", "to").to_sparse()
cheapest = tc.einsum("ab,bc,cd->ad", hop, hop, hop, semifield="min-sum")
print(pd.DataFrame(cheapest.todense(), cities, cities))
