"""k-means whose result depends on neither the order of the rows nor the number of threads."""

import numpy as np
from sklearn.cluster import KMeans


def compute_cluster_centers(
    rows: np.ndarray, n_clusters: int, random_state: int | None, weights: np.ndarray | None = None
) -> np.ndarray:
    """Return `n_clusters` centers. Some repeat if there are fewer distinct rows than clusters."""
    points, inverse = np.unique(rows, axis=0, return_inverse=True)
    weights = np.bincount(inverse.ravel(), weights)
    kmeans = KMeans(min(n_clusters, len(points)), n_init=3, random_state=random_state)
    labels = kmeans.fit_predict(points, sample_weight=weights)
    # Recompute the centers, because the rounding of KMeans depends on the number of threads.
    centers = [
        np.average(points[labels == label], axis=0, weights=weights[labels == label])
        for label in np.unique(labels)
    ]
    return np.resize(centers, (n_clusters, points.shape[1]))
