"""Strategies for one query, side by side."""
