"""Learning a model from a frame of cases: its tables, and its expression."""
