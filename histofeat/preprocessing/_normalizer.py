"""The base class of the stain normalizers, which measures source and target color statistics."""

from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from histofeat._cache import (
    CacheOption,
    Measurement,
    compute_fingerprint,
    compute_per_row,
    hash_values,
    open_store,
)
from histofeat._data import ImageLike, ImageRows, Pixels, Step, Tile, wrap_like_input
from histofeat._utils import NOT_SAVED, check_choice
from histofeat.base import ImageStep, run_segmenter
from histofeat.exceptions import ParameterError

from ._acquisition import exclude_acquisition_steps
from ._overview import compute_overview_downsample, get_overview
from ._stain_estimation import sample_pixels
from ._tissue import TissueMask

MAX_GAIN = 3.0  # a higher gain amplifies noise and faint staining into false structure
_PATCH_COUNT, _PATCH_SIZE = 32, 128


class Normalizer(ImageStep):
    """Base class of a step that maps an image's color statistics to those of a reference."""

    reference: ImageLike | None
    per: str
    cache: CacheOption
    n_jobs: int | None
    _default_target: np.ndarray

    def _compute_statistics(self, pixels: np.ndarray) -> np.ndarray:
        """Return the color statistics of (n, 3) pixels, shaped like `_default_target`."""
        raise NotImplementedError

    def _map_colors(self, rgb: np.ndarray, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return `rgb` with its color statistics mapped from `source` to `target`."""
        raise NotImplementedError

    def _sample_pixels(self, rgb: np.ndarray) -> np.ndarray:
        return sample_pixels(rgb)

    def fit(self, X: ImageRows, y: ArrayLike | None = None) -> Self:
        """Compute `target_`, the color statistics of the reference.

        Parameters
        ----------
        X : sequence of images
            The training images. They are read only if `reference` is "learn".
        y : None
            Ignored.

        Returns
        -------
        self
            The fitted normalizer.
        """
        tiles = self._check_rows(X)
        if isinstance(self.reference, str) and self.reference == NOT_SAVED:
            raise ParameterError(
                f"{type(self).__name__}'s reference image was not saved with the model. To refit, "
                "provide it with set_params(reference=...).",
                parameter="reference",
            )
        if self.reference is None:
            self.target_ = self._default_target.copy()
            return self
        is_learned = not self._is_stateless()
        statistics = self._measure_tiles(tiles if is_learned else [Tile(self.reference)])
        if not (finite_statistics := [row for row in statistics if np.isfinite(row).all()]):
            subject = "No training image" if is_learned else "No region of the reference image"
            raise ParameterError(
                f"{subject} contains tissue with both stains. Use another reference, or "
                "reference=None for the built-in one.",
                parameter="reference",
            )
        self.target_ = np.median(finite_statistics, axis=0)
        return self

    def transform(self, X: ImageRows) -> list[Tile] | pd.Series:
        """Return lazy tiles that are normalized when they are read.

        Parameters
        ----------
        X : sequence of images
            The images: arrays, paths, PIL images or tiles.

        Returns
        -------
        list of Tile
            One tile per image. A Series with the same index if `X` is a pandas object.
        """
        tiles = self._check_rows(X)
        if self.reference is not None:
            check_is_fitted(self)
        normalizer, target = (
            self._copy_without_reference(),
            getattr(self, "target_", self._default_target).copy(),
        )
        sources: list[np.ndarray | None] = [None] * len(tiles)
        if self.per == "slide":
            slide_rows = [row for row, tile in enumerate(tiles) if tile.slide is not None]
            statistics = self._measure_tiles([tiles[row] for row in slide_rows])
            for row, slide_statistics in zip(slide_rows, statistics, strict=True):
                sources[row] = slide_statistics
        key, step_by_source_id = compute_fingerprint([normalizer, target]), {}
        for source in sources:
            if id(source) not in step_by_source_id:
                source_key = key and hash_values(key, compute_fingerprint(source))
                step_by_source_id[id(source)] = Step(
                    partial(normalizer._normalize_image, source, target), source_key
                )
        normalized_tiles = [
            Tile(tile, steps=(step_by_source_id[id(source)],))
            for tile, source in zip(tiles, sources, strict=True)
        ]
        return wrap_like_input(X, normalized_tiles)

    def _is_stateless(self) -> bool:
        return not (isinstance(self.reference, str) and self.reference == "learn")

    def _check_params(self) -> None:
        check_choice("per", self.per, ("tile", "slide"))

    def _copy_without_reference(self) -> Self:
        """Return a copy without the reference image, which each lazy tile would otherwise hold."""
        return type(self)(**{**self.get_params(deep=False), "reference": None, "cache": True})

    def _normalize_image(
        self, source: np.ndarray | None, target: np.ndarray, image: Pixels
    ) -> np.ndarray:
        source = self._measure_images(image) if source is None else source
        return image.rgb if np.isnan(source).all() else self._map_colors(image.rgb, source, target)

    def _measure_images(self, *images: Pixels) -> np.ndarray:
        pixels = np.concatenate(
            [np.empty((0, 3), np.uint8), *(self._sample_pixels(image.rgb) for image in images)]
        )
        return (
            self._compute_statistics(pixels)
            if len(pixels)
            else np.full_like(self._default_target, np.nan)
        )

    def _measure_slide(self, steps: tuple[Step, ...], overview: Pixels) -> np.ndarray:
        """Measure evenly spaced tissue patches, independently of which tiles were sampled."""
        slide = overview.tile.slide
        tissue_pixels = np.argwhere(run_segmenter(TissueMask(), overview))
        centers = tissue_pixels[
            np.linspace(0, len(tissue_pixels) - 1, min(len(tissue_pixels), _PATCH_COUNT)).astype(
                int
            )
        ]
        corners = np.maximum(
            centers[:, ::-1] * compute_overview_downsample(slide) - _PATCH_SIZE // 2, 0
        )
        patches = (slide.tile(corner, (_PATCH_SIZE, _PATCH_SIZE)) for corner in corners.tolist())
        return self._measure_images(*(Tile(patch, steps=steps).load() for patch in patches))

    def _measure_tiles(self, tiles: list[Tile]) -> list[np.ndarray]:
        """Return statistics for each tile. With per="slide", a slide's tiles share one array."""
        normalizer, store = self._copy_without_reference(), open_store(self.cache)
        key = compute_fingerprint(normalizer)
        subjects = [
            (tile.slide, exclude_acquisition_steps(tile.steps))
            if self.per == "slide" and tile.slide
            else tile
            for tile in tiles
        ]
        distinct_subjects = list(dict.fromkeys(subjects))
        measurements, images = [], []
        for subject in distinct_subjects:
            if isinstance(subject, Tile):
                measurements.append(Measurement(normalizer._measure_images, key, store))
                images.append(subject)
                continue
            slide, steps = subject
            keys = [key, *(step.key for step in steps)]
            slide_key = hash_values("slide", keys) if all(keys) else None
            measurements.append(
                Measurement(partial(normalizer._measure_slide, steps), slide_key, store)
            )
            images.append(get_overview(slide))
        results = compute_per_row(
            measurements, images, n_jobs=self.n_jobs, description="Measuring stains"
        )
        result_by_subject = dict(zip(distinct_subjects, results, strict=True))
        return [result_by_subject[subject] for subject in subjects]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = self.reference is not None
        return tags
