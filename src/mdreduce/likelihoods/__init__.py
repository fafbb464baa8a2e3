"""The negative log-likelihood of one run, given a model and its parameters."""
