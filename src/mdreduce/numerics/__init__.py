"""Numerical tools in JAX that know nothing of models or data."""
