"""The built-in models that are written as equations, and the signal processing that starts their fits."""
