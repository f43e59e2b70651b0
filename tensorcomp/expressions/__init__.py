"""Compositional expressions: sets of variables joined by ▷, with no numbers attached."""
