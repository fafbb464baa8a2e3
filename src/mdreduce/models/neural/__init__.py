"""The built-in models whose drift and diffusion are networks."""
