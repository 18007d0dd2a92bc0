"""Each detector scores how far examples lie from the training data at one layer.

Scores are written for `xp`, which is NumPy or `keras.ops`, so that an attached monitor runs this very code.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import linalg, optimize, spatial

from conceptlab.monitor.moments import Moments
from conceptlab.stats.shrinkage import shrunk

NEIGHBOURS = 5
_NEAR = 1e-3  # squared distances below this, per dimension, are rounding
_FLAT = 1e-6  # of the largest variance
_ON_THE_HULL = 1e-4


@dataclass(frozen=True)
class View:
    """How a layer's summaries are looked at."""

    layer: str
    form: str  # "direction" (of unit length), "plain", or "columns" (each on a scale of its own)

    def of(self, xp: Any, summaries: Mapping[str, Any]) -> Any:
        values = summaries[self.layer]
        if self.form != "direction":
            return values
        return values / xp.maximum(xp.sqrt(xp.sum(values * values, axis=1, keepdims=True)), 1e-12)


@dataclass(frozen=True)
class Detector:
    view: View
    kind: str  # "mahalanobis", "neighbours", "hull", or "residual" (what the hull's dimensions leave out)
    arrays: Mapping[str, Any]

    @property
    def width(self) -> int:
        return len(self.arrays["centre"])

    def score(self, xp: Any, summaries: Mapping[str, Any]) -> Any:
        arrays, points = self.arrays, self.points(xp, summaries)
        if self.kind == "hull":  # how far beyond the furthest face; negative inside
            return xp.max(xp.matmul(points, arrays["normals"]) + arrays["offsets"], axis=1)
        if self.kind == "residual":
            rest = points - xp.matmul(xp.matmul(points, arrays["axes"]), xp.transpose(arrays["axes"]))
            squared = xp.sum(rest * rest, axis=1)
        else:
            gaps = self._gaps(xp, points)
            squared = xp.sum(points * points, axis=1) + (
                xp.min(gaps, axis=1) if self.kind == "mahalanobis" else _kth_smallest(xp, gaps, NEIGHBOURS)
            )
        return xp.log(xp.maximum(squared / points.shape[1], 0) + _NEAR)

    def points(self, xp: Any, summaries: Mapping[str, Any]) -> Any:
        points = (self.view.of(xp, summaries) - self.arrays["centre"]) / self.arrays["scale"]
        return xp.matmul(points, self.arrays["transform"]) if "transform" in self.arrays else points

    def nearest(self, summaries: Mapping[str, Any], count: int) -> np.ndarray:
        """The rows of the reference examples, from the nearest on."""
        gaps = self._gaps(np, self.points(np, summaries))
        rows = np.argpartition(gaps, count - 1, axis=1)[:, :count]
        return np.take_along_axis(rows, np.take_along_axis(gaps, rows, axis=1).argsort(axis=1), axis=1)

    def hull_distances(self, summaries: Mapping[str, Any]) -> np.ndarray:
        """To the hull's nearest point: in the layer's own units, or for a table in standard deviations."""
        points, scores = self.points(np, summaries), self.score(np, summaries)
        found = np.where(np.isfinite(scores), 0.0, np.inf)
        for row in np.flatnonzero(np.isfinite(scores) & (scores > _ON_THE_HULL)):
            # With a row of ones added, non-negative least squares gives the nearest point's weights, up to scale.
            corners = (self.arrays["corners"] - points[row]).T.astype(float)
            system = np.vstack([corners / np.abs(corners).max(), np.ones(corners.shape[1])])
            weights = optimize.nnls(system, np.eye(len(system))[-1])[0]
            found[row] = np.linalg.norm(corners @ weights) / weights.sum()
        return found if self.view.form == "columns" else found * self.arrays["scale"][0]

    def _gaps(self, xp: Any, points: Any) -> Any:
        """Squared distances to the anchors, less each point's own squared length."""
        return xp.matmul(-2 * points, self.arrays["anchors"]) + self.arrays["lengths"]


def _kth_smallest(xp: Any, values: Any, k: int) -> Any:
    return np.partition(values, k - 1, axis=1)[:, k - 1] if xp is np else -xp.top_k(-values, k)[0][:, k - 1]


def fit(view: View, kind: str, moments: Moments, reference: np.ndarray, dimensions: int) -> Detector:
    """`moments` cover all the training examples in this view, and `reference` is a sample of them."""
    centre, covariance = moments.mean, moments.covariance()
    variances, rounding = np.diag(covariance), (1e-5 * centre) ** 2
    if view.form != "columns":
        variances, rounding = np.full(len(centre), variances.mean()), rounding.mean()
    # What never varied is taken to vary as a yes/no column with a single yes does.
    scale = np.sqrt(np.where(variances > 0, variances, 1 / moments.count) + rounding)
    arrays = {"centre": centre, "scale": scale}
    if kind == "neighbours":
        arrays |= _anchored((reference - centre) / scale)
    elif kind == "mahalanobis":
        within = moments.covariance(within_classes=True) / np.outer(scale, scale)
        transform = linalg.lapack.dtrtri(linalg.cholesky(shrunk(within, moments.count, _NEAR)))[0]
        arrays |= {"transform": transform, **_anchored((moments.class_means - centre) / scale @ transform)}
    else:
        widest = [max(len(centre) - min(dimensions, len(reference) - 2), 0), len(centre) - 1]
        sizes, axes = linalg.eigh(covariance / np.outer(scale, scale), subset_by_index=widest)
        axes = axes[:, (sizes > _FLAT * sizes[-1]) | (sizes == sizes[-1])]
        hull = {"transform": axes, **_hull((reference - centre) / scale @ axes)} if kind == "hull" else None
        arrays |= hull or {"axes": axes}
    return Detector(view, kind, {name: np.ascontiguousarray(array, np.float32) for name, array in arrays.items()})


def _anchored(anchors: np.ndarray) -> dict[str, np.ndarray]:
    return {"anchors": anchors.T, "lengths": (anchors**2).sum(axis=1)}


def _hull(points: np.ndarray) -> dict[str, np.ndarray]:
    if points.shape[1] == 1:
        low, high = points.min(), points.max()
        return {"normals": np.array([[1, -1]]), "offsets": np.array([-high, low]), "corners": np.array([[low], [high]])}
    # Joggled, because counts and yes/no columns put many points on one face.
    hull = spatial.ConvexHull(points, qhull_options="QJ")
    return {"normals": hull.equations[:, :-1].T, "offsets": hull.equations[:, -1], "corners": points[hull.vertices]}
