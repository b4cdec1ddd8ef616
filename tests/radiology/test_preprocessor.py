import io

import numpy as np
import pytest
import SimpleITK as sitk
from matplotlib.figure import Figure
from scipy import ndimage
from scipy.spatial.transform import Rotation
from sklearn.base import clone
from sklearn.dummy import DummyClassifier
from sklearn.pipeline import make_pipeline

import histofeat
from histofeat.datasets._synthetic._mri_phantom import generate_head
from histofeat.evaluation import evaluate
from histofeat.metrics import dice
from histofeat.plotting import MRIDisplay
from histofeat.radiology import MRICase, MRIPreprocessor, Radiomics

HEAD = generate_head(1, 2, np.random.default_rng(0))
CENTER = (np.array(HEAD["t1c"].shape[::-1]) - 1) * 1.5
ROTATION, SHIFT = Rotation.from_euler("xyz", [7, -5, 9], degrees=True), np.array([8, -6, 5])
FAST_PARAMS = {"spacing": 3, "correct_bias": False}


def make_volume(voxels, shift=None):
    """Return an image with 3 mm voxels. With `shift`, it is also rotated and translated."""
    volume = sitk.GetImageFromArray(HEAD[voxels] if isinstance(voxels, str) else voxels)
    volume.SetSpacing([3] * 3)
    if shift is not None:
        volume.SetDirection(ROTATION.as_matrix().ravel().tolist())
        volume.SetOrigin((CENTER - ROTATION.apply(CENTER) + shift).tolist())
    return volume


def preprocess_case(case, **params):
    return MRIPreprocessor(**params).transform([case])[0].load()


def resample_to_grid(voxels, volumes):
    moved = sitk.Resample(make_volume(voxels), volumes.grid, interpolator=sitk.sitkNearestNeighbor)
    return sitk.GetArrayFromImage(moved)


@pytest.mark.parametrize("shift", [SHIFT, SHIFT + 300], ids=["same visit", "another scanner"])
def test_known_motion_is_recovered_and_masks_follow_their_sequence(shift):
    case = MRICase(
        {"t1c": make_volume("t1c"), "flair": make_volume("flair", shift)},
        tumor_mask=HEAD["tumor_mask"],
        tumor_on="flair",
        brain_mask=make_volume("brain_mask", shift),
    )
    motion = MRIPreprocessor(**FAST_PARAMS).estimate(case.load())["motion flair"]
    assert np.linalg.norm(motion[:3] @ [*CENTER, 1] - CENTER - shift) < 1
    assert np.degrees((Rotation.from_matrix(motion[:3, :3]) * ROTATION.inv()).magnitude()) < 1
    volumes = preprocess_case(case, **FAST_PARAMS)
    np.testing.assert_array_equal(volumes.tumor_labels, resample_to_grid("tumor_mask", volumes))
    np.testing.assert_array_equal(volumes.brain_mask, resample_to_grid("brain_mask", volumes))


def test_real_head_is_stripped_registered_and_normalized(data):
    files = {name: data / f"mri/head/{name}.nii.gz" for name in ("t1c", "flair")}
    masks = {f"{name}_brain": data / f"mri/head/{name}_brain.nii.gz" for name in files}
    # FLAIR's brain mask is passed as the tumor mask, so that it is transformed with FLAIR.
    case = MRICase(files, tumor_mask=masks["flair_brain"])
    expected = sitk.ReadImage(masks["t1c_brain"])
    estimate = MRIPreprocessor(correct_bias=False).estimate(case.load())
    assert dice(sitk.GetArrayFromImage(expected), estimate["brain"]) > 0.90
    volumes = MRIPreprocessor(correct_bias=False).apply(case.load(), estimate)
    expected = sitk.Resample(expected, volumes.grid, interpolator=sitk.sitkNearestNeighbor)
    assert dice(sitk.GetArrayFromImage(expected), volumes.tumor_mask) > 0.93
    assert volumes.spacing == (1, 1, 1)
    assert volumes.grid.GetDirection() == tuple(np.eye(3).ravel())
    inside = volumes["t1c"][volumes.brain_mask]
    np.testing.assert_allclose([inside.mean(), inside.std()], [0, 100], atol=0.5)
    assert not volumes["flair"][~volumes.brain_mask].any()


@pytest.mark.parametrize("sequence", ["t1c", "flair"])
def test_stripping_keeps_a_large_tumor_at_the_surface(sequence):
    points = (np.indices(HEAD["t1c"].shape).T - [26, 12, 26]).T * 3
    tumor = (np.linalg.norm(points, axis=0) < 36) & (HEAD["brain_mask"] > 0)
    voxels = np.where(tumor, 1100, HEAD[sequence])
    volumes = preprocess_case(
        MRICase({sequence: voxels}, spacing=3), target=sequence, **FAST_PARAMS
    )
    assert dice(resample_to_grid("brain_mask", volumes), volumes.brain_mask) > 0.9
    assert (
        resample_to_grid(tumor.astype("u1"), volumes) & volumes.brain_mask
    ).sum() > 0.98 * tumor.sum()


def test_stripped_and_registered_input_keeps_its_voxels(data):
    directory = data / "mri/brats18/Brats18_2013_11_1"
    case = MRICase({"t1c": directory / "t1ce.nii.gz"}, tumor_mask=directory / "seg.nii.gz")
    before, after = (
        case.load(),
        preprocess_case(case, spacing=2, correct_bias=False, normalize=False),
    )
    np.testing.assert_allclose(*(v["t1c"][v["t1c"] > 0.5] for v in (before, after)), atol=1e-3)
    np.testing.assert_array_equal(*(v.tumor_labels[v.tumor_mask] for v in (before, after)))


def test_preprocessing_is_idempotent():
    once = preprocess_case(
        MRICase({"t1c": HEAD["t1c"]}, brain_mask=HEAD["brain_mask"], spacing=3), spacing=3
    )
    twice = preprocess_case(MRICase({"t1c": once.image("t1c")}), spacing=3)
    np.testing.assert_allclose(twice["t1c"], once["t1c"], atol=0.01)


def test_padding_of_a_partial_scan_is_not_normalized_as_tissue():
    sequences = {"t1c": HEAD["t1c"], "flair": HEAD["flair"] * (np.arange(52) < 32)}
    case = MRICase(sequences, brain_mask=HEAD["brain_mask"], spacing=3)
    volumes = preprocess_case(case, register=False, **FAST_PARAMS)
    scanned = volumes.brain_mask & (resample_to_grid(sequences["flair"], volumes) > 0)
    assert volumes["flair"][scanned].std() == pytest.approx(100, abs=0.1)
    assert not volumes["flair"][~scanned].any()


def test_result_does_not_depend_on_threads():
    case = MRICase(
        {"t1c": make_volume("t1c"), "t2": make_volume("t2", SHIFT)}, brain_mask=HEAD["brain_mask"]
    )
    default_thread_count, results = sitk.ProcessObject.GetGlobalDefaultNumberOfThreads(), []
    for thread_count in (1, 3):
        sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(thread_count)
        try:
            results.append(preprocess_case(case, spacing=3, cache=False)["t2"])
        finally:
            sitk.ProcessObject.SetGlobalDefaultNumberOfThreads(default_thread_count)
    np.testing.assert_array_equal(*results)


def test_bias_is_removed():
    field = np.exp(np.linspace(-0.5, 0.5, HEAD["t1"].shape[1]))[:, None]
    case = MRICase({"t1c": HEAD["t1"] * field}, brain_mask=HEAD["brain_mask"], spacing=3)
    white = ndimage.binary_erosion(
        (ndimage.median_filter(HEAD["t1"], 3) > 480) & HEAD["brain_mask"]
    )
    deviations = []
    for correct_bias in (False, True):
        volumes = preprocess_case(case, spacing=3, normalize=False, correct_bias=correct_bias)
        deviations.append(
            np.log(volumes["t1c"][resample_to_grid(white.astype("u1"), volumes) > 0]).std()
        )
    assert deviations[1] < deviations[0] / 2


def test_reference_aligns_a_moved_head_and_is_saved_as_a_mask(tmp_path):
    volume_names = "t1c", "brain_mask", "tumor_mask"
    stationary, moved = (
        MRICase({"t1c": t1c}, brain_mask=brain, tumor_mask=tumor, name="P7")
        for t1c, brain, tumor in (
            [make_volume(p, shift) for p in volume_names] for shift in (None, SHIFT + 90)
        )
    )
    step = MRIPreprocessor(reference=stationary, **FAST_PARAMS)
    first, second = (case.load() for case in step.transform([stationary, moved]))
    assert first.shape == second.shape
    assert dice(first.tumor_mask, second.tumor_mask) > 0.95
    assert dice(resample_to_grid("tumor_mask", second), second.tumor_mask) > 0.95
    histofeat.save(step, tmp_path / "model.histofeat")
    loaded = histofeat.load(tmp_path / "model.histofeat")
    assert (loaded.reference["brain"].dtype, loaded.reference["origin"].shape) == (bool, (3,))
    repeated = clone(loaded).set_params(cache=False).fit_transform([moved])[0].load()
    np.testing.assert_array_equal(repeated["t1c"], second["t1c"])
    assert step.reference is stationary


def test_estimate_is_cached_across_folds_and_downstream_parameters(monkeypatch):
    calls, estimate = [], MRIPreprocessor.estimate
    monkeypatch.setattr(MRIPreprocessor, "estimate", lambda *a: calls.append(0) or estimate(*a))
    masks = {volume_name: HEAD[volume_name] for volume_name in ("brain_mask", "tumor_mask")}
    cases = [MRICase({"t1c": HEAD["t1c"] + n}, **masks, spacing=3) for n in range(4)]
    for width in (25, 50):
        steps = MRIPreprocessor(**FAST_PARAMS), Radiomics(bin_width=width), DummyClassifier()
        evaluate(make_pipeline(*steps), cases, [0, 1] * 2, groups=range(4))
    assert len(calls) == 4


def test_preprocessing_error_names_the_case():
    t1c, brain, noise = (
        make_volume("t1c"),
        HEAD["brain_mask"],
        np.random.default_rng(0).random((9, 9, 9)),
    )
    in_meters = make_volume("t1c")
    in_meters.SetSpacing([3000] * 3)
    single_voxel = np.zeros_like(brain)
    single_voxel[21, 31, 21] = 1
    for sequences, options, expected_message in [
        ({"t1c": make_volume(noise)}, {}, "no brain.*brain_mask"),
        ({"t1c": t1c, "t2": t1c * 0}, {}, "t2 is blank"),
        ({"t1c": t1c, "t2": t1c[:, :, :20]}, {"brain_mask": brain}, "t2 covers less than half"),
        ({"t1c": in_meters}, {}, "in mm"),
        (
            {"t1c": t1c},
            {"brain_mask": brain, "tumor_mask": single_voxel},
            "tumor mask is empty at this spacing",
        ),
    ]:
        with pytest.raises(ValueError, match=f"^P7: .*{expected_message}"):
            preprocess_case(MRICase(sequences, name="P7", **options), spacing=6, register=False)


@pytest.mark.parametrize(
    "params",
    [{"spacing": 0}, {"normalize": "zscore"}, {"reference": "atlas.nii"}, {"target": None}],
)
def test_invalid_parameter_error_names_the_parameter(params):
    with pytest.raises(ValueError, match=f"^{next(iter(params))}"):
        MRIPreprocessor(**params).fit([])


def test_display_shows_the_tumor_in_each_sequence():
    masks = {volume_name: HEAD[volume_name] for volume_name in ("brain_mask", "tumor_mask")}
    case = MRICase({name: HEAD[name] for name in ("t1c", "t2")}, **masks, spacing=3, name="$x^$")
    ax = Figure().subplots()
    MRIDisplay.from_estimator(MRIPreprocessor(register=False, **FAST_PARAMS), case, ax=ax)
    ax.figure.savefig(io.BytesIO(), dpi=30)
    tumor = f"tumor ({np.count_nonzero(HEAD['tumor_mask']) * 0.027:.0f} ml)"
    assert ax.get_legend().get_texts()[1].get_text() == tumor
    assert [text.get_text().strip() for text in ax.texts] == ["t1c", "t2"]
    assert len(ax.collections[1].get_paths()[0].to_polygons()) == 6
