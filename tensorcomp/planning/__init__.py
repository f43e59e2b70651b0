"""From the shape of an einsum to a schedule: a path, its steps, their cost, and slices to fit.

Nothing here looks at values. Planning sees index sets, sizes and counts of non-zeros.
"""
