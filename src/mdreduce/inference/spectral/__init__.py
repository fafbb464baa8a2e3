"""Estimates from the spectrum: transport coefficients, averages and lines."""
