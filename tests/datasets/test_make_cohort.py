import numpy as np
import openslide
import pandas as pd
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from histofeat.datasets import make_cohort, read_truth
from histofeat.datasets._synthetic import _render
from histofeat.datasets._synthetic._layout import FiberField, generate_layout
from histofeat.datasets._synthetic._morphology import sample_patient
from histofeat.io import read_annotations

FIRST_SLIDE = "synthetic000_0.tif"
SMALL_PARAMETERS = {"n_patients": 2, "side": 100, "mpp": 1}


def read_pixels(path, level=0):
    with openslide.OpenSlide(path) as slide:
        return np.asarray(slide.read_region((0, 0), level, slide.level_dimensions[level]))[..., :3]


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


def make_truth(seed, subtype, n_classes, side):
    rng = np.random.default_rng(seed)
    return generate_layout(sample_patient(subtype, n_classes, rng), FiberField(rng), side, 1, rng)


def make_polygons(nuclei):
    x, y, major, minor, angle = nuclei.iloc[:, :5].to_numpy().T[..., None]
    angles = np.linspace(0, 2 * np.pi, 24)
    points = (
        x + 1j * y + (major * np.cos(angles) + 1j * minor * np.sin(angles)) * np.exp(1j * angle)
    )
    return shapely.polygons(np.stack([points.real, points.imag], axis=-1))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("synthetic")
    make_cohort(directory, n_patients=2, side=500)
    return directory


def test_cohort_matches_its_table_and_annotations(tmp_path):
    cohort = make_cohort(tmp_path, n_patients=7, n_classes=6, slides_per_patient=2, side=100, mpp=2)
    assert (len(cohort), len(cohort.by_patient()), len(set(cohort.y))) == (14, 7, 6)
    assert {row.mpp for row in cohort.X} == {2}
    table = pd.read_csv(tmp_path / "cohort.csv")
    truths = [read_truth(tmp_path / path) for path in table["path"]]
    for truth, name in zip(truths, table["annotations"], strict=True):
        regions = read_annotations(tmp_path / name)
        assert regions["tumor"].equals(truth.tumor)
        assert regions["normal"].area == pytest.approx(truth.tissue.area - truth.tumor.area)
    assert len({truth.tissue for truth in truths}) == 14
    assert len({truth.stains.tobytes() for truth in truths}) == 7


def test_openslide_reads_a_scaled_pyramid(directory):
    with openslide.OpenSlide(directory / FIRST_SLIDE) as slide:
        assert slide.level_dimensions[:3] == ((2000, 2000), (1000, 1000), (500, 500))
        assert float(slide.properties["openslide.mpp-x"]) == pytest.approx(0.25)


def test_pixels_match_the_truth_and_its_stains(directory):
    truth, rgb = read_truth(directory / FIRST_SLIDE), read_pixels(directory / FIRST_SLIDE)
    density = -np.log(np.maximum(rgb, 1) / 255)
    hematoxylin, eosin = np.moveaxis(density @ np.linalg.pinv(truth.stains), -1, 0)
    nuclei = truth.nucleus_labels((0, 0), (2000, 2000)) > 0
    assert (nuclei & (hematoxylin > 0.8)).sum() / (nuclei | (hematoxylin > 0.8)).sum() > 0.9
    y, x = np.mgrid[:2000:5, :2000:5]
    glass = shapely.box(0, 0, 2000, 2000) - truth.tissue | shapely.MultiPolygon(list(truth.lumens))
    assert rgb[y, x][shapely.contains_xy(glass.buffer(-12), x, y)].min() > 235
    # Nuclei contain almost no eosin, and dense collagen almost no hematoxylin.
    for stain, mask in zip(truth.stains, (hematoxylin > 1.3, eosin > 0.95), strict=True):
        mean = density[mask].mean(axis=0)
        assert np.degrees(np.arccos(mean @ stain / np.linalg.norm(mean))) < 3


def test_label_images_match_the_geometry(directory):
    truth = read_truth(directory / FIRST_SLIDE)
    nuclei, glands = (
        draw((0, 0), (2000, 2000)) for draw in (truth.nucleus_labels, truth.gland_labels)
    )
    expected = np.pi * truth.nuclei["semi_major"] * truth.nuclei["semi_minor"]
    np.testing.assert_allclose(np.bincount(nuclei.ravel())[1:], expected, rtol=0.04)
    assert len(truth.glands) > 2
    np.testing.assert_allclose(np.bincount(glands.ravel())[1:], shapely.area(truth.glands), 0.002)
    for full_labels, draw in ((nuclei, truth.nucleus_labels), (glands, truth.gland_labels)):
        region_labels = draw((300, 600), (400, 200), mpp=0.75)
        np.testing.assert_array_equal(region_labels, full_labels[601:1200:3, 301:1500:3])


@pytest.mark.parametrize("level", [1, 3])
def test_mpp_changes_the_resolution_but_not_the_tissue(directory, tmp_path, level):
    make_cohort(tmp_path, n_patients=2, side=500, mpp=0.25 * 2**level)
    fine, coarse = read_truth(directory / FIRST_SLIDE), read_truth(tmp_path / FIRST_SLIDE)
    np.testing.assert_allclose(fine.nuclei.iloc[:, :4], coarse.nuclei.iloc[:, :4] * 2**level)
    images = read_pixels(directory / FIRST_SLIDE, level), read_pixels(tmp_path / FIRST_SLIDE)
    assert np.corrcoef(*(values[..., 1].ravel() for values in images))[0, 1] > 0.99


@given(st.integers(0, 10**6), st.integers(0, 5), st.sampled_from([100, 200, 350]))
def test_objects_are_disjoint_and_within_their_regions(seed, subtype, side):
    truth = make_truth(seed, subtype, 6, side)
    nuclei, gland_indices = make_polygons(truth.nuclei), truth.nuclei["gland"].to_numpy()
    for shapes in (nuclei, truth.glands):
        assert shapely.STRtree(shapes).query(shapes, "intersects").shape[1] == len(shapes)
    assert shapely.contains(truth.tissue, nuclei).all()
    assert shapely.area(shapely.get_parts(truth.tissue - truth.tumor)).min() > 1e-6
    assert shapely.contains(truth.glands, truth.lumens).all()
    walls = shapely.difference(truth.glands, truth.lumens)
    assert shapely.contains(
        walls[gland_indices[gland_indices >= 0]], nuclei[gland_indices >= 0]
    ).all()
    assert not shapely.STRtree(truth.glands).query(nuclei[gland_indices < 0], "intersects").size
    assert shapely.contains(truth.tumor, nuclei[truth.nuclei["kind"] == "tumor"]).all()


def test_classes_differ_in_morphology_and_overlap():
    tumors = [
        make_truth(seed, seed % 2, 2, 400).nuclei.query("kind == 'tumor'") for seed in range(60)
    ]
    sizes = [(values["semi_major"] * values["semi_minor"]).mean() for values in tumors]
    assert 0.8 < roc_auc_score(np.arange(60) % 2, sizes) < 1


def test_default_slide_holds_nine_tiles_of_tissue():
    corners = [(x, y) for x in range(0, 1000, 250) for y in range(0, 1000, 250)]
    tiles = [shapely.box(x, y, x + 250, y + 250) for x, y in corners]
    for seed in range(3):
        coverage = (
            shapely.area(shapely.intersection(make_truth(seed, 0, 2, 1100).tissue, tiles)) / 250**2
        )
        assert (coverage > 0.8).sum() >= 9


def test_seed_determines_the_files(tmp_path):
    make_cohort(tmp_path, **SMALL_PARAMETERS)
    first = read_files(tmp_path)
    make_cohort(tmp_path, **SMALL_PARAMETERS | {"n_patients": 3, "slides_per_patient": 2})
    assert read_files(tmp_path)[FIRST_SLIDE] == first[FIRST_SLIDE]
    make_cohort(tmp_path, **SMALL_PARAMETERS, random_state=1)
    assert read_files(tmp_path)[FIRST_SLIDE] != first[FIRST_SLIDE]


@pytest.mark.parametrize("is_existing_cohort", [False, True])
@pytest.mark.parametrize("name", ["cohort.csv", "synthetic.json", FIRST_SLIDE])
def test_a_users_file_is_never_replaced(tmp_path, name, is_existing_cohort):
    if is_existing_cohort:
        make_cohort(tmp_path, **SMALL_PARAMETERS)
    (tmp_path / name).write_text("user data")
    before = read_files(tmp_path)
    with pytest.raises(FileExistsError, match=name):
        make_cohort(tmp_path, **SMALL_PARAMETERS)
    assert read_files(tmp_path) == before


def test_rendering_failure_leaves_the_directory_unchanged(tmp_path, monkeypatch):
    (tmp_path / "notes.txt").write_text("user data")
    monkeypatch.setattr(_render, "draw_ellipses", lambda *_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        make_cohort(tmp_path, **SMALL_PARAMETERS)
    assert read_files(tmp_path) == {"notes.txt": b"user data"}


@pytest.mark.parametrize(
    "parameters",
    [{"n_classes": 7}, {"n_patients": 1}, {"side": 50_000}, {"mpp": 0}, {"random_state": None}],
)
def test_invalid_parameter_is_named(tmp_path, parameters):
    with pytest.raises(ValueError, match=next(iter(parameters))):
        make_cohort(tmp_path, **parameters)


def test_only_synthetic_slides_have_a_truth(tmp_path):
    with pytest.raises(FileNotFoundError, match="make_cohort"):
        read_truth(tmp_path / "real.svs")
