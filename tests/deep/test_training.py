import numpy as np
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import histofeat
from histofeat.bags import BagClassifier
from histofeat.deep import DeepClassifier, DeepFeatures, _head, _training
from histofeat.evaluation import evaluate
from histofeat.exceptions import ParameterError
from histofeat.io import Slide
from histofeat.preprocessing import Augmenter

pytestmark = pytest.mark.slow


@pytest.fixture
def model():
    return DeepClassifier("lenet8", weights=None, size=16, batch_size=8, epochs=4)


@pytest.fixture
def tasks(monkeypatch):
    """Record the task of each training run."""
    recorded_tasks, train_network = [], DeepClassifier._train_network
    monkeypatch.setattr(
        DeepClassifier,
        "_train_network",
        lambda self, task: recorded_tasks.append(task) or train_network(self, task),
    )
    return recorded_tasks


def hash_fitted_weights(model):
    return model.trunk_.weights.identity(), model.head_.identity()


@pytest.mark.parametrize("schedule", ["step", "cosine"])
def test_schedules_equal_torch_schedulers(model, make_textures, schedule):
    optimizer = torch.optim.SGD([torch.zeros(1)], lr=0.01)
    scheduler = {
        "step": torch.optim.lr_scheduler.StepLR,
        "cosine": torch.optim.lr_scheduler.CosineAnnealingWarmRestarts,
    }[schedule](optimizer, 3)
    expected = []
    for _ in range(8):
        expected += scheduler.get_last_lr()
        optimizer.step()
        scheduler.step()
    model.set_params(schedule=schedule, period=3, epochs=8, learning_rate=0.01).fit(
        *make_textures(4, 0)
    )
    np.testing.assert_allclose(model.history_["learning_rate"], expected)


def test_training_depends_only_on_random_state_and_preserves_the_global_rng(model, make_textures):
    X, y = make_textures(16, 0)
    state = torch.get_rng_state()
    expected = hash_fitted_weights(model.fit(X, y))
    assert torch.equal(torch.get_rng_state(), state)
    torch.manual_seed(5)
    with torch.no_grad():
        assert hash_fitted_weights(clone(model).set_params(n_jobs=2).fit(X, y)) == expected
    assert hash_fitted_weights(clone(model).set_params(random_state=1).fit(X, y)) != expected


def test_folds_in_threads_give_the_same_result(model, make_textures):
    X, y = make_textures(16, 0)
    serial, parallel = (
        evaluate(model, X, y, groups=range(16), cv=4, n_jobs=count) for count in (1, 2)
    )
    np.testing.assert_array_equal(serial.scores, parallel.scores)


def test_interrupted_training_resumes_to_the_same_network(
    model, make_textures, tmp_path, monkeypatch
):
    X, y = make_textures(20, 0)
    # NumPy scalars, as a search passes them, and a batch norm momentum that training overrides.
    model.set_params(patience=9, learning_rate=np.float64(1e-3), weight_decay=np.float64(0.1))
    layers = torch.nn.Conv2d(3, 4, 3), torch.nn.BatchNorm2d(4, momentum=0.01)
    model.set_params(model=torch.nn.Sequential(*layers), batch_size=2)
    expected = hash_fitted_weights(clone(model).fit(X, y))
    epochs, run_epoch = [], _training._Trainer.run_epoch

    def interrupt_third_epoch(self, epoch):
        epochs.append(epoch)
        if len(epochs) == 3:
            raise KeyboardInterrupt
        run_epoch(self, epoch)

    monkeypatch.setattr(_training._Trainer, "run_epoch", interrupt_third_epoch)
    with pytest.raises(KeyboardInterrupt):
        model.set_params(checkpoint=tmp_path).fit(X, y)
    assert hash_fitted_weights(model.fit(X, y)) == hash_fitted_weights(model.fit(X, y)) == expected
    assert epochs == [0, 1, 2, 2, 3]

    next(tmp_path.iterdir()).write_bytes(b"truncated")
    with pytest.raises(ValueError, match=r"\.pt: the checkpoint is corrupt"):
        model.fit(X, y)


def test_checkpoint_is_not_reused_for_other_data_or_parameters(model, make_textures, tmp_path):
    X, y = make_textures(12, 0)
    model.set_params(checkpoint=tmp_path, epochs=1)
    for rows, labels, params in [
        (X[:8], y[:8], {}),
        (X[4:], y[4:], {}),
        (X[4:], y[:3:-1], {}),
        (X[4:], y[4:], {"learning_rate": 0.01}),
        (X[4:], y[4:], {"augment": Augmenter(stain=0)}),
        (X[4:], y[4:], {"size": 24}),
    ]:
        reference = clone(model).set_params(checkpoint=None, **params).fit(rows, labels)
        assert hash_fitted_weights(
            clone(model).set_params(**params).fit(rows, labels)
        ) == hash_fitted_weights(reference)


def test_early_stopping_restores_the_best_weights(model, make_textures, tasks):
    X, y = make_textures(40, 0)
    y = np.random.default_rng(0).permutation(y)
    model.set_params(epochs=60, patience=3, precision="full", learning_rate=0.01).fit(X, y)
    losses, rows = model.history_["held_out_loss"], tasks[0].held_out_rows
    assert len(losses) == losses.argmin() + 4 < 60
    true_class_probabilities = model.predict_proba([X[index] for index in rows])[
        model.classes_ == y[rows, None]
    ]
    assert -np.log(true_class_probabilities).mean() == pytest.approx(losses.min(), abs=1e-4)


def test_training_stops_when_both_target_errors_are_reached(model, make_textures):
    model.set_params(epochs=60, size=32, validation=0.25, target_error=(0.1, 0.01))
    history = model.fit(*make_textures(48, 0)).history_
    is_reached = (history["error"] <= 0.1) & (history["held_out_error"] <= 0.01)
    assert is_reached.tolist() == [False] * (len(is_reached) - 1) + [True]


@pytest.mark.parametrize("entry_point", ["groups", "evaluate", "search", "bags"])
def test_training_and_held_out_patients_are_disjoint(model, make_textures, tasks, entry_point):
    X, _ = make_textures(48, 0)
    patients = np.arange(48) // 4
    y = patients % 2
    model.set_params(epochs=1, validation=0.3)
    if entry_point == "groups":
        model.fit(X, y, groups=patients)
    elif entry_point == "bags":
        BagClassifier(make_pipeline(model)).fit(
            [X[index : index + 4] for index in range(0, 48, 4)], y[::4]
        )
    else:
        search = GridSearchCV(make_pipeline(model), {"deepclassifier__dropout": [0.1]}, cv=2)
        evaluate(search if entry_point == "search" else model, X, y, groups=patients, cv=2)
    patient_by_image = {id(image): patient for image, patient in zip(X, patients, strict=True)}
    assert tasks
    for task in tasks:
        row_patients = np.array(
            [patient_by_image[id(tile.source.array)] for tile in task.data.rows]
        )
        assert len(task.held_out_rows)
        assert not set(row_patients[task.train_rows]) & set(row_patients[task.held_out_rows])
        assert len(set(task.class_indices[task.train_rows])) == 2


def test_oversampling_balances_classes_and_retains_every_row():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        class_indices, rows = rng.choice(3, 40, p=[0.7, 0.2, 0.1]), rng.permutation(40)[:30]
        sampled_rows = _head.oversample_rows(rows, class_indices, seed)
        assert set(sampled_rows) == set(rows)
        assert len(set(np.unique(class_indices[sampled_rows], return_counts=True)[1])) == 1


def test_frozen_trunk_embeds_once_for_all_folds(model, files, reads):
    model.set_params(model="resnet18", weights="pretrained", frozen=True)
    evaluate(model, files, ["a", "b"] * 4, groups=range(8))
    assert len(reads) <= len(files) * 6  # the original, four augmentations, the duplicate check


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"optimizer": "adamw"}, "optimizer must be"),
        ({"epochs": 0}, "epochs must be"),
        ({"patience": 2, "validation": 0}, "requires held-out patients"),
        ({"target_error": (1, 2, 3)}, "one or two numbers"),
        ({"augment": None}, "augment must be"),
        ({"frozen": "no"}, "frozen must be"),
        ({"oversample": "no"}, "oversample must be"),
        ({"checkpoint": True}, "checkpoint must be"),
        ({"checkpoint": __file__}, "checkpoint must be"),
        ({"hidden": [0]}, "hidden must be"),
        ({"learning_rate": 1e30, "optimizer": "sgd"}, "diverged in epoch"),
        ({"validation": 0.5}, "No patient can be held out"),
    ],
)
def test_invalid_parameters_raise(model, make_textures, params, message):
    with pytest.raises(ParameterError, match=message) as caught:
        model.set_params(**params).fit(*make_textures(4, 0), groups=[0, 1, 0, 1])
    assert caught.value.parameter in params


def test_split_is_by_slide_without_groups(model, make_textures, tasks):
    slides = [Slide(image, mpp=0.5) for image in make_textures(6, 0, size=64)[0]]
    tiles = [slide.tile((x, 0), (16, 16)) for slide in slides for x in (0, 16, 32)]
    model.set_params(epochs=1, validation=0.3).fit(tiles, np.arange(18) // 3 % 2)
    assert np.bincount(tasks[0].held_out_rows // 3, minlength=6).tolist().count(3) == 2
    assert len(tasks[0].held_out_rows) == 6


def test_saved_model_contains_no_local_path(model, make_textures, tmp_path):
    X, y = make_textures(4, 0)
    torch.save(model.fit(X, y).trunk_.weights.tensors(), tmp_path / "initial.pt")
    model.set_params(weights=tmp_path / "initial.pt", checkpoint=str(tmp_path)).fit(X, y)
    histofeat.save(model, tmp_path / "model")
    assert str(tmp_path).encode() not in (tmp_path / "model").read_bytes()
    assert hash_fitted_weights(histofeat.load(tmp_path / "model")) == hash_fitted_weights(model)


@pytest.mark.parametrize("device", ["cuda:1", torch.device("cuda"), torch.device("cpu")], ids=repr)
def test_model_saved_on_any_device_loads_on_a_cpu(model, make_textures, tmp_path, device):
    X, y = make_textures(4, 0)
    for step in model.fit(X, y), DeepFeatures(model.trunk_):
        expected = step.transform(X)
        histofeat.save(step.set_params(device=device), tmp_path / "model")
        np.testing.assert_array_equal(histofeat.load(tmp_path / "model").transform(X), expected)
