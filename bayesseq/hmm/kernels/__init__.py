"""The compiled likelihood, on arrays alone."""
