"""From a likelihood to estimates and intervals."""
