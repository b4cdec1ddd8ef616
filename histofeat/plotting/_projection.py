"""A scatter plot of samples on their discriminant axes."""

from typing import Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

from histofeat._compose import check_per_row, get_fitted_steps
from histofeat.classifiers import BalancedLDA, PatientLDA
from histofeat.exceptions import ParameterError

from ._display import Display
from ._style import add_legend, escape_mathtext, get_class_colors


class ProjectionDisplay(Display):
    """A scatter plot on the first two discriminant axes, or a strip plot if there is one axis.

    Parameters
    ----------
    coordinates : array of shape (n_samples, n_axes)
        The projected samples.
    y : array of shape (n_samples,)
        The class of each sample.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> from sklearn.datasets import load_iris
    >>> X, y = load_iris(return_X_y=True)
    >>> lda, ax = BalancedLDA().fit(X[::2], y[::2]), Figure().subplots()
    >>> ProjectionDisplay.from_estimator(lda, X[1::2], y[1::2], ax=ax).coordinates.shape
    (75, 2)
    """

    def __init__(self, coordinates: ArrayLike, y: ArrayLike) -> None:
        self.coordinates = coordinates
        self.y = y

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, X: ArrayLike, y: ArrayLike, *, ax: Axes | None = None
    ) -> Self:
        """Project samples with a fitted model's LDA step, and draw them.

        Parameters
        ----------
        estimator : fitted estimator
            It has a `LinearDiscriminantAnalysis`, `BalancedLDA` or `PatientLDA` step.
        X : array-like
            Held-out rows for `estimator`. Training rows separate even if their labels are random.
        y : array of shape (n_samples,)
            The class of each row.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        ProjectionDisplay
            The display, after `plot` has been called.
        """
        for step in get_fitted_steps(estimator):
            if isinstance(step, LinearDiscriminantAnalysis | BalancedLDA):
                return cls(_project_with_lda(getattr(step, "lda_", step), X), y).plot(ax)
            if isinstance(step, PatientLDA):
                return cls(_project_with_patient_lda(step, X), y).plot(ax)
            if hasattr(step, "transform"):
                X = step.transform(X)
        raise ParameterError(
            "estimator has no LinearDiscriminantAnalysis, BalancedLDA or PatientLDA step.",
            parameter="estimator",
        )

    def _draw(self, ax: Axes) -> None:
        points = np.asarray(self.coordinates, dtype=float)
        points = points.reshape(len(points), -1)
        classes, codes = np.unique(check_per_row("y", self.y, len(points)), return_inverse=True)
        colors = get_class_colors(len(classes))
        if points.shape[1] == 1:
            heights = codes + np.random.default_rng(0).uniform(-0.25, 0.25, len(codes))
            ax.set_yticks(range(len(classes)), map(escape_mathtext, classes))
        else:
            heights = points[:, 1]
            ax.set_ylabel("second discriminant")
            add_legend(ax, classes, colors)
        marker_size = np.clip(6000 / len(points), 4, 36)
        ax.scatter(points[:, 0], heights, s=marker_size, c=colors[codes], alpha=0.8, linewidths=0)
        ax.set_xlabel("first discriminant")


def _project_with_lda(lda: LinearDiscriminantAnalysis, X: ArrayLike) -> np.ndarray:
    if lda.solver != "lsqr":
        return np.asarray(lda.transform(X))
    # The lsqr solver stores no axes. They are the principal axes of the whitened class means.
    variances, directions = np.linalg.eigh(lda.covariance_)
    is_nonzero = variances > 1e-10 * variances.max()
    whitening = directions[:, is_nonzero] / np.sqrt(variances[is_nonzero])
    center = lda.priors_ @ lda.means_
    whitened_means = np.sqrt(lda.priors_)[:, None] * (lda.means_ - center) @ whitening
    axes = np.linalg.svd(whitened_means, full_matrices=False)[2][: len(lda.classes_) - 1]
    return (np.asarray(X) - center) @ whitening @ axes.T


def _project_with_patient_lda(lda: PatientLDA, X: ArrayLike) -> np.ndarray:
    # PatientLDA stores no covariance, but the axes lie in the span of its coefficients.
    center = lda.means_.mean(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh((lda.means_ - center) @ lda.coef_.T)
    axis_count = min(len(lda.classes_) - 1, len(center))
    axes = lda.coef_.T @ eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-12))
    return (np.asarray(X) - center) @ axes[:, ::-1][:, :axis_count]
