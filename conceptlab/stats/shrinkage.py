"""A covariance that can be inverted, with dead units and with fewer examples than dimensions."""

import numpy as np

_LEAST, _MOST = 0.01, 0.15


def shrunk(covariance: np.ndarray, count: float, least_variance: float) -> np.ndarray:
    """Mixed with a sphere of the same size, the more so the fewer examples there are to a dimension."""
    width = len(covariance)
    share = np.clip(width / count, _LEAST, _MOST)
    return (1 - share) * covariance + share * max(np.trace(covariance) / width, least_variance) * np.eye(width)
