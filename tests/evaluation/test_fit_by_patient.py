import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline

import histofeat
from histofeat.bags import Bag, BagPooling
from histofeat.datasets import Cohort, get_training_record
from histofeat.evaluation import evaluate, fit_by_patient, permutation_test, validate
from histofeat.exceptions import AmbiguousPatientError, PatientLeakError
from histofeat.features import ColorStats
from histofeat.io import Tile


def test_search_cannot_memorize_patients():
    rng, groups = np.random.default_rng(0), np.tile(np.arange(40), 5)
    X, y = rng.normal(size=(40, 6))[groups] + rng.normal(0, 0.01, (200, 6)), groups % 2
    search = GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1]})
    assert fit_by_patient(search, X, y, groups=groups).best_score_ < 0.7
    assert not hasattr(search, "best_score_")
    assert search.fit(X, y).best_score_ == 1


@pytest.mark.parametrize("use_cohort", [False, True])
def test_model_carries_its_training_record_through_saving(images, tmp_path, use_cohort):
    cohort = Cohort(
        [Tile(image, 0.5) for image in images], np.arange(8) % 2, np.array(list("aabbccdd"))
    )
    arguments = (
        {"X": cohort} if use_cohort else {"X": cohort.X, "y": cohort.y, "groups": cohort.groups}
    )
    histofeat.save(
        fit_by_patient(make_pipeline(ColorStats(), GaussianNB()), **arguments), tmp_path / "model"
    )
    model = histofeat.load(tmp_path / "model")
    record = get_training_record(model)
    assert (record.tile_size, record.tile_mpp) == (48, 0.5)
    with pytest.raises(PatientLeakError) as caught:
        validate(model, cohort.subset([0, 7]))
    assert caught.value.patients == ("a", "d")


def test_row_numbers_of_bags_are_not_recorded_as_patient_ids():
    bags, y = [Bag([[value], [value + 1]]) for value in range(8)], np.arange(8) % 2
    model = fit_by_patient(make_pipeline(BagPooling(), GaussianNB()), bags[:4], y[:4])
    assert validate(model, Cohort(bags[4:], y[4:], np.array(list("0123")))).n_patients == 4


@pytest.mark.parametrize("function", [evaluate, fit_by_patient, permutation_test])
def test_variants_of_one_id_are_rejected_until_confirmed(function):
    groups = np.array(["P007", "P7", "P8", "P9", "P10", "P11"]).repeat(2)
    X, y = np.arange(12)[:, None], np.arange(12) // 2 % 2
    with pytest.raises(AmbiguousPatientError) as caught:
        function(GaussianNB(), X, y, groups=groups)
    assert set(caught.value.patients) == {"P007", "P7"}
    options = {"n_permutations": 1} if function is permutation_test else {}
    function(GaussianNB(), Cohort(X, y, groups, distinct_patients=True), **options)
