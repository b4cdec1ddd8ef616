import base64
import io
import os
import re
import shutil
import subprocess
from dataclasses import replace
from html import unescape

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.compose import ColumnTransformer
from sklearn.frozen import FrozenEstimator
from sklearn.linear_model import Ridge
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import NearestCentroid
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.svm import SVC

from histofeat.bags import BagClassifier, BagDissimilarity, BagPooling, PerTile
from histofeat.classifiers import BalancedLDA, CoarseToFine, LateFusion
from histofeat.datasets import Cohort
from histofeat.evaluation import evaluate, validate
from histofeat.exceptions import HistofeatWarning, ParameterError
from histofeat.features import ColorDissimilarity, ColorStats, Extractor, FeatureSet
from histofeat.preprocessing import Augmenter
from histofeat.report import feature_table, write_report
from histofeat.selection import FisherSelector

MARKUP = "<b id=x>$\\q$ & 腫瘍"


class ChannelMeans(Extractor):
    def feature_names(self):
        return ["redness", "greenness"]

    def extract(self, image):
        return image.rgb.mean(axis=(0, 1))[:2]


@pytest.fixture(scope="module")
def cohort():
    """Return 12 patients of 3 uniform tiles. Red determines the class, except for patient 007."""
    rng, patients = np.random.default_rng(0), np.repeat(np.arange(12), 3)
    colors = rng.integers(100, 140, (36, 3))
    colors[:, 0] = np.where((patients % 2 == 1) ^ (patients == 7), 200, 40) + np.arange(36)
    X = np.fromiter((np.full((16, 16, 3), color, np.uint8) for color in colors), object)
    groups = np.array([f"{n:03}" if n else "<i id=p>" for n in patients])
    table = pd.DataFrame({"patient": groups, "site": np.where(patients < 6, "north", "<u id=s>")})
    y = np.where(patients % 2, MARKUP, "pale")
    return Cohort(X, y, groups, table.assign(age=40 + patients))


@pytest.fixture
def render_report(tmp_path):
    def render_page(model, cohort, result=None, **options):
        result = evaluate(model, cohort) if result is None else result
        write_report(result, tmp_path / "report.html", model=model, cohort=cohort, **options)
        return (tmp_path / "report.html").read_text(encoding="utf-8")

    return render_page


def get_section(html, name):
    return html.split(f'<h2 id="{name}">')[1].split("<h2")[0]


def extract_text(html):
    return " ".join(unescape(re.sub("<[^>]*>", " ", html)).split())


def compute_thumbnail_reds(html):
    payloads = re.findall('"data:image/jpeg;base64,([^"]*)"', html)
    images = (Image.open(io.BytesIO(base64.b64decode(payload))) for payload in payloads)
    return [np.asarray(image)[..., 0].mean() for image in images]


def test_report_of_a_tile_model_shows_the_misclassified_patient(cohort, render_report):
    html = render_report(
        make_pipeline(ChannelMeans(), FisherSelector(1), BalancedLDA()), cohort, title=MARKUP
    )
    assert "For research use only" in html
    assert "Balanced accuracy is 0.92 (95% interval" in extract_text(html)
    assert "where chance is 0.50. The whole interval lies above chance" in extract_text(html)
    assert "With each patient's tiles combined" in extract_text(html)
    assert re.search(
        r"<u id=s> 6 0\.83 .* north 6 1\.00", extract_text(get_section(html, "hospitals"))
    )
    assert f"007 <u id=s> {MARKUP} pale 3 0%" in extract_text(
        get_section(html, "patients").split("</tr>")[1]
    )

    features, red = get_section(html, "features"), np.array([tile[0, 0, 0] for tile in cohort.X])
    assert re.findall("<h3>(.*)</h3>", features) == ["Redness"]
    assert "Selected in 12 of 12 folds" in features
    by_patient = red.reshape(12, 3)
    extremes = [*np.sort(by_patient.min(axis=1))[:4], *np.sort(by_patient.max(axis=1))[-4:]]
    np.testing.assert_allclose(compute_thumbnail_reds(features), extremes, atol=1.5)
    np.testing.assert_allclose(
        compute_thumbnail_reds(get_section(html, "mistakes")), by_patient[7], atol=1.5
    )

    assert not re.search("<[biu] id=", html)
    assert {url[:5] for url in re.findall('src="([^"]*)', html)} == {"data:"}
    assert {url[0] for url in re.findall('href="([^"]*)', html)} == {"#"}


def test_pooled_columns_are_described(cohort, render_report, tmp_path):
    features = FeatureSet([("c", ColorStats())], cache=tmp_path / "private")
    steps = PerTile(features), BagPooling("max"), FisherSelector(2), BalancedLDA(0.3)
    html = render_report(make_pipeline(*steps), cohort.by_patient())
    assert (
        "Overall bright tone (pixel mean), in red; highest over a patient's tiles"
        in extract_text(html)
    )
    assert f"Patient 007: {MARKUP} , predicted as pale" in extract_text(
        get_section(html, "mistakes")
    )
    assert len(compute_thumbnail_reds(get_section(html, "mistakes"))) == 3
    assert "balancedlda__shrinkage 0.3" in extract_text(html)
    assert f"numpy {np.__version__}" in html
    assert "private" not in html


def test_distances_are_not_reported_as_selected_features(cohort, render_report):
    steps = PerTile(ChannelMeans()), BagDissimilarity(), FisherSelector(4), SVC(random_state=5)
    html = render_report(make_pipeline(*steps), cohort.by_patient())
    assert "cannot be explained" in html
    assert "the model may rely on others" in html
    assert "Selected in" not in html
    assert "svc__random_state 5" in extract_text(html)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        BagClassifier(make_pipeline(ChannelMeans(), NearestCentroid())),
        CoarseToFine(make_pipeline(ChannelMeans(), BalancedLDA()), n_levels=2),
        GridSearchCV(make_pipeline(ChannelMeans(), SVC()), {"svc__C": [1, 9]}, cv=2),
        make_pipeline(
            ColumnTransformer(
                [("images", make_pipeline(PerTile(ChannelMeans()), BagPooling()), "slides")],
                remainder=StandardScaler(),
            ),
            BalancedLDA(),
        ),
    ],
    ids=["votes", "cascade", "search", "clinical"],
)
def test_features_are_found_within_meta_estimators(model, cohort, render_report):
    if isinstance(model, BagClassifier) or hasattr(model, "steps"):
        cohort = cohort.by_patient(clinical=hasattr(model, "steps"))
    assert (
        re.search("<h3>(.*)</h3>", get_section(render_report(model, cohort), "features"))[1][:7]
        == "Redness"
    )


@pytest.mark.parametrize("is_fusion", [False, True])
def test_only_the_clinical_columns_of_the_model_are_listed(
    is_fusion, cohort, render_report, tmp_path
):
    age = cohort.table["age"]
    table = cohort.table.assign(sex=np.where(age < 43, "F", "M"), surname=np.where(age, "Doe", ""))
    patients = replace(cohort, table=table).by_patient(clinical=True)
    images = (
        PerTile(ChannelMeans(cache=tmp_path / "private")),
        BagPooling("mean"),
        FisherSelector(1),
    )
    branch_specs = [("images", images, "slides"), ("age", [StandardScaler()], ["age"])]
    branch_specs += [("sex", [OneHotEncoder(sparse_output=False)], ["sex"])]
    classifier_steps = [BalancedLDA(0.5)]
    branches = [
        (name, make_pipeline(*steps, *classifier_steps * is_fusion), columns)
        for name, steps, columns in branch_specs
    ]
    model = (
        LateFusion(branches)
        if is_fusion
        else make_pipeline(ColumnTransformer(branches), *classifier_steps)
    )
    html = render_report(model, patients)
    features = extract_text(get_section(html, "features"))
    assert "Selected in 12 of 12 folds. redness_mean" in features
    assert "age pale 45 46 " in features
    assert "sex: fraction with M sex_M pale 0.667 0.833 " in features
    assert not re.search("surname|private", html)


def test_network_is_not_retrained_for_the_report(cohort, render_report, monkeypatch):
    from histofeat.deep import DeepClassifier

    network = DeepClassifier("lenet8", weights=None, size=32, epochs=1)
    result = evaluate(make_pipeline(ChannelMeans(), BalancedLDA()), cohort)
    monkeypatch.setattr(
        DeepClassifier, "fit", lambda *_: pytest.fail("DeepClassifier.fit was called.")
    )
    html = render_report(network, cohort, result)
    assert "has a neural network" in html
    assert len(compute_thumbnail_reds(get_section(html, "mistakes"))) == 3


def test_noise_matrix_is_reported_as_chance_without_thumbnails(cohort, render_report):
    noise = np.random.default_rng(0).normal(size=(36, 3))
    html = render_report(BalancedLDA(), replace(cohort, X=noise))
    assert "does not show that the model does better than chance" in html
    assert "no named image features" in html
    assert not compute_thumbnail_reds(html)


def test_regression_compares_values_above_and_below_the_median(cohort, render_report):
    red = np.array([tile[0, 0, 0] for tile in cohort.X])
    html = render_report(make_pipeline(ChannelMeans(), Ridge()), replace(cohort, y=red / 7))
    assert "R² is 1.00" in extract_text(html)
    assert "Redness Higher in values above the median" in extract_text(html)


@pytest.mark.parametrize("rows", [range(18, 36), [18, 24, 30]], ids=["both classes", "one class"])
def test_external_validation_mentions_no_folds(rows, cohort, render_report):
    training, test = cohort.subset(range(18)), cohort.subset(rows)
    model = make_pipeline(ChannelMeans(), FisherSelector(1), BalancedLDA()).fit(
        training.X, training.y
    )
    html = render_report(model, test, validate(model, test, training))
    assert "folds" not in extract_text(html)
    expected = "features that the model uses" if len(rows) > 3 else "patients are of one class"
    assert expected in html


def test_result_of_another_cohort_is_rejected(cohort, render_report):
    model = make_pipeline(ChannelMeans(), BalancedLDA())
    with pytest.raises(ParameterError) as error:
        render_report(model, cohort.by_patient(), evaluate(model, cohort))
    assert error.value.parameter == "cohort"


def test_methods_state_the_fold_count_and_the_class_balancing(cohort, render_report):
    model = make_pipeline(ChannelMeans(), BalancedLDA())
    html = render_report(model, cohort, evaluate(model, cohort, cv=50))
    methods = extract_text(get_section(html, "methods"))
    assert "Each of the 12 folds" in methods
    assert "keep the class counts constant" in methods


def test_feature_table_has_unscaled_values(cohort):
    values = ChannelMeans().transform(cohort.X)
    recipe = make_pipeline(
        PerTile(make_pipeline(ChannelMeans(), StandardScaler())), BagPooling("max")
    )
    tiles = feature_table(recipe, cohort.by_patient())
    assert tiles["patient"].tolist() == cohort.groups.tolist()
    np.testing.assert_array_equal(tiles[["redness", "greenness"]], values)
    patients = feature_table(recipe, cohort.by_patient(), per="patient")
    assert list(patients)[:5] == ["patient", "site", "label", "n_tiles", "redness_max"]
    np.testing.assert_array_equal(patients.iloc[:, 4:], values.reshape(12, 3, 2).max(axis=1))
    with pytest.warns(HistofeatWarning, match="ColorDissimilarity"):
        feature_table(ColorDissimilarity(n_clusters=2), cohort)


@pytest.mark.filterwarnings("ignore::histofeat.exceptions.HistofeatWarning")
def test_feature_table_neither_refits_frozen_steps_nor_augments(cohort):
    frozen = ColorDissimilarity(n_clusters=2).fit(cohort.X[:6])
    table = feature_table(make_pipeline(FrozenEstimator(frozen), SVC()), cohort)
    np.testing.assert_array_equal(table.iloc[:, -2:], frozen.transform(cohort.X))
    table = feature_table(make_pipeline(Augmenter(), ChannelMeans()), cohort)
    np.testing.assert_array_equal(table.iloc[:, -2:], ChannelMeans().transform(cohort.X))


@pytest.mark.skipif(not shutil.which("chromium"), reason="no browser: chromium is not on PATH")
def test_browser_loads_every_image_and_renders_no_user_markup(cohort, render_report, tmp_path):
    html = render_report(make_pipeline(ChannelMeans(), BalancedLDA()), cohort, notes=[MARKUP])
    # The content security policy forbids scripts, so the probe runs in a copy without it.
    probe = """<script>onload = () => document.title = [
        [...document.images].filter(image => image.naturalWidth).length,
        document.querySelectorAll("#x, #p, #s").length,
        document.documentElement.scrollWidth > innerWidth]</script>"""
    (tmp_path / "probe.html").write_text(re.sub("<meta http-equiv.*", probe, html), "utf-8")
    flags = ["headless", "dump-dom", "window-size=500,800", f"user-data-dir={tmp_path / 'profile'}"]
    flags += ["no-first-run", "disable-gpu", "disable-quic", "disable-sync"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = ["chromium", *(f"--{flag}" for flag in flags), (tmp_path / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120)
    assert f"<title>{html.count('<img')},0,false</title>" in dom.stdout
