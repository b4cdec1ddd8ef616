"""One person under several ids is rejected, and distinct ids are accepted."""

import shutil

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from histofeat.datasets import Cohort, check_patient_ids, load_cohort
from histofeat.exceptions import AmbiguousPatientError

VARIANT_PAIRS = [
    ("007", "7"),
    ("P007", "P7"),
    ("CaseA", "casea"),
    ("P-7", "P_7"),
    ("P-7", "P\N{EN DASH}7"),
    ("P 7", "P7"),
    ("P7", "P\N{ZERO WIDTH SPACE}7"),
    ("P7", "Ｐ７"),
    ("12-345", "12345"),
    ("1-02", "01.2"),
    ("17", "17.0"),
    ("100000", "1e+05"),
    ("12345678", "1.2345678E7"),
    ("123456789012", "1.23457E+11"),
    ("S21-1234", "S21-1234-A1"),
    ("S21-1234-A1", "S21-01234 B2"),
    ("TCGA-AA-1234", "TCGA-AA-1234-01Z-00-DX1"),
    ("TCGA-AA-1234-01Z-00-DX1", "TCGA-AA-1234-01Z-00-DX2"),
    ("C3L-00017-21", "C3L-00017-22"),
]
DISTINCT_IDS = [
    *("1", "10", "100", "1.1", "1.10", "1-12", "11-2", "1E2", "P1", "P10", "P1A", "P1B", "Q1"),
    *("S21-1234", "S21-1235", "TCGA-A1-01A1", "TCGA-A1-1A01", "TCGA_0000001", "TCGA_0000002"),
    *("S21-1236-A1", "S21-1237-A1", "H1-P1", "H1-P2"),
    *("case", "case-A", "case-B", "NA", "甲1", "乙1"),
]


@pytest.fixture
def write_table(tmp_path):
    """Return a function that writes a cohort table with a distinct tile for each id."""

    def write_patient_table(patient_ids, name="tile{}.png"):
        rng, paths = np.random.default_rng(0), list(map(name.format, range(len(patient_ids))))
        for path in paths:
            (tmp_path / path).parent.mkdir(exist_ok=True)
            Image.fromarray(rng.integers(256, size=(8, 8, 3), dtype=np.uint8)).save(tmp_path / path)
        table = pd.DataFrame({"path": paths, "patient": patient_ids, "label": "x"})
        table.to_csv(tmp_path / "cohort.csv", index=False)
        return tmp_path / "cohort.csv"

    return write_patient_table


@pytest.mark.parametrize("pair", VARIANT_PAIRS, ids=ascii)
def test_variants_need_confirmation(pair, write_table):
    patient_ids = [*pair, "Z8"]
    path = write_table(patient_ids)
    with pytest.raises(AmbiguousPatientError, match=r"line 2.*line 3.*distinct_patients=True"):
        load_cohort(path)
    with pytest.raises(AmbiguousPatientError) as error:
        check_patient_ids(patient_ids[::-1])
    assert (set(error.value.patients), error.value.parameter) == (set(pair), "distinct_patients")
    for options in ({"distinct_patients": True}, {"labeled": False}):
        assert load_cohort(path, **options).groups.tolist() == patient_ids


def test_distinct_ids_are_accepted(write_table):
    assert load_cohort(write_table(DISTINCT_IDS)).groups.tolist() == DISTINCT_IDS


def test_rounded_ids_are_rejected_even_without_a_variant():
    with pytest.raises(AmbiguousPatientError, match="lost digits"):
        check_patient_ids(["1.23457E+11", "2.34568E+11"])


@given(
    st.lists(st.tuples(st.integers(1, 30), st.integers(1, 30)), min_size=1, unique=True),
    st.sampled_from(["S{:03}-{}", "s{}_{}", "S {}/{:02}", "S{}\N{MINUS SIGN}{}"]),
)
def test_only_a_second_spelling_of_a_numbered_id_is_reported(numbers, other_format):
    patient_ids = ["S{}-{}".format(*pair) for pair in numbers]
    variant = other_format.format(*numbers[0])
    with pytest.raises(AmbiguousPatientError) as error:
        check_patient_ids([*patient_ids, variant])
    assert error.value.patients == (patient_ids[0], variant)


def test_variants_in_class_directories(files, tmp_path):
    for file, name in zip(files, ["a/CaseA_1", "a/CaseB_1", "b/casea_2"], strict=False):
        (path := tmp_path / f"classes/{name}.png").parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, path)
    with pytest.raises(AmbiguousPatientError, match=r"'CaseA' \(a/CaseA_1.png\) and 'casea'"):
        load_cohort(tmp_path / "classes", patient=r"/(\w+)_")


def test_variants_between_joined_tables(write_table, tmp_path):
    path, clinical = write_table(["03", "04"]), tmp_path / "clinical.csv"
    clinical.write_text("patient,age\n3,50\n04,60\n")
    with pytest.raises(AmbiguousPatientError, match=r"'03' and '3' \(line 2\)"):
        load_cohort(path, clinical=clinical)
    clinical.write_text("patient,age\n03,50\n04,60\n9,1\n09,2\n")
    with pytest.warns(UserWarning, match="have no image"):
        assert load_cohort(path, clinical=clinical).table["age"].tolist() == [50, 60]


def test_file_names_of_many_tiles_are_not_patient_ids(write_table, tmp_path):
    names = [f"tile{index}" for index in range(120)]
    path = write_table(names, "classes/tile{}.png")
    with pytest.raises(AmbiguousPatientError, match="120 tiles each have a patient id"):
        load_cohort(path)
    cohort = load_cohort(path, labeled=False)
    with pytest.raises(AmbiguousPatientError, match="120 tiles"):
        check_patient_ids(cohort.groups, cohort.X)
    with pytest.raises(AmbiguousPatientError, match="120 tiles"):
        load_cohort(tmp_path, patient=r"\d+")
    assert len(load_cohort(path, distinct_patients=True)) == 120
    assert len(load_cohort(write_table([f"P{index}" for index in range(120)]))) == 120


def test_slides_may_be_named_after_their_patients(tmp_path):
    rows = "".join(f"P{index}.svs,P{index},x\n" for index in range(120))
    (tmp_path / "cohort.csv").write_text("path,patient,label\n" + rows)
    assert set(load_cohort(tmp_path / "cohort.csv", missing="keep").image_kinds) == {"slide"}


def test_confirmation_is_kept_by_derived_cohorts(synthetic):
    cohort = Cohort(synthetic.X, synthetic.y, synthetic.groups, distinct_patients=True).subset([0])
    assert cohort.by_patient().distinct_patients
    tiles = cohort.tiles(64, n_tiles=2)
    assert (tiles.distinct_patients, tiles.label_source) == (True, "annotations")


def test_public_cohorts_are_accepted(data):
    for path in data.glob("**/cohort.csv"):
        expected_ids = pd.read_csv(path, dtype=str)["patient"]
        assert set(load_cohort(path).groups) == set(expected_ids)
    assert len(set(load_cohort(data / "kather2016", patient=r"HE-(\d+)").groups)) == 10
