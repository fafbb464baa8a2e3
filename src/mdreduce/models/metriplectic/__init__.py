"""Models that conserve an energy and produce an entropy by construction (GENERIC)."""
