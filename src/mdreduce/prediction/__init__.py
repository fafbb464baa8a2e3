"""Moments and samples of a fitted model, and how well they match the MD."""
