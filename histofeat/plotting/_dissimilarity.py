"""A heat map of the distances between patients."""

from typing import Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, clone

from histofeat._compose import check_per_row
from histofeat._data import BagRows, SlideRows
from histofeat.exceptions import ParameterError

from ._display import Display
from ._style import escape_mathtext


class DissimilarityDisplay(Display):
    """A matrix of distances between patients, sorted by class, with its diagonal masked.

    Well-separated classes appear as dark blocks along the diagonal.

    Parameters
    ----------
    distances : array of shape (n_patients, n_patients)
        The distance from each patient to each other.
    y : array of shape (n_patients,)
        The class or site of each patient.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = DissimilarityDisplay([[0, 3], [3, 0]], ["b", "a"]).plot(Figure().subplots())
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['a', 'b']
    """

    def __init__(self, distances: ArrayLike, y: ArrayLike) -> None:
        self.distances = distances
        self.y = y

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        X: BagRows | SlideRows,
        y: ArrayLike,
        *,
        ax: Axes | None = None,
    ) -> Self:
        """Compute the distances between patients, and draw them.

        Parameters
        ----------
        estimator : transformer
            A `BagDissimilarity`, or a pipeline that ends in one. A clone of it is fitted.
        X : list of bags or slides
            A row per patient.
        y : array of shape (n_patients,)
            The class or site of each patient.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        DissimilarityDisplay
            The display, after `plot` has been called.
        """
        return cls(clone(estimator).fit_transform(X, y), y).plot(ax)

    def _draw(self, ax: Axes) -> None:
        distances = np.array(self.distances, dtype=float)
        if distances.shape != (len(distances),) * 2:
            raise ParameterError(
                f"distances must be square, not of shape {distances.shape}. End the pipeline at "
                "its BagDissimilarity.",
                parameter="distances",
            )
        y = check_per_row("y", self.y, len(distances))
        order = np.argsort(y, kind="stable")
        np.fill_diagonal(distances, np.nan)
        image = ax.imshow(distances[np.ix_(order, order)], interpolation="nearest")
        ax.figure.colorbar(image, ax=ax, label="distance")

        classes, counts = np.unique(y, return_counts=True)
        boundaries, labels = np.cumsum(counts) - 0.5, list(map(escape_mathtext, classes))
        for boundary in boundaries[:-1]:
            ax.axhline(boundary, color="white")
            ax.axvline(boundary, color="white")
        ax.set_xticks(boundaries - counts / 2, labels, rotation=30, ha="right")
        ax.set_yticks(boundaries - counts / 2, labels)
        ax.set(xlabel="to patient", ylabel="from patient")
