"""A verdict on each run: keep, trim or drop, with the reason."""
