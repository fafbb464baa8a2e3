"""What the Snakemake rules call. Planning imports neither JAX nor xarray; only jobs do."""
