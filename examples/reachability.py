"""Which packages depend on which, however indirectly, by squaring in the Boolean semifield."""

import numpy as np
import sparse

import tensorcomp as tc

rng = np.random.default_rng(0)
packages = 50_000
users = rng.integers(1, packages, 2 * packages)
used = (users * rng.random(len(users)) ** 4).astype(int)  # Old packages are the popular ones.
itself = np.arange(packages)
reach = sparse.COO(np.hstack([[users, used], [itself, itself]]), True, (packages, packages))

steps = 1
while (further := tc.einsum("ij,jk->ik", reach, reach, semifield="boolean")).nnz > reach.nnz:
    reach, steps = further, 2 * steps
    print(f"Within {steps:2} steps: {reach.nnz - packages:,} dependencies")

dependents = tc.einsum("ij->j", reach).todense() - 1  # Among the reals, Booleans count.
print(f"Package {dependents.argmax()} is needed by {dependents.max():,} others.")
