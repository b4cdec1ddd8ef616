"""The base class of the classifiers: a fully connected head with dropout on a trunk's output."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import torch
from numpy.typing import ArrayLike
from scipy.special import softmax
from sklearn.base import ClassifierMixin, TransformerMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted
from torch import nn

from histofeat._cache import hash_array
from histofeat._compose import check_per_row
from histofeat._data import CaseRows, ImageRows
from histofeat._utils import check_flag, check_integer, check_number
from histofeat.exceptions import ParameterError

from ._trained import Trained
from ._training import LossAndError


@dataclass(kw_only=True, eq=False, repr=False)
class BaseHeadClassifier(ClassifierMixin, TransformerMixin, Trained):
    """Base class of a classifier. Subclasses implement `_compute_embeddings` and `fit`.

    `fit` must set `classes_`, `head_` (the `Weights` of `build_head`), `widths_` and `dropout_`.
    """

    dropout: float = 0.2
    oversample: bool = True

    def predict_proba(self, X: ImageRows | CaseRows) -> np.ndarray:
        """Predict class probabilities.

        Parameters
        ----------
        X : sequence of length n_rows
            Images or MRI cases, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_classes)
            The softmax probabilities, in the order of `classes_`.
        """
        return softmax(self._run_head(self._compute_embeddings(X))[-1], axis=-1)

    def predict(self, X: ImageRows | CaseRows) -> np.ndarray:
        """Predict class labels.

        Parameters
        ----------
        X : sequence of length n_rows
            Images or MRI cases, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows,)
            The most probable class of each row.
        """
        probabilities = self.predict_proba(X)
        return self.classes_[probabilities.argmax(axis=1)]

    def transform(self, X: ImageRows | CaseRows) -> np.ndarray:
        """Compute the penultimate features.

        Parameters
        ----------
        X : sequence of length n_rows
            Images or MRI cases, as for `fit`.

        Returns
        -------
        ndarray of shape (n_rows, n_features)
            The input of the output layer.
        """
        return self._run_head(self._compute_embeddings(X))[-2]

    def sample_features(self, X: ImageRows | CaseRows, n_samples: int) -> np.ndarray:
        """Sample the penultimate features with dropout enabled.

        Parameters
        ----------
        X : sequence of length n_rows
            Images or MRI cases, as for `fit`.
        n_samples : int
            The number of samples per row.

        Returns
        -------
        ndarray of shape (n_rows, n_samples, n_features)
            A row's samples depend only on its content and on `random_state`.
        """
        check_integer("n_samples", n_samples, 1)
        samples = []
        for embeddings in self._sample_embeddings(X, n_samples):
            rng = make_content_rng(embeddings[0], self.random_state)
            samples.append(self._run_head(embeddings, rng)[-2])
        return np.array(samples)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the penultimate features.

        Parameters
        ----------
        input_features : array-like of str, optional
            Ignored.

        Returns
        -------
        ndarray of str
            ``unit_0``, ``unit_1`` and so on.
        """
        check_is_fitted(self)
        return np.array([f"unit_{index}" for index in range(self.widths_[-2])], dtype=object)

    def _check_params(self) -> None:
        super()._check_params()
        check_number("dropout", self.dropout, 0, 0.99)
        check_flag("oversample", self.oversample)

    def _encode_labels(self, y: ArrayLike, row_count: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the sorted classes, and the class index of each row."""
        labels = check_per_row("y", y, row_count)
        check_classification_targets(labels)
        classes, class_indices = np.unique(labels, return_inverse=True)
        if len(classes) < 2:
            raise ParameterError(
                f"{type(self).__name__} requires at least two classes, but y has only "
                f"{classes.tolist()}.",
                parameter="y",
            )
        return classes, class_indices

    def _compute_embeddings(self, X: ImageRows | CaseRows) -> np.ndarray:
        """Return the fitted trunk's output for each row."""
        raise NotImplementedError

    def _sample_embeddings(self, X: ImageRows | CaseRows, n_samples: int) -> Iterable[np.ndarray]:
        """Return `n_samples` trunk outputs per row. Override this if the trunk has dropout."""
        return (np.tile(embedding, (n_samples, 1)) for embedding in self._compute_embeddings(X))

    def _run_head(
        self, values: np.ndarray, rng: np.random.Generator | None = None
    ) -> list[np.ndarray]:
        """Return the input of each linear layer, followed by the logits. `rng` enables dropout."""
        arrays = list(self.head_.arrays.values())
        inputs: list[np.ndarray] = []
        for weight, bias in zip(arrays[::2], arrays[1::2], strict=True):
            values = np.maximum(values, 0) if inputs else values
            if rng is not None:
                values = values * (rng.random(values.shape) >= self.dropout_) / (1 - self.dropout_)
            inputs.append(values)
            # One product per row, so that rounding does not depend on the other rows.
            values = (values[:, None] @ weight.T.astype(float))[:, 0] + bias
        return [*inputs, values]


def make_content_rng(content: np.ndarray, random_state: int) -> np.random.Generator:
    """Return a generator seeded by `random_state` and the hash of `content`."""
    return np.random.default_rng((random_state, int.from_bytes(hash_array(content))))


def oversample_rows(rows: np.ndarray, class_indices: np.ndarray, seed: int) -> np.ndarray:
    """Return `rows` with repetitions, so that every class is as frequent as the largest."""
    rng, row_classes = np.random.default_rng(seed), class_indices[rows]
    target_count = np.bincount(row_classes).max()
    return np.concatenate(
        [
            np.resize(rng.permutation(rows[row_classes == index]), target_count)
            for index in np.unique(row_classes)
        ]
    )


def compute_cross_entropy(logits: torch.Tensor, class_indices: torch.Tensor) -> LossAndError:
    """Return the cross-entropy of a batch, and the fraction of it that is misclassified."""
    error = (logits.argmax(1) != class_indices).float().mean()
    return nn.functional.cross_entropy(logits.float(), class_indices), error


def build_head(widths: list[int], dropout: float) -> nn.Module:
    """Return linear layers between consecutive `widths`, each preceded by dropout."""
    layers: list[nn.Module] = []
    for in_features, out_features in pairwise(widths):
        layers += [nn.Dropout(dropout), nn.Linear(in_features, out_features), nn.ReLU()]
    return nn.Sequential(*layers[:-1])
