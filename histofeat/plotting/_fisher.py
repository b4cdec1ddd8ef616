"""A bar chart of the features that best separate the classes."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator

from histofeat._compose import check_per_row, get_fitted_steps
from histofeat._utils import check_integer
from histofeat.exceptions import ParameterError
from histofeat.selection import FisherSelector

from ._display import Display
from ._style import add_legend, escape_mathtext, get_class_colors

_REJECTED_COLOR = (0.7, 0.7, 0.7)


class FisherScoreDisplay(Display):
    """A bar chart of the highest Fisher scores.

    Parameters
    ----------
    scores : array of shape (n_columns,)
        The Fisher score of each feature.
    names : list of str
        The name of each feature.
    kept : boolean array of shape (n_columns,), optional
        Whether each feature is selected. The bars of rejected features are gray.
    n_features : int, default 20
        The number of bars.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = FisherScoreDisplay([0.5, 2.0], ["area", "contrast"]).plot(Figure().subplots())
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['contrast', 'area']
    """

    def __init__(
        self,
        scores: ArrayLike,
        names: Sequence[str],
        *,
        kept: ArrayLike | None = None,
        n_features: int = 20,
    ) -> None:
        self.scores = scores
        self.names = names
        self.kept = kept
        self.n_features = n_features

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, n_features: int = 20, ax: Axes | None = None
    ) -> Self:
        """Draw the scores of a fitted selector.

        Parameters
        ----------
        estimator : fitted estimator
            A `FisherSelector`, or a model whose first such step is drawn.
        n_features : int, default 20
            The number of bars.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        FisherScoreDisplay
            The display, after `plot` has been called.
        """
        names: Sequence[str] | None = None
        for step in get_fitted_steps(estimator):
            if isinstance(step, FisherSelector):
                support = step.get_support()
                if names is None:
                    default_names = [f"x{index}" for index in range(len(support))]
                    names = vars(step).get("feature_names_in_", default_names)
                return cls(step.scores_, names, kept=support, n_features=n_features).plot(ax)
            has_names = hasattr(step, "get_feature_names_out")
            names = step.get_feature_names_out(names) if has_names else None
        raise ParameterError("estimator has no FisherSelector step.", parameter="estimator")

    def _draw(self, ax: Axes) -> None:
        scores, color = np.asarray(self.scores, dtype=float), get_class_colors(1)[0]
        names = check_per_row("names", self.names, len(scores))
        max_bar_count = check_integer("n_features", self.n_features, 1)
        indices = np.argsort(-scores, kind="stable")[:max_bar_count]
        support = np.ones(len(scores), bool) if self.kept is None else np.asarray(self.kept)
        positions, is_selected = range(len(indices)), support[indices]
        bar_colors = np.where(is_selected[:, None], color, _REJECTED_COLOR)
        ax.barh(positions, scores[indices], color=bar_colors)
        ax.set_yticks(positions, map(escape_mathtext, names[indices]), fontsize="small")
        ax.set(xlabel="Fisher score", ylim=(len(indices) - 0.4, -0.6))
        if not is_selected.all():
            add_legend(ax, ["selected", "rejected"], np.array([color, _REJECTED_COLOR]))
