"""Negative log-likelihoods of a model, given a run."""
