import copy
import subprocess
import sys

import numpy as np
import pytest
import SimpleITK as sitk
from scipy import ndimage
from sklearn.base import clone
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import make_pipeline
from torch import nn

import histofeat
from histofeat.deep import VolumeClassifier, VolumeSegmenter
from histofeat.deep._volume_classifier import _build_trunk
from histofeat.deep._volumes import crop_cube
from histofeat.metrics import dice
from histofeat.radiology import MRICase, Radiomics

pytestmark = pytest.mark.slow

SMALL_PARAMS = {"sequences": ["t1c", "flair"], "spacing": 2, "size": 24}


def make_cases(case_count, seed):
    """Return synthetic brains with a bright tumor, which is enhancing in every second case."""
    rng, cases, shape = np.random.default_rng(seed), [], (22, 28, 24)
    coordinates = np.moveaxis(np.indices(shape), 0, -1) - np.array(shape) / 2
    brain = np.linalg.norm(coordinates / (10, 13, 11), axis=-1) < 1
    for index in range(case_count):
        tumor = np.linalg.norm(coordinates - rng.uniform(-3, 3, 3), axis=-1) < rng.uniform(4, 6)
        noise = rng.normal(100, 15, (2, *shape))
        sequences = {"t1c": noise[0] + 70 * tumor * (index % 2), "flair": noise[1] + 70 * tumor}
        sequences = {name: brain * volume * rng.uniform(1, 9) for name, volume in sequences.items()}
        cases.append(MRICase(sequences, tumor_mask=tumor & brain, spacing=2, name=f"P{index}"))
    return cases, np.array(["low", "high"])[np.arange(case_count) % 2]


def transform_case(case, transform_image=lambda image: image, **masks):
    return MRICase(
        {name: transform_image(image) for name, image in case.load().images.items()}, **masks
    )


def load_tumor_masks(cases):
    return np.array([case.load().tumor_mask for case in cases])


@pytest.fixture(scope="module")
def held_out():
    return make_cases(12, 1)


@pytest.fixture(scope="module")
def segmenter():
    return VolumeSegmenter(**SMALL_PARAMS, epochs=25, learning_rate=0.02).fit(make_cases(6, 0)[0])


@pytest.fixture(scope="module")
def classifier():
    return VolumeClassifier(**SMALL_PARAMS, n_features=50, epochs=40).fit(*make_cases(12, 0))


def test_segmenter_learns(segmenter, held_out):
    actual, true_masks = (
        load_tumor_masks(segmenter.transform(held_out[0])),
        load_tumor_masks(held_out[0]),
    )
    expected_score = np.mean(
        [
            2 * (predicted & true).sum() / (predicted.sum() + true.sum())
            for predicted, true in zip(actual, true_masks, strict=True)
        ]
    )
    assert segmenter.score(held_out[0]) == pytest.approx(expected_score)
    assert expected_score > 0.8


def test_segmenter_ignores_existing_masks_in_transform(segmenter, held_out, tmp_path):
    case = held_out[0][0]
    inverted_mask = ~case.load().tumor_mask
    variants = [
        transform_case(case, tumor_mask=mask)
        for mask in (None, inverted_mask, tmp_path / "absent.nii")
    ]
    for actual in load_tumor_masks(segmenter.transform(variants)):
        np.testing.assert_array_equal(actual, load_tumor_masks(segmenter.transform([case]))[0])


def test_predicted_mask_is_on_the_input_grid(segmenter, held_out):
    def upsample_and_reorient(image, interpolator=sitk.sitkLinear):
        upsampled = sitk.Expand(image, (2, 3, 1), interpolator)
        return sitk.DICOMOrient(upsampled, "SRA")

    case = held_out[0][1]
    true_mask = upsample_and_reorient(case.load().tumor.image, sitk.sitkNearestNeighbor)
    actual = load_tumor_masks(segmenter.transform([transform_case(case, upsample_and_reorient)]))[0]
    assert actual.shape == true_mask.GetSize()[::-1]
    assert dice(sitk.GetArrayFromImage(true_mask).reshape(1, -1), actual.reshape(1, -1)) > 0.75


def test_frozen_segmenter_provides_masks_for_radiomics(segmenter, held_out):
    model = clone(make_pipeline(FrozenEstimator(segmenter), Radiomics()))
    unlabeled_cases = [transform_case(case) for case in held_out[0][:4]]
    table = model.set_output(transform="pandas").fit_transform(unlabeled_cases)
    volumes = table["t1c_shape_voxel_volume"]
    np.testing.assert_allclose(
        volumes, 8 * load_tumor_masks(held_out[0][:4]).sum(axis=(1, 2, 3)), rtol=0.4
    )
    with pytest.raises(ValueError, match=r"Row 0 .*no tumor mask.*FrozenEstimator"):
        clone(segmenter).fit(unlabeled_cases)


def test_classifier_learns(classifier, held_out):
    assert classifier.score(*held_out) >= 11 / 12
    assert classifier.transform(held_out[0]).shape == (12, 50)


def test_classifier_has_the_published_architecture(classifier):
    layer_types = [type(layer) for layer in _build_trunk(classifier.design_)]
    dropout_count = layer_types.count(nn.Dropout3d) + len(classifier.widths_) - 1
    assert (layer_types.count(nn.Conv3d), layer_types.count(nn.MaxPool3d), dropout_count) == (
        8,
        3,
        8,
    )
    assert (VolumeClassifier().n_features, VolumeClassifier().sequences) == (100, ("t1c", "flair"))


def test_dropout_samples_are_distributed_around_the_features(classifier, held_out):
    cases = held_out[0][:2]
    samples, features = classifier.sample_features(cases, 240), classifier.transform(cases)
    assert samples.shape == (2, 240, 50)
    assert np.corrcoef(samples.mean(axis=1).ravel(), features.ravel())[0, 1] > 0.95
    # With only the last dropout layer, each feature would take just two values.
    assert len(np.unique(samples[0, :, features[0].argmax()])) > 120
    uncached = copy.copy(classifier).set_params(cache=False)
    np.testing.assert_array_equal(uncached.sample_features(cases[1:], 240)[0], samples[1])
    assert not np.allclose(uncached.set_params(random_state=1).sample_features(cases, 240), samples)


def test_saved_networks_predict_the_same(segmenter, classifier, held_out, tmp_path):
    cases, path = held_out[0][:2], tmp_path / "network.histofeat"
    histofeat.save(segmenter, path)
    actual = histofeat.load(path).set_params(cache=False).transform(cases)
    np.testing.assert_array_equal(
        load_tumor_masks(actual), load_tumor_masks(segmenter.transform(cases))
    )
    histofeat.save(classifier, path)
    actual = histofeat.load(path).set_params(cache=False).predict_proba(cases)
    np.testing.assert_array_equal(actual, classifier.predict_proba(cases))


@pytest.mark.parametrize("estimator_class", [VolumeSegmenter, VolumeClassifier])
def test_patients_are_held_out_and_training_resumes(estimator_class, tmp_path):
    model, data = (
        estimator_class(**SMALL_PARAMS, epochs=2, validation=0.3, checkpoint=tmp_path),
        make_cases(6, 0),
    )
    first_history = clone(model).fit(*data).history_
    assert np.isfinite(first_history["held_out_loss"]).all()
    (checkpoint_path,) = tmp_path.iterdir()
    modification_time = checkpoint_path.stat().st_mtime_ns
    np.testing.assert_array_equal(model.fit(*data).history_["loss"], first_history["loss"])
    assert checkpoint_path.stat().st_mtime_ns == modification_time


def test_crop_cube_agrees_with_scipy():
    rng = np.random.default_rng(0)
    channels, transform = rng.random((2, 9, 12, 15), "f4"), np.eye(3) + rng.normal(0, 0.2, (3, 3))
    center = np.array([3.5, 6.5, 8.5])
    np.testing.assert_allclose(
        crop_cube(channels, center, 8), channels[:, :8, 3:11, 5:13], atol=1e-5
    )
    offset = center - transform @ np.full(3, 3.5)
    expected = ndimage.affine_transform(
        channels[1], transform, offset, (8, 8, 8), order=1, mode="grid-constant"
    )
    np.testing.assert_allclose(crop_cube(channels, center, 8, transform)[1], expected, atol=1e-5)


@pytest.mark.parametrize("estimator_class", [VolumeSegmenter, VolumeClassifier])
@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"size": 30}, "multiple of 8"),
        ({"size": 16}, "size must be"),
        ({"spacing": 0.01}, r"P0.*Raise spacing"),
        ({"sequences": ["t1c", "adc"]}, r"P0.*no sequence 'adc'"),
        ({"augment": "flips"}, "True or False"),
    ],
)
def test_invalid_parameters_raise(estimator_class, params, message, held_out):
    with pytest.raises(ValueError, match=message):
        estimator_class(**SMALL_PARAMS | params).fit(*held_out)


def test_package_imports_without_simpleitk():
    script = """
import sys
sys.modules["SimpleITK"] = None
from histofeat.deep import VolumeClassifier
VolumeClassifier().fit([None], [0])
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "radiology extra" in process.stderr.splitlines()[-1]
