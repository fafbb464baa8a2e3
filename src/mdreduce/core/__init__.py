"""What every stage shares: errors, units, the record of a fit, and storage. Nothing here imports JAX."""
