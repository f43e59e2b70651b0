"""Einsum in any semifield, on dense and sparse arrays, and as a backend of opt_einsum."""
