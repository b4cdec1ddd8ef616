"""A model carries a record of its training data, which discloses no patient id."""

import copy
import hashlib
import json
import pickle
import stat
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.base import clone
from sklearn.calibration import CalibratedClassifierCV
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import Normalizer, StandardScaler
from sklearn.svm import SVC

from histofeat import load, save
from histofeat.datasets import (
    Cohort,
    Roster,
    TrainingRecord,
    attach_roster,
    attach_training_record,
    get_training_record,
    roster_of,
)
from histofeat.evaluation import evaluate, fit_by_patient, permutation_test, validate
from histofeat.exceptions import AmbiguousPatientError, HistofeatWarning, PatientLeakError
from histofeat.features import ColorStats
from histofeat.io import Slide, Tile

KEY_VARIABLE = "HISTOFEAT_ROSTER_KEY_FILE"
FORMAT_1_PATH = Path(__file__).parent / "format1/neuroblastoma_stroma.histofeat"


def make_matrix_cohort(prefix, seed):
    patients = np.repeat(np.arange(8), 3)
    X = np.random.default_rng(seed).normal(size=(24, 5))
    return Cohort(X, patients % 2, np.char.add(prefix, patients.astype(str)))


FIRST, SECOND, THIRD = (make_matrix_cohort(prefix, seed) for seed, prefix in enumerate("ABC"))
FIRST_IDS_ONLY = replace(THIRD, groups=FIRST.groups)
FIRST_ROWS_ONLY = replace(FIRST, groups=THIRD.groups)


@pytest.fixture
def round_trip(tmp_path):
    def save_and_load(model, training=None):
        save(model, tmp_path / "model", training=training)
        return load(tmp_path / "model")

    return save_and_load


@pytest.fixture
def loaded(round_trip):
    return round_trip(GaussianNB().fit(FIRST.X, FIRST.y), FIRST)


def test_roster_without_its_key_checks_only_images(loaded, tmp_path, monkeypatch):
    with pytest.raises(PatientLeakError) as error:
        validate(loaded, FIRST_IDS_ONLY)
    assert error.value.patients == tuple(f"A{index}" for index in range(8))
    monkeypatch.setenv(KEY_VARIABLE, str(tmp_path / "other.key"))
    with pytest.warns(HistofeatWarning, match="ids could not be checked"):
        assert loaded.training_roster_.overlap(FIRST_IDS_ONLY) == ([], [])
    for cohort, training in [(FIRST_ROWS_ONLY, None), (FIRST_IDS_ONLY, FIRST)]:
        with pytest.warns(HistofeatWarning), pytest.raises(PatientLeakError):
            validate(loaded, cohort, training)
    assert not (tmp_path / "other.key").exists()


def test_key_is_created_once_and_is_private(tmp_path, monkeypatch):
    key_path = tmp_path / "config/roster.key"
    monkeypatch.setenv(KEY_VARIABLE, str(key_path))
    with ThreadPoolExecutor(8) as pool:
        assert len(set(pool.map(Roster.of, [FIRST] * 16))) == 1
    assert list(key_path.parent.iterdir()) == [key_path]
    assert stat.S_IMODE(key_path.stat().st_mode) == 0o600
    save(GaussianNB().fit(FIRST.X, FIRST.y), tmp_path / "model", training=FIRST)
    with ZipFile(tmp_path / "model") as archive:
        content = b"".join(map(archive.read, archive.namelist()))
    assert key_path.read_bytes().strip() not in content


@pytest.mark.parametrize("name", ["file", "file/roster.key"], ids=["empty", "unwritable"])
def test_unusable_key_file_warns_and_still_saves(name, round_trip, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv(KEY_VARIABLE, str(tmp_path / name))
    with pytest.warns(HistofeatWarning, match="but not its patient ids"):
        model = round_trip(GaussianNB().fit(FIRST.X, FIRST.y), FIRST)
    with pytest.raises(PatientLeakError):
        validate(model, FIRST_IDS_ONLY)
    assert (tmp_path / "file").read_bytes() == b""


@pytest.mark.parametrize("is_nested", [False, True])
def test_format_1_roster_is_keyed_when_saved_again(is_nested, round_trip, tmp_path):
    with ZipFile(FORMAT_1_PATH) as archive:
        fields = json.loads(archive.read("roster.json"))
    guess = hashlib.blake2b(b"7", key=fields["salt"].encode(), digest_size=12).hexdigest()
    assert guess in fields["patients"]
    model = load(FORMAT_1_PATH)
    model = round_trip(FrozenEstimator(model) if is_nested else model)
    with ZipFile(tmp_path / "model") as archive:
        assert guess.encode() not in b"".join(map(archive.read, archive.namelist()))
    candidates = Cohort([], None, ["7", "008", "9.0", "700"])
    assert roster_of(model).overlap(candidates) == (["008", "7", "9.0"], [])


@pytest.mark.slow
@pytest.mark.parametrize(
    "estimator",
    [
        KNeighborsClassifier(3, algorithm="kd_tree"),
        RandomForestClassifier(3, random_state=0),
        HistGradientBoostingClassifier(max_iter=2, min_samples_leaf=2),
        CalibratedClassifierCV(SVC(), method="isotonic", cv=2),
        GridSearchCV(KNeighborsClassifier(), {"n_neighbors": [1, 3]}, cv=2),
        make_pipeline(StandardScaler(), LogisticRegression()),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_record_survives_everything_but_a_refit(estimator):
    model, record = clone(estimator).fit(FIRST.X, FIRST.y), TrainingRecord.from_cohort(FIRST)
    attach_training_record(model, record)
    model.predict(SECOND.X)
    model.set_params(**{name: 2 for name in model.get_params() if name.endswith("n_jobs")})
    for duplicate in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), model):
        assert get_training_record(duplicate) == record
        assert get_training_record(duplicate.fit(SECOND.X, SECOND.y)) is None


def test_refit_of_an_early_step_invalidates_the_record():
    model = make_pipeline(StandardScaler(), GaussianNB()).fit(FIRST.X, FIRST.y)
    attach_roster(model, Roster.of(FIRST))
    model[0].fit(SECOND.X)
    assert roster_of(model) is None


def test_training_adds_to_the_roster_unless_the_model_was_refitted(loaded, round_trip):
    with pytest.raises(PatientLeakError):
        validate(loaded, FIRST_IDS_ONLY, training=SECOND)
    assert round_trip(loaded, FIRST).training_roster_ == loaded.training_roster_
    extended = round_trip(loaded, SECOND)
    for cohort in (FIRST, SECOND):
        with pytest.raises(PatientLeakError):
            validate(extended, cohort)
    refitted = round_trip(loaded.fit(SECOND.X, SECOND.y), SECOND)
    assert validate(refitted, FIRST).n_patients == 8


@pytest.mark.parametrize("run", [evaluate, permutation_test])
def test_frozen_search_candidate_is_not_tested_on_its_patients(run, loaded):
    search = GridSearchCV(Pipeline([("step", SVC())]), {"step": [FrozenEstimator(loaded)]}, cv=2)
    with pytest.raises(PatientLeakError, match="frozen model"):
        run(search, FIRST_IDS_ONLY, cv=2)


def test_validate_checks_the_models_within_a_model(loaded, round_trip):
    outer = CalibratedClassifierCV(FrozenEstimator(loaded), cv=2).fit(SECOND.X, SECOND.y)
    for model in (outer, round_trip(outer, SECOND), Pipeline([("step", loaded)])):
        with pytest.raises(PatientLeakError):
            validate(model, FIRST_IDS_ONLY, training=SECOND)
        assert validate(model, THIRD, training=SECOND).n_patients == 8


@pytest.mark.parametrize(
    ("training_id", "external_id"),
    [
        ("P007", "p-7"),
        ("17", "17.0"),
        ("S21-1234", "S21-1234-A1"),
        ("S21-1234-A1", "S21-1234"),
        ("TCGA-AA-1234-01Z-00-DX1", "TCGA-AA-1234-11A"),
    ],
)
def test_id_variant_between_cohorts_needs_confirmation(training_id, external_id, round_trip):
    training = replace(FIRST, groups=np.where(FIRST.groups == "A0", training_id, FIRST.groups))
    external = replace(SECOND, groups=np.where(SECOND.groups == "B0", external_id, SECOND.groups))
    model = GaussianNB().fit(training.X, training.y)
    with pytest.raises(AmbiguousPatientError, match=f"trained on '{training_id}'"):
        validate(model, external, training)
    model = round_trip(model, training)
    with pytest.raises(AmbiguousPatientError) as error:
        validate(model, external)
    assert (error.value.patients, error.value.parameter) == ((external_id,), "distinct_patients")
    assert validate(model, external, distinct_patients=True).n_patients == 8
    with pytest.raises(PatientLeakError):
        validate(model, training, distinct_patients=True)


def test_pixels_are_recognized_in_any_container(images, files, round_trip, write_slide, tmp_path):
    training = Cohort(files[:4], np.arange(4) % 2, np.array(list("abcd")))
    model = make_pipeline(ColorStats(), GaussianNB()).fit(training.X, training.y)
    model = round_trip(model, training)
    Image.fromarray(images[1]).save(tmp_path / "copy.bmp")
    slide = Slide(write_slide(images[1]))
    for duplicate in (tmp_path / "copy.bmp", images[1], images[1] / 255, Tile(images[1]), slide):
        with pytest.raises(PatientLeakError) as error:
            validate(model, Cohort([images[6], duplicate], [0, 1], ["x", "y"]))
        assert error.value.patients == ("y",)


def test_large_slide_is_recognized_in_another_format(make_image, write_slide):
    pixels = np.tile(make_image(0), (44, 40, 1))
    roster = Roster.of(Cohort([[Slide(write_slide(pixels, compression="none"))]], None, ["a"]))
    assert roster.overlap(Cohort([pixels], None, ["b"]))[1]
    assert not roster.overlap(Cohort([pixels[::-1]], None, ["b"]))[1]


def test_values_shared_by_chance_are_not_a_leak():
    clinical = pd.DataFrame({"age": [61.5, 70], "grade": [2, 3], "sex": ["f", "m"]})
    for X in (clinical, [[1, 0], [0, 1]], [np.full((8, 8, 3), 255, np.uint8)] * 2):
        assert Roster.of(Cohort(X, None, ["a", "b"])).overlap(Cohort(X, None, ["c", "d"])) == (
            [],
            [],
        )


def test_feature_rows_are_recognized_in_any_container():
    counts = np.random.default_rng(0).integers(1000, size=(2, 20))
    roster = Roster.of(Cohort(counts, None, ["a", "b"]))
    for X in (counts.tolist(), counts.astype(float), pd.DataFrame(counts)):
        assert len(roster.overlap(Cohort(X, None, ["c", "d"]))[1]) == 2


def test_tile_geometry_is_saved(images, round_trip):
    cohort = Cohort([Tile(image, 0.25) for image in images], [0, 1] * 4, list("abcdefgh"))
    cohort = replace(cohort, label_source="annotations")
    model = round_trip(make_pipeline(ColorStats(), GaussianNB()).fit(cohort.X, cohort.y), cohort)
    assert get_training_record(model) == TrainingRecord(Roster.of(cohort), 48, 0.25, "annotations")
    assert not hasattr(model, "training_tiles_")


@pytest.mark.parametrize("is_loaded", [False, True])
def test_trained_components_carry_the_record(is_loaded, round_trip, tmp_path):
    pipeline = make_pipeline(Normalizer(), StandardScaler(), GaussianNB())
    search = fit_by_patient(GridSearchCV(pipeline, {}), FIRST)
    best = (round_trip(search) if is_loaded else search).best_estimator_
    if is_loaded:
        with ZipFile(tmp_path / "model") as archive:
            assert b"Roster" not in archive.read("schema.json")  # only in its own member
    with pytest.raises(PatientLeakError):
        validate(best, FIRST)
    for steps in (best[:-1], round_trip(best[:-1])):
        model = make_pipeline(FrozenEstimator(steps), GaussianNB())
        with pytest.raises(PatientLeakError):
            evaluate(model, FIRST, cv=2)
        assert len(evaluate(model, SECOND, cv=2).rows) == len(SECOND)
    assert roster_of(best[0]) is None  # stateless
    assert len(validate(best.fit(SECOND.X, SECOND.y), FIRST, SECOND).rows) == len(FIRST)


def test_frozen_step_does_not_inherit_the_record():
    scaler = StandardScaler().fit(SECOND.X)
    model = fit_by_patient(make_pipeline(FrozenEstimator(scaler), GaussianNB()), FIRST)
    assert roster_of(model[0]) is None


def test_frozen_model_is_not_calibrated_on_its_patients(loaded):
    calibrator = CalibratedClassifierCV(FrozenEstimator(loaded))
    with pytest.raises(PatientLeakError):
        fit_by_patient(calibrator, FIRST)
    assert roster_of(fit_by_patient(calibrator, SECOND)) == Roster.of(SECOND)
