"""Train the networks of a neural model."""
