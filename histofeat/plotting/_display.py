"""The base class of the displays."""

from typing import Self

from matplotlib.axes import Axes


class Display:
    """Stores data and draws it. A subclass implements `_draw`."""

    def plot(self, ax: Axes | None = None) -> Self:
        """Draw the data.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        self
            The display, with its axes in `ax_` and its figure in `figure_`.
        """
        if ax is None:
            from matplotlib import pyplot

            ax = pyplot.subplots(layout="compressed")[1]
        self.ax_, self.figure_ = ax, ax.figure
        self._draw(ax)
        return self

    def _draw(self, ax: Axes) -> None:
        raise NotImplementedError
