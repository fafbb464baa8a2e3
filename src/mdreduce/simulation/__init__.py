"""Draw runs from a model or a fit."""
