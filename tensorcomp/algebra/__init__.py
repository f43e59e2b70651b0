"""Symbolic reduction: from an expression and some variables to the formula of their marginal."""
