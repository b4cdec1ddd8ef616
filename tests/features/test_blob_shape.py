import numpy as np
import pytest
from skimage.draw import ellipse
from skimage.measure import regionprops

from histofeat.features import BlobShape, Curvature, FeatureSet, NucleiMorphometry, Pixels
from histofeat.io import Tile
from histofeat.segmentation import _nuclear_stain, find_nucleus_candidates, get_nuclear_stain

NUCLEUS, STROMA, BLOOD = (90, 50, 140), (225, 160, 200), (220, 40, 60)


def draw_ellipses(semi_axes, color=NUCLEUS):
    image = np.full((120, 120, 3), STROMA, np.uint8)
    for index, center in enumerate([(30, 30), (30, 90), (90, 30), (90, 90)]):
        image[ellipse(*np.add(center, 0.3), *semi_axes, rotation=0.7 * index)] = color
    return image


def extract_columns(image):
    return BlobShape().set_output(transform="pandas").transform([image]).iloc[0]


@pytest.mark.parametrize(
    ("major", "minor", "shape_class"),
    [(5, 5, "small_round"), (10, 8, "large_round"), (11, 4.5, "elongated")],
)
def test_drawn_ellipses(major, minor, shape_class):
    row, area = extract_columns(draw_ellipses((major, minor))), np.pi * major * minor
    assert row["density"] ** 2 * 120**2 == pytest.approx(4)
    assert row["area_fraction"] ** 2 * 120**2 == pytest.approx(4 * area, rel=0.06)
    assert row["log_area_mean"] == pytest.approx(np.log(area / 28), abs=0.06)
    assert row["log_minor_axis_mean"] == pytest.approx(np.log(minor / 2), abs=0.05)
    assert row["elongation_mean"] == pytest.approx(np.log(major / minor), abs=0.08)
    assert row["compactness_mean"] == pytest.approx(1, abs=0.03)
    assert row[f"{shape_class}_fraction"] == pytest.approx(row["area_fraction"])


@pytest.mark.parametrize(
    ("semi_axes", "color"), [((2, 2), NUCLEUS), ((7, 7), BLOOD), ((7, 7), STROMA)]
)
def test_image_without_nuclei_gives_zeros(semi_axes, color):
    assert not extract_columns(draw_ellipses(semi_axes, color)).any()


@pytest.mark.parametrize("seed", range(3))
def test_matches_regionprops(make_image, seed):
    image = make_image(seed, 130, 171)
    nuclear_stain = get_nuclear_stain(Pixels(image))
    label_map, stain, _ = find_nucleus_candidates(nuclear_stain)
    regions = [
        region
        for region in regionprops(label_map, stain.astype(float))
        if region.area >= 28 and nuclear_stain.color_margin[label_map == region.label].sum() > 0
    ]
    area, stain_mean, stain_std, variances = (
        np.array([region[name] for region in regions])
        for name in ("area", "intensity_mean", "intensity_std", "inertia_tensor_eigvals")
    )
    major, minor = np.sqrt(variances.T + 1 / 12)
    is_round = major < 2 * minor
    classes = is_round & (area < 140), is_round & (area >= 140), ~is_round
    logarithms = np.log([area / 28, minor, major / minor])
    expected = [
        *np.sqrt([area.sum() / stain.size, len(area) / stain.size]),
        *np.column_stack([logarithms.mean(axis=1), logarithms.std(axis=1)]).ravel(),
        np.mean(area / (4 * np.pi * major * minor)),
        *(stain_mean.mean(), stain_mean.std(), stain_std.mean()),
        *np.sqrt([area[is_member].sum() / stain.size for is_member in classes]),
    ]
    assert len(regions) > 20
    np.testing.assert_allclose(extract_columns(image), expected, atol=1e-9)


@pytest.mark.parametrize(("mpp", "expected_count"), [(0.5, 1), (0.7, 2)])
def test_nuclear_stain_is_computed_once_per_scale(monkeypatch, images, mpp, expected_count):
    tiles, calls = [Tile(images[0], mpp)], []
    members = [NucleiMorphometry(cache=False), BlobShape(cache=False), Curvature(cache=False)]
    expected = np.hstack([member.transform(tiles) for member in members])
    measure = _nuclear_stain.measure_nuclear_stain
    monkeypatch.setattr(
        _nuclear_stain, "measure_nuclear_stain", lambda *args: calls.append(args) or measure(*args)
    )
    actual = FeatureSet(list(zip("abc", members, strict=True)), cache=False).fit_transform(tiles)
    np.testing.assert_array_equal(actual, expected)
    assert len(calls) == expected_count
