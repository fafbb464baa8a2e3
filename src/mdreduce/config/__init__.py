"""The keys of config.yaml. Nothing here imports JAX or xarray."""
