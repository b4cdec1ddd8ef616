import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.optimize import linear_sum_assignment
from sklearn.dummy import DummyClassifier
from sklearn.metrics import f1_score, make_scorer, recall_score

from histofeat import metrics
from histofeat.exceptions import ParameterError

SCORES = [getattr(metrics, name) for name in metrics.__all__ if name != "specificity"]
label_maps = arrays(np.uint8, (4, 5), elements=st.integers(0, 3)).filter(np.any)


def split_into_masks(labels):
    return [labels == label for label in dict.fromkeys(labels.flat) if label]


@given(label_maps, label_maps, st.integers(0, 2))
def test_scores_match_their_definitions(true, other, common_row_count):
    predicted = np.vstack([true[:common_row_count], other[common_row_count:]])
    predicted[0, 0] = 1
    true_masks, predicted_masks = split_into_masks(true), split_into_masks(predicted)
    intersection = np.array([[(t & p).sum() for p in predicted_masks] for t in true_masks])
    union = np.array([[(t | p).sum() for p in predicted_masks] for t in true_masks])
    iou, object_count = intersection / union, len(true_masks) + len(predicted_masks)

    dice = f1_score(true.ravel() > 0, predicted.ravel() > 0)
    ensemble = 2 * intersection.sum() / max((intersection + union)[intersection > 0].sum(), 1)
    assert metrics.dice(true, predicted) == pytest.approx(dice)
    assert metrics.ensemble_dice(true, predicted) == pytest.approx(ensemble)
    assert metrics.challenge_score(true, predicted) == pytest.approx((dice + ensemble) / 2)
    assert metrics.panoptic_quality(true, predicted) == pytest.approx(
        iou[iou > 0.5].sum() * 2 / object_count
    )

    best_matches = {i: row.argmax() for i, row in enumerate(iou) if row.any()}
    total = sum(
        union[i, best_matches[i]] if i in best_matches else t.sum()
        for i, t in enumerate(true_masks)
    )
    total += sum(p.sum() for j, p in enumerate(predicted_masks) if j not in best_matches.values())
    aji = sum(intersection[pair] for pair in best_matches.items()) / total
    assert metrics.aggregated_jaccard(true, predicted) == pytest.approx(aji)

    thresholds = [0.1, 0.3, 0.5, 0.7]
    match_counts = np.array(
        [
            (iou > threshold)[linear_sum_assignment(iou > threshold, True)].sum()
            for threshold in thresholds
        ]
    )
    precision = metrics.mask_average_precision(true, predicted, thresholds=thresholds)
    assert precision == pytest.approx(np.mean(match_counts / (object_count - match_counts)))
    assert metrics.object_f1(true, predicted, threshold=0.3) == pytest.approx(
        2 * match_counts[1] / object_count
    )


@pytest.mark.parametrize("score", SCORES)
def test_identical_empty_and_disjoint_maps(score):
    labels, empty = np.array([[1, 1, 0, 2], [0, 0, 0, 2]]), np.zeros((2, 4), int)
    assert score(labels, labels * 2**40) == score(labels > 0, labels / 1) == 1
    assert score(empty, empty) == 1
    assert score(labels, empty) == score(empty, labels) == score(labels, labels == 0) == 0


@pytest.mark.parametrize("score", SCORES)
def test_invalid_label_maps_raise(score):
    for predicted, message in [
        ([[1], [1]], "shape"),
        ([[0.5, 1]], "Threshold"),
        ([[-1, 0]], "negative"),
    ]:
        with pytest.raises(ParameterError, match=message):
            score([[1, 0]], predicted)


def test_scores_of_100_000_objects():
    true = np.kron(np.arange(1, 100_001).reshape(250, 400), np.pad(np.ones((1, 4), int), (0, 1)))
    shifted = np.roll(true, 1, axis=1)
    assert metrics.aggregated_jaccard(true, shifted) == pytest.approx(3 / 5)
    assert metrics.panoptic_quality(true, shifted) == pytest.approx(3 / 5)
    assert metrics.mask_average_precision(true, shifted, thresholds=[0.2, 0.7]) == 0.5


def test_specificity_equals_recall_of_negative_class():
    true, predicted = np.random.default_rng(0).choice(["a", "b", "c"], (2, 50))
    expected = [recall_score(true != name, predicted != name) for name in "abc"]
    assert metrics.specificity(true, predicted, average=None) == pytest.approx(expected)
    assert metrics.specificity(true, predicted, average="macro") == pytest.approx(np.mean(expected))
    assert metrics.specificity(true, predicted, pos_label="b") == pytest.approx(expected[1])
    with pytest.raises(ParameterError, match="Set pos_label to the positive class"):
        metrics.specificity(true, predicted)


def test_specificity_of_masks_and_single_classes():
    assert metrics.specificity([[0, 0, 0, 0, 7]], [[0, 0, 0, 3, 3]]) == 0.75
    assert metrics.specificity([0, 0], [0, 0]) == 1
    assert np.isnan(metrics.specificity([1, 1], [1, 0]))


def test_specificity_works_with_make_scorer():
    X, y = np.zeros((3, 1)), [0, 1, 1]
    assert make_scorer(metrics.specificity)(DummyClassifier().fit(X, y), X, y) == 0


def test_uint8_mask_has_one_object_per_connected_component():
    labels = np.array([[1, 0, 2, 0, 3]])
    assert metrics.aggregated_jaccard(np.uint8(255) * (labels > 0), labels) == 1
