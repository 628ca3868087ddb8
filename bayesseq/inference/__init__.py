"""Modes, curvature, samplers and convergence checks, for any model that meets the contract."""
