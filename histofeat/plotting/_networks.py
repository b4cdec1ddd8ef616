"""A network's training curves, kernels and activations."""

from collections.abc import Mapping, Sequence
from typing import Self

import cv2
import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from numpy.typing import ArrayLike
from skimage.util import montage
from sklearn.base import BaseEstimator

from histofeat._compose import get_fitted_steps, iter_leaf_steps
from histofeat._data import ImageLike
from histofeat._utils import as_list, check_choice, check_integer
from histofeat.exceptions import ParameterError

from ._display import Display
from ._style import escape_mathtext, get_class_colors

_MAP_SIZE, _MAP_GAP = 96, 2  # pixels


class TrainingCurveDisplay(Display):
    """A network's loss or error after each epoch.

    Parameters
    ----------
    history : dict of arrays
        An estimator's ``history_``.
    measure : {"error", "loss"}, default "error"
        The quantity to draw.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> history = {"error": [0.4, 0.2], "held_out_error": [0.5, 0.3]}
    >>> display = TrainingCurveDisplay(history).plot(Figure().subplots())
    >>> [line.get_label() for line in display.ax_.lines]
    ['training', 'held-out patients']
    """

    def __init__(self, history: Mapping[str, ArrayLike], *, measure: str = "error") -> None:
        self.history = history
        self.measure = measure

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, measure: str = "error", ax: Axes | None = None
    ) -> Self:
        """Draw the training history of a fitted network.

        Parameters
        ----------
        estimator : fitted estimator
            A network, or a model whose last network is drawn.
        measure : {"error", "loss"}, default "error"
            The quantity to draw.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        TrainingCurveDisplay
            The display, after `plot` has been called.
        """
        return cls(_find_last_network(estimator, "history_").history_, measure=measure).plot(ax)

    def _draw(self, ax: Axes) -> None:
        measure = check_choice("measure", self.measure, ("error", "loss"))
        keys = {"training": measure, "held-out patients": f"held_out_{measure}"}
        for (label, key), color in zip(keys.items(), get_class_colors(2), strict=True):
            if np.isfinite(values := np.asarray(self.history[key])).any():
                ax.plot(1 + np.arange(len(values)), values, ".-", color=color, label=label)
        ax.set(xlabel="epoch", ylabel=measure, ylim=(0, None))
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.legend(frameon=False)


class KernelDisplay(Display):
    """The kernels of a first layer, each scaled to full contrast with 0 as mid-gray.

    Parameters
    ----------
    kernels : array of shape (n_kernels, height, width, 3)
        The convolution weights, with RGB channels last.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> display = KernelDisplay(np.ones((4, 3, 3, 3))).plot(Figure().subplots())
    >>> display.ax_.images[0].get_array().shape
    (9, 9, 3)
    """

    def __init__(self, kernels: np.ndarray) -> None:
        self.kernels = kernels

    @classmethod
    def from_estimator(
        cls, estimator: BaseEstimator, *, n_kernels: int = 64, ax: Axes | None = None
    ) -> Self:
        """Draw the first-layer kernels of a fitted network.

        Parameters
        ----------
        estimator : fitted estimator
            A `DeepClassifier`, or a model whose last one is drawn.
        n_kernels : int, default 64
            The maximum number of kernels.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        KernelDisplay
            The display, after `plot` has been called.
        """
        kernels = _find_last_network(estimator, "kernels").kernels()
        return cls(kernels[: check_integer("n_kernels", n_kernels, 1)]).plot(ax)

    def _draw(self, ax: Axes) -> None:
        max_magnitudes = np.abs(self.kernels).max(axis=(1, 2, 3), keepdims=True)
        colors = 0.5 + 0.5 * self.kernels / np.maximum(max_magnitudes, 1e-12)
        ax.imshow(montage(colors, fill=(1, 1, 1), padding_width=1, channel_axis=-1))
        ax.set_axis_off()


class ActivationDisplay(Display):
    """The activation maps with the highest variance for one image, in a row per layer.

    Parameters
    ----------
    activations : dict of str to array of shape (n_channels, height, width)
        The activation maps, by layer name.
    n_maps : int, default 8
        The number of maps per layer.

    Examples
    --------
    >>> from matplotlib.figure import Figure
    >>> activations = {"conv1": np.random.default_rng(0).random((4, 8, 8))}
    >>> display = ActivationDisplay(activations, n_maps=2).plot(Figure().subplots())
    >>> [label.get_text() for label in display.ax_.get_yticklabels()]
    ['conv1']
    """

    def __init__(self, activations: Mapping[str, np.ndarray], *, n_maps: int = 8) -> None:
        self.activations = activations
        self.n_maps = n_maps

    @classmethod
    def from_estimator(
        cls,
        estimator: BaseEstimator,
        image: ImageLike,
        *,
        layers: Sequence[int] | None = None,
        n_maps: int = 8,
        ax: Axes | None = None,
    ) -> Self:
        """Draw the activations of a fitted network for one image.

        Parameters
        ----------
        estimator : fitted estimator
            A `DeepClassifier`, or a model whose last one is drawn.
        image : array, path, PIL image or Tile
            The input. A pipeline of tiles applies its earlier steps to it. For a pipeline of
            patients, pass a tile that is already preprocessed.
        layers : list of int, optional
            The layers to draw, numbered from 1. By default, all are drawn.
        n_maps : int, default 8
            The number of maps per layer.
        ax : matplotlib.axes.Axes, optional
            The axes to draw on. By default, a new figure is created.

        Returns
        -------
        ActivationDisplay
            The display, after `plot` has been called.
        """
        network = _find_last_network(estimator, "activations")
        *transformers, last_step = get_fitted_steps(estimator)
        if last_step is network:
            for transformer in transformers:
                image = transformer.transform([image])[0]
        maps = list(network.activations(image).items())
        if layers is not None:
            maps = [maps[check_integer("layers", n, 1, len(maps)) - 1] for n in as_list(layers)]
        return cls(dict(maps), n_maps=n_maps).plot(ax)

    def _draw(self, ax: Axes) -> None:
        grid_shape = len(self.activations), check_integer("n_maps", self.n_maps, 1)
        cells = np.full((*grid_shape, _MAP_SIZE, _MAP_SIZE), np.nan)
        for row, maps in zip(cells, self.activations.values(), strict=True):
            for cell, index in zip(row, np.argsort(-maps.std(axis=(1, 2))), strict=False):
                normalized = cv2.normalize(maps[index], None, 0, 1, cv2.NORM_MINMAX)
                cell[:] = cv2.resize(normalized, cell.shape, interpolation=cv2.INTER_NEAREST_EXACT)
        images = cells.reshape(-1, _MAP_SIZE, _MAP_SIZE)
        grid = montage(images, fill=np.nan, grid_shape=grid_shape, padding_width=_MAP_GAP)
        ax.imshow(grid, "magma")
        row_centers = (_MAP_SIZE + _MAP_GAP) * (np.arange(len(cells)) + 0.5)
        ax.set_yticks(row_centers, map(escape_mathtext, self.activations))
        ax.set(xticks=[], frame_on=False)


def _find_last_network(model: BaseEstimator, attribute: str) -> BaseEstimator:
    """Return the last step of `model` that has `attribute`, including steps within wrappers."""
    for step in reversed(list(iter_leaf_steps(model))):
        if hasattr(step, attribute):
            return step
    raise ParameterError(
        "estimator has no fitted network to draw. If it has several, as a hierarchy or a fusion "
        "does, pass one of them.",
        parameter="estimator",
    )
