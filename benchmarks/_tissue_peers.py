"""The component segmenters' algorithms, written with scikit-learn and PyMaxflow.

The benchmark times them, and the tests compare results with them.
"""

import numpy as np
from sklearn.covariance import EmpiricalCovariance
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from histofeat.segmentation._emlda import N_AXES, NOISE_VARIANCE


class NoisyCovariance(EmpiricalCovariance):
    def fit(self, X, y=None):
        self.covariance_ = np.cov(X.T, bias=True) + NOISE_VARIANCE * np.eye(3)
        return self


def run_sklearn_emlda(pixels, labels, allowed, max_iter=30, tol=1e-3):
    """Iterate on (n, 3) pixels, from initial `labels` and the mask of `allowed` labels."""
    previous = np.inf
    for _ in range(max_iter):
        is_allowed = allowed[np.arange(len(labels)), labels]
        lda = LinearDiscriminantAnalysis("eigen", covariance_estimator=NoisyCovariance())
        axes = lda.fit(pixels[is_allowed], labels[is_allowed]).scalings_[:, :N_AXES]
        centers = lda.means_ @ axes
        distances = np.sum(centers**2, axis=1) - 2 * pixels @ (axes @ centers.T)
        labels = lda.classes_[np.where(allowed[:, lda.classes_], distances, np.inf).argmin(axis=1)]
        criterion = lda.priors_ @ np.sum((centers - lda.priors_ @ centers) ** 2, axis=1)
        if abs(criterion - previous) <= tol * criterion:
            break
        previous = criterion
    return labels


def compute_potts_energy(energy, labels):
    costs, index, right, down = energy
    horizontal_edges, vertical_edges = labels[:, 1:] != labels[:, :-1], labels[1:] != labels[:-1]
    return (
        costs[labels, index].sum()
        + right[:, :-1][horizontal_edges].sum()
        + down[:-1][vertical_edges].sum()
    )


def run_pymaxflow_expansion(energy, n_cycles):
    """Expand labels on grid graphs: PyMaxflow's own `aexpansion_grid` has no weights per edge."""
    import maxflow

    costs = energy.costs[:, energy.color_indices]
    labels = costs.argmin(axis=0)
    edges = [
        (
            energy.right_weights[:, :-1],
            np.s_[:, :-1],
            np.s_[:, 1:],
            [[0, 0, 0], [0, 0, 1], [0, 0, 0]],
        ),
        (energy.down_weights[:-1], np.s_[:-1], np.s_[1:], [[0, 0, 0], [0, 0, 0], [0, 1, 0]]),
    ]
    for alpha in list(np.unique(labels)) * n_cycles:
        graph = maxflow.Graph[int](labels.size, 2 * labels.size)
        nodes = graph.add_grid_nodes(labels.shape)
        unary_costs = 2 * (costs[alpha] - np.take_along_axis(costs, labels[None], 0)[0])
        for weights, p, q, structure in edges:
            neither = weights * (labels[p] != labels[q])
            only_p, only_q = weights * (labels[q] != alpha), weights * (labels[p] != alpha)
            unary_costs[p] += only_p - only_q - neither
            unary_costs[q] += only_q - only_p - neither
            capacity = np.zeros_like(unary_costs)
            capacity[p] = only_p + only_q - neither
            graph.add_grid_edges(nodes, capacity, np.array(structure), symmetric=True)
        graph.add_grid_tedges(nodes, np.maximum(unary_costs, 0), np.maximum(-unary_costs, 0))
        graph.maxflow()
        labels[graph.get_grid_segments(nodes)] = alpha
    return labels
