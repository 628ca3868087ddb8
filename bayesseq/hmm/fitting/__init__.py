"""Finding modes, matching states' labels, and measuring the curvature."""
