"""Arithmetic on dense and sparse tensors, one contraction at a time, in any semifield."""
