"""Predict runs from a fit, and score the predictions."""
