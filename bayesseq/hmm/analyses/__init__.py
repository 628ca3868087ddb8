"""Functions of a fit that return tables."""
