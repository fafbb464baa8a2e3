"""Whether a fit, and each quantity that it reports, is a result."""
