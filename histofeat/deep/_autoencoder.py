"""`AutoencoderFeatures`: image features learned without labels."""

from dataclasses import KW_ONLY, dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import ArrayLike
from sklearn.base import TransformerMixin
from sklearn.utils.validation import check_is_fitted

from histofeat._data import ImageRows, Tile, as_tiles, check_consistent_scale
from histofeat._utils import check_integer
from histofeat.exceptions import ParameterError

from ._backbone import Backbone
from ._device import Runtime, use_seed
from ._features import compute_embeddings
from ._loading import load_backbone
from ._networks import AUTOENCODER_STRIDE, build_decoder
from ._trained import Trained, check_size_multiple
from ._training import Batch, Example, LossAndError, TrainingTask
from ._training_data import TrainingData, load_augmented_image


@dataclass(eq=False, repr=False)
class AutoencoderFeatures(TransformerMixin, Trained):
    """The latent code of a convolutional autoencoder, trained with mean squared pixel error.

    Parameters
    ----------
    n_features : int, default 64
        The length of the code.
    size : int, default 64
        The side length to which images are resized, in pixels. It must be a multiple of 16.
    epochs, batch_size, optimizer, learning_rate, weight_decay, schedule, period, augment
        See `Trained`. The default is 20 epochs of Adam in batches of 32, with a cosine schedule
        from 0.001.
    validation, patience, target_error, checkpoint, device, precision, random_state, cache, n_jobs
        See `Trained`. The error is the root mean square reconstruction error, for pixels in 0..1.

    Attributes
    ----------
    encoder_ : Backbone
        The fitted encoder.
    history_ : dict of str to ndarray
        See `Trained`.

    Examples
    --------
    >>> images = list(np.random.default_rng(0).random((6, 16, 16, 3)))
    >>> AutoencoderFeatures(4, size=16, epochs=1).fit_transform(images).shape
    (6, 4)
    """

    n_features: int = 64
    _: KW_ONLY
    size: int = 64

    def fit(
        self, X: ImageRows, y: ArrayLike | None = None, groups: ArrayLike | None = None
    ) -> Self:
        """Train the autoencoder.

        Parameters
        ----------
        X : sequence of length n_images
            At least two tiles, image paths or arrays.
        y : array-like of shape (n_images,), optional
            Not used for training.
        groups : array-like of shape (n_images,), optional
            The patient of each image, for the `validation` split.

        Returns
        -------
        self
            The fitted estimator.
        """
        tiles = as_tiles(X, type(self).__name__)
        self._check_params()
        if len(tiles) < 2:
            raise ParameterError(
                f"AutoencoderFeatures requires at least two images, but X has {len(tiles)}.",
                parameter="X",
            )
        training_mpp = check_consistent_scale(tiles, type(self).__name__)
        encoder = load_backbone(
            "autoencoder",
            None,
            {"size": int(self.size), "n_features": int(self.n_features)},
            self.random_state,
        ).sized(self.size)
        task = _ReconstructionTask(self, tiles, encoder)
        task.train_rows, task.held_out_rows = self._split_rows(tiles, y, groups)
        self._train_network(task)
        self.encoder_, self.training_mpp_ = encoder.trained(task.network[0]), training_mpp
        return self

    def transform(self, X: ImageRows) -> np.ndarray:
        """Encode images.

        Parameters
        ----------
        X : sequence of length n_images
            Tiles, image paths or arrays, at the scale of the training images.

        Returns
        -------
        ndarray of shape (n_images, n_features)
            The latent code of each image.
        """
        check_is_fitted(self)
        return compute_embeddings(self, self.encoder_, X, self.training_mpp_)

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the column names.

        Parameters
        ----------
        input_features : array-like of str, optional
            Ignored.

        Returns
        -------
        ndarray of str
            ``code_0``, ``code_1`` and so on.
        """
        return np.array([f"code_{index}" for index in range(self.n_features)], dtype=object)

    def describe_columns(self) -> dict[str, str]:
        """Describe the columns in plain words, for reports.

        Returns
        -------
        dict of str to str
            A description for each column name.
        """
        return {
            name: f"pattern learned by an autoencoder (latent dimension {index})"
            for index, name in enumerate(self.get_feature_names_out())
        }

    def _check_params(self) -> None:
        super()._check_params()
        check_integer("n_features", self.n_features, 1)
        check_integer("size", self.size, AUTOENCODER_STRIDE, 1024)
        check_size_multiple(self.size, AUTOENCODER_STRIDE)


class _ReconstructionTask(TrainingTask):
    def __init__(
        self, estimator: AutoencoderFeatures, tiles: list[Tile], encoder: Backbone
    ) -> None:
        self.estimator, self.encoder = estimator, encoder
        self.data, self.preprocess = TrainingData(tiles), encoder.preprocessor()
        with use_seed(estimator.random_state):
            decoder = build_decoder(int(estimator.size), int(estimator.n_features))
        self.network = torch.nn.Sequential(encoder.build(), decoder)

    def load_example(self, row: int, seed: int | None) -> Example:
        image = load_augmented_image(self.data, row, self.estimator._make_augmenter(seed))
        return (self.preprocess(image),)

    def compute_loss(self, runtime: Runtime, batch: Batch) -> LossAndError:
        images = self.encoder.inputs(batch[0], runtime)
        loss = torch.nn.functional.mse_loss(self.network(images).float(), images)
        return loss, loss.detach().sqrt() * np.mean(self.encoder.config["std"])

    def hash_examples(self) -> bytes | None:
        return self.data.hash_rows()
