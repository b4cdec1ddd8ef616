import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from skimage import color
from sklearn.exceptions import NotFittedError

from histofeat.exceptions import ParameterError
from histofeat.features import ColorStats
from histofeat.io import Slide, Tile
from histofeat.preprocessing import (
    MacenkoNormalizer,
    ReinhardNormalizer,
    StainSeparator,
    TileSampler,
    VahadaneNormalizer,
    estimate_stains,
)

NORMALIZERS = [MacenkoNormalizer, VahadaneNormalizer, ReinhardNormalizer]


def make_stain_vectors(seed):
    vectors = np.random.default_rng(seed).uniform(-0.07, 0.07, (2, 3))
    vectors += [[0.62, 0.72, 0.33], [0.14, 0.92, 0.33]]
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def make_concentrations(seed, kind="sparse"):
    rng = np.random.default_rng(seed)
    values = rng.uniform(0, 1, (96, 96, 2)) * (1.8, 1.1)
    return values * (rng.random(values.shape) < 0.6) if kind == "sparse" else values


def render_image(concentrations, stain_vectors):
    return np.rint(255 * np.exp(-concentrations @ stain_vectors)).astype(np.uint8)


def compute_angles(first, second):
    return np.degrees(np.arccos(np.clip((first * second).sum(axis=1), -1, 1)))


def apply_step(step, image):
    return np.asarray(step.fit_transform([image])[0]).astype(float)


@pytest.mark.parametrize("method", ["macenko", "vahadane"])
@given(seed=st.integers(0, 10**6), kind=st.sampled_from(["sparse", "mixed"]))
def test_known_stains_are_recovered(method, seed, kind):
    actual = estimate_stains(
        render_image(make_concentrations(seed, kind), make_stain_vectors(seed)), method
    )
    assert compute_angles(actual, make_stain_vectors(seed)).max() < 3


@pytest.mark.parametrize("normalizer", [MacenkoNormalizer, VahadaneNormalizer])
def test_restained_tissue_is_normalized_to_the_reference(normalizer):
    reference, other = (
        render_image(make_concentrations(0), make_stain_vectors(1)),
        render_image(make_concentrations(0) * (0.6, 1.4), make_stain_vectors(2)),
    )
    assert abs(other - reference / 1).mean() > 12
    assert abs(apply_step(normalizer(reference), other) - reference).mean() < 1.5
    assert abs(apply_step(normalizer(), other) - apply_step(normalizer(), reference)).mean() < 1.5


@pytest.mark.parametrize("normalizer", [MacenkoNormalizer, VahadaneNormalizer])
@pytest.mark.parametrize("present_index", [0, 1])
def test_absent_stain_stays_absent(normalizer, present_index):
    image = render_image(
        make_concentrations(0) * (np.arange(2) == present_index), make_stain_vectors(0)
    )
    step = normalizer().fit([image])
    density = -np.log(np.maximum(apply_step(step, image), 1) / 255).sum(axis=(0, 1))
    assert compute_angles(step.target_[:, :3], density / np.linalg.norm(density))[present_index] < 2


@pytest.mark.parametrize("normalizer", NORMALIZERS)
def test_blank_and_nearly_blank_tiles_stay_blank(normalizer):
    background = np.random.default_rng(0).normal(240, 2, (96, 96, 3)).astype(np.uint8)
    np.testing.assert_array_equal(apply_step(normalizer(), background), background)
    background[:12, :12] = render_image(make_concentrations(0), make_stain_vectors(0))[:12, :12]
    remaining_rows = apply_step(normalizer(), background)[12:]
    assert abs(remaining_rows - background[12:]).mean() < 0.5
    assert remaining_rows.std(axis=(0, 1)).max() < 4


def test_reinhard_agrees_with_the_formula_in_scikit_images_lab(real_tiles):
    source, reference = real_tiles[10][:90, :90], real_tiles[4][:90, :90]
    lab, target = color.rgb2lab(source), color.rgb2lab(reference)
    lab = (lab - lab.mean((0, 1))) / lab.std((0, 1)) * target.std((0, 1)) + target.mean((0, 1))
    expected = 255 * color.lab2rgb(lab)
    actual = apply_step(ReinhardNormalizer(reference, tissue_only=False), source)
    assert np.percentile(abs(actual - expected), 99) < 1


def test_reinhard_with_the_image_as_reference_is_identity():
    image = np.random.default_rng(0).integers(0, 256, (300, 300, 3), np.uint8)
    assert abs(apply_step(ReinhardNormalizer(image), image) - image).max() <= 1


def test_reinhard_is_independent_of_background_area(images):
    padded = np.pad(images[0], [(0, 48), (0, 0), (0, 0)], constant_values=242)
    result = apply_step(ReinhardNormalizer(), padded)
    np.testing.assert_array_equal(result[:48], apply_step(ReinhardNormalizer(), images[0]))
    assert (result[48:] == 242).all()


@pytest.mark.parametrize("normalizer", NORMALIZERS)
def test_refitting_a_learned_reference_changes_the_cache_key(normalizer):
    pale, dark = (
        render_image(make_concentrations(0) * gain, make_stain_vectors(0)) for gain in (0.6, 1.2)
    )
    step = normalizer("learn")
    with pytest.raises(NotFittedError):
        step.transform([pale])
    normalized_to_pale = step.fit([pale, pale, dark, pale * 0 + 255]).transform([dark])
    normalized_to_dark = step.fit([dark]).transform([dark])
    means = ColorStats(channels="gray").transform(
        [*normalized_to_pale, *normalized_to_dark, pale, dark]
    )[:, 0]
    np.testing.assert_allclose(means[:2], means[2:], atol=8)
    with pytest.raises(ParameterError) as caught:
        step.fit([pale * 0 + 255])
    assert caught.value.parameter == "reference"


@pytest.mark.parametrize("normalizer", NORMALIZERS)
def test_per_slide_keeps_differences_between_tiles(normalizer, write_slide):
    tissue = np.hstack([make_concentrations(0) * 0.5, make_concentrations(0)])
    path = write_slide(render_image(tissue, make_stain_vectors(0)))
    tiles = TileSampler(96).transform([path])[0]
    per_tile, per_slide = (normalizer(per=per).transform(tiles) for per in ("tile", "slide"))
    means = ColorStats(channels="gray").transform(per_tile + per_slide)[:, 0]
    assert means[2] - means[3] > max(3 * abs(means[0] - means[1]), 15)
    single_tile = normalizer(per="slide", cache=False).transform(
        [Slide(path).tile((96, 0), (96, 96))]
    )
    np.testing.assert_array_equal(single_tile[0], per_slide[1])


def test_normalization_is_lazy(files, reads):
    tiles = MacenkoNormalizer().fit_transform(files)
    assert reads == []
    assert all(isinstance(tile, Tile) for tile in tiles)


@pytest.mark.parametrize(("index", "name"), [(0, "hematoxylin"), (1, "eosin")])
def test_separator_keeps_one_stain(index, name):
    standard = color.rgb_from_hed[:2] / np.linalg.norm(
        color.rgb_from_hed[:2], axis=1, keepdims=True
    )
    for method, vectors in [("standard", standard), ("macenko", make_stain_vectors(0))]:
        expected = render_image(make_concentrations(0) * (np.arange(2) == index), vectors)
        actual = apply_step(
            StainSeparator(name, method=method), render_image(make_concentrations(0), vectors)
        )
        assert abs(actual - expected).mean() < 1.5


def test_normalization_keeps_blood_red(data):
    (path,) = data.glob("kather2016/05_DEBRIS/259_CRC-Prim-HE-03_010*")
    red, _, blue = apply_step(MacenkoNormalizer(), path).mean(axis=(0, 1))
    assert red > blue + 40
