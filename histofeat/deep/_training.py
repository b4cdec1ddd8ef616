"""The training loop that all networks use."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch

from histofeat._cache import hash_values
from histofeat._utils import parallel_map, write_atomically
from histofeat.exceptions import HistofeatError, ParameterError

from ._device import Runtime, use_seed
from ._weights import Weights

if TYPE_CHECKING:
    from ._trained import Trained

type Example = tuple[np.ndarray, ...]
type Batch = list[Sequence[np.ndarray]]  # one sequence per element of an `Example`
type LossAndError = tuple[torch.Tensor, torch.Tensor]

OPTIMIZERS: dict[str, tuple[type[torch.optim.Optimizer], dict[str, object]]] = {
    "adam": (torch.optim.AdamW, {"fused": True}),
    "rmsprop": (torch.optim.RMSprop, {}),
    "sgd": (torch.optim.SGD, {"momentum": 0.9}),
}
SCHEDULES = ("constant", "step", "cosine")
_MAX_GRADIENT_NORM = 5.0
_PREFETCH_BATCH_COUNT = 16


class _EpochRecord(NamedTuple):
    """One epoch's entry in `history_`, whose keys are these field names."""

    learning_rate: float
    loss: float
    error: float
    held_out_loss: float
    held_out_error: float


class _BatchScore(NamedTuple):
    loss: torch.Tensor
    error: torch.Tensor
    example_count: int


class TrainingTask:
    """A network with its examples and its loss. Subclasses implement the first three methods.

    Attributes
    ----------
    network : torch.nn.Module
        The module that is trained in place.
    train_rows : ndarray of int
        The row indices of one epoch. They may repeat.
    held_out_rows : ndarray of int
        The row indices that are evaluated after each epoch.
    """

    network: torch.nn.Module
    train_rows: np.ndarray
    held_out_rows: np.ndarray

    def load_example(self, row: int, seed: int | None) -> Example:
        """Return the arrays of one example. `seed` seeds augmentation, and is None if held out."""
        raise NotImplementedError

    def compute_loss(self, runtime: Runtime, batch: Batch) -> LossAndError:
        """Return the loss and the error rate of `batch`."""
        raise NotImplementedError

    def hash_examples(self) -> bytes | None:
        """Return a digest of the examples for the checkpoint's name, or None if there is none."""
        raise NotImplementedError

    def start_epoch(self, epoch: int) -> float:
        """Select the trainable layers for `epoch`, and return a factor for its learning rate."""
        self.network.train()
        return 1.0


def train_network(task: TrainingTask, estimator: Trained) -> dict[str, np.ndarray]:
    """Train `task.network` in place with `estimator`'s parameters, and return its history."""
    trainer = _Trainer(task, estimator)
    trainer.load_checkpoint()
    epochs = range(len(trainer.history), estimator.epochs)
    name = type(estimator).__name__
    if not trainer.check_stopping():
        for _ in parallel_map(trainer.run_epoch, epochs, n_jobs=1, description=name, unit="epoch"):
            if trainer.check_stopping():
                break
    if trainer.best_state is not None:
        task.network.load_state_dict(trainer.best_state)
    task.network.eval()
    return dict(zip(_EpochRecord._fields, np.array(trainer.history).T.copy(), strict=True))


def _compute_schedule_factor(estimator: Trained, epoch: float) -> float:
    """Return the fraction of `learning_rate` that the schedule applies at a fractional epoch."""
    if estimator.schedule == "step":
        return 0.1 ** (epoch // (estimator.period or estimator.epochs / 3))
    if estimator.schedule == "cosine":
        return 0.5 + 0.5 * math.cos(math.pi * (epoch / (estimator.period or estimator.epochs) % 1))
    return 1.0


class _Trainer:
    """The state of one training run.

    All random numbers derive from `random_state` and the epoch, so resuming is exact.
    """

    def __init__(self, task: TrainingTask, estimator: Trained) -> None:
        self.task, self.estimator = task, estimator
        self.runtime = Runtime.from_estimator(estimator, training=True)
        self.checkpoint_path = self._prepare_checkpoint_path()
        self.network = self.runtime.to_device(task.network)
        # torch.load(weights_only=True) rejects NumPy scalars, so checkpoints hold Python floats.
        optimizer_class, options = OPTIMIZERS[estimator.optimizer]
        self.optimizer = optimizer_class(
            self.network.parameters(), weight_decay=float(estimator.weight_decay), **options
        )
        self.batch_norm_layers = [
            layer
            for layer in self.network.modules()
            if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm)
        ]
        self.history: list[_EpochRecord] = []
        self.best_state: dict[str, torch.Tensor] | None = None

    def run_epoch(self, epoch: int) -> None:
        """Train for one epoch, evaluate the held-out rows, and save a checkpoint."""
        estimator = self.estimator
        rng = np.random.default_rng([estimator.random_state, epoch])
        rows = rng.permutation(self.task.train_rows)
        step_count = self._count_batches(rows)
        base_rate = estimator.learning_rate * self.task.start_epoch(epoch)
        rates = [
            float(base_rate * _compute_schedule_factor(estimator, epoch + step / step_count))
            for step in range(step_count)
        ]
        batches = self._iter_batches(rows, rng.integers(2**31, size=len(rows)).tolist())
        scores = [
            self._train_batch(batch, rates[step], epoch * step_count + step, rng.integers(2**31))
            for step, batch in enumerate(batches)
        ]
        loss, error = _average_scores(scores)
        if not math.isfinite(loss):
            raise ParameterError(
                f"Training diverged in epoch {epoch + 1}: the loss is {loss}. Use a "
                f"learning_rate below {estimator.learning_rate:g}.",
                parameter="learning_rate",
            )
        self.history.append(_EpochRecord(rates[0], loss, error, *self._evaluate_held_out()))
        if estimator.patience is not None and self._count_epochs_since_best() == 0:
            self.best_state = Weights(self.network).tensors()
        self._save_checkpoint()

    def check_stopping(self) -> bool:
        """Return whether `target_error` is reached or `patience` is exhausted.

        Reaching `target_error` discards `best_state`, so that the current weights are the result.
        """
        if not self.history:
            return False
        patience, target_error = self.estimator.patience, self.estimator.target_error
        if target_error is not None:
            errors = np.array([self.history[-1].error, self.history[-1].held_out_error])
            if not (errors > target_error).any() and not np.isnan(errors).all():
                self.best_state = None
                return True
        return patience is not None and self._count_epochs_since_best() >= patience

    def load_checkpoint(self) -> None:
        """Restore the state of an earlier run with the same data and parameters, if any."""
        if self.checkpoint_path is None or not self.checkpoint_path.exists():
            return
        try:
            state = torch.load(self.checkpoint_path, map_location="cpu", weights_only=True)
            self.network.load_state_dict(state["network"])
            self.optimizer.load_state_dict(state["optimizer"])
        except Exception as error:
            raise HistofeatError(
                "the checkpoint is corrupt. Delete it to restart training.",
                source=str(self.checkpoint_path),
            ) from error
        self.history = [_EpochRecord(*values) for values in state["history"]]
        self.best_state = state["best_state"]

    def _train_batch(
        self, batch: Batch, learning_rate: float, step: int, seed: int | np.integer
    ) -> _BatchScore:
        for group in self.optimizer.param_groups:
            group["lr"] = learning_rate
        for layer in self.batch_norm_layers:
            # A cumulative average at first: the initial statistics would dominate a short run.
            layer.momentum = 1 / min(step + 1, 10)
        with use_seed(seed, self.runtime.device), torch.enable_grad():
            with self.runtime.autocast():
                loss, error = self.task.compute_loss(self.runtime, batch)
            self.optimizer.zero_grad()
            loss.backward()
        torch.nn.utils.clip_grad_norm_(self.network.parameters(), _MAX_GRADIENT_NORM)
        self.optimizer.step()
        return _BatchScore(loss.detach(), error, len(batch[0]))

    def _evaluate_held_out(self) -> tuple[float, float]:
        rows, scores = self.task.held_out_rows, []
        if not len(rows):
            return math.nan, math.nan
        self.network.eval()
        for batch in self._iter_batches(rows, [None] * len(rows)):
            with use_seed(0, self.runtime.device), torch.no_grad(), self.runtime.autocast():
                loss, error = self.task.compute_loss(self.runtime, batch)
            scores.append(_BatchScore(loss, error, len(batch[0])))
        return _average_scores(scores)

    def _count_batches(self, rows: np.ndarray) -> int:
        # Batch normalization cannot train on a final batch of one example.
        size = self.estimator.batch_size
        return max(1, min(math.ceil(len(rows) / size), len(rows) // min(size, 2)))

    def _iter_batches(self, rows: np.ndarray, seeds: Sequence[int | None]) -> Iterator[Batch]:
        def load_batch(indices: np.ndarray) -> Batch:
            examples = [self.task.load_example(int(rows[index]), seeds[index]) for index in indices]
            return list(zip(*examples, strict=True))

        return parallel_map(
            load_batch,
            np.array_split(np.arange(len(rows)), self._count_batches(rows)),
            n_jobs=self.estimator.n_jobs,
            description="Epoch",
            unit="batch",
            fills_cache=True,
            prefetch_count=_PREFETCH_BATCH_COUNT,
        )

    def _count_epochs_since_best(self) -> int:
        losses = np.nan_to_num([record.held_out_loss for record in self.history], nan=np.inf)
        return len(losses) - 1 - int(losses.argmin())

    def _prepare_checkpoint_path(self) -> Path | None:
        """Create the checkpoint directory, and return this run's file in it.

        The name is a digest of the data and parameters, so no fold resumes from another fold.
        """
        if self.estimator.checkpoint is None:
            return None
        examples_hash, params_hash = self.task.hash_examples(), self.estimator._hash_params()
        if examples_hash is None or params_hash is None:
            raise ParameterError(
                "checkpoint requires a fingerprint of the training run, but a user-defined step "
                "has no version attribute. Add one, as for caching.",
                parameter="checkpoint",
            )
        rows = self.task.train_rows.tolist(), self.task.held_out_rows.tolist()
        weights_hash = Weights(self.task.network).identity()
        digest = hash_values(examples_hash, params_hash, rows, weights_hash).hex()
        directory = Path(self.estimator.checkpoint).expanduser()
        os.makedirs(directory, exist_ok=True)
        return directory / f"{type(self.estimator).__name__}-{digest}.pt"

    def _save_checkpoint(self) -> None:
        if self.checkpoint_path is None:
            return
        state = {
            "network": self.network.state_dict(),
            "optimizer": self.optimizer.state_dict(),
            "history": [list(record) for record in self.history],
            "best_state": self.best_state,
        }
        torch.save(state, buffer := io.BytesIO())
        write_atomically(self.checkpoint_path, buffer.getvalue())


def _average_scores(scores: list[_BatchScore]) -> tuple[float, float]:
    """Return the mean loss and mean error of the batches, weighted by their sizes."""
    table = np.array([[float(value) for value in score] for score in scores])
    loss, error = np.average(table[:, :2], axis=0, weights=table[:, 2]).tolist()
    return loss, error
