"""The functions that users call: fit a model, then simulate or evaluate it."""
