import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image
from skimage.draw import ellipse
from skimage.measure import regionprops

from histofeat.segmentation._objects import Objects


def assert_matches_regionprops(labels):
    objects, regions = Objects(labels), regionprops(labels)
    shapes = objects.compute_shapes(0.5)
    assert objects.labels.tolist() == [region.label for region in regions]
    for i, region in enumerate(regions):
        expected = {
            "area": region.area / 4,
            "perimeter": region.perimeter_crofton / 2,
            "major_axis": region.axis_major_length / 2,
            "minor_axis": region.axis_minor_length / 2,
            "eccentricity": region.eccentricity,
            "solidity": region.solidity,
        }
        assert {name: shapes[name][i] for name in expected} == pytest.approx(expected, abs=1e-6)
        assert objects.centers[i, ::-1] == pytest.approx(region.centroid)
        touches_border = 0 in region.bbox[:2] or (np.array(region.bbox[2:]) == labels.shape).any()
        assert objects.touches_border[i] == touches_border


@given(
    arrays(
        np.uint8,
        array_shapes(min_dims=2, max_dims=2, max_side=12),
        elements=st.sampled_from([0, 1, 2, 9]),
    )
)
def test_scattered_objects_agree_with_regionprops(labels):
    assert_matches_regionprops(labels)


def test_real_nuclei_agree_with_regionprops(data):
    assert_matches_regionprops(np.asarray(Image.open(data / "cpm15/nuclei/image01.png")))


@pytest.mark.parametrize("mpp", [0.25, 0.5])
@pytest.mark.parametrize("angle", [0, 0.4, 0.8])
def test_ellipse_shape_matches_analytic_values(mpp, angle):
    a, b = 6, 3.5
    mask = np.zeros((80, 80), bool)
    mask[ellipse(40.3, 39.8, a / mpp, b / mpp, rotation=angle)] = True
    perimeter = np.pi * (3 * (a + b) - np.sqrt((3 * a + b) * (a + 3 * b)))
    expected = {
        "area": np.pi * a * b,
        "perimeter": perimeter,
        "major_axis": 2 * a,
        "minor_axis": 2 * b,
        "eccentricity": np.sqrt(1 - (b / a) ** 2),
        "solidity": 1,
        "circularity": 4 * np.pi**2 * a * b / perimeter**2,
    }
    shapes = {name: column[0] for name, column in Objects(mask).compute_shapes(mpp).items()}
    assert shapes == pytest.approx(expected, rel=0.05)


def test_sparse_labels_are_supported_up_to_int32_maximum():
    assert Objects([[2**31 - 1, 0, 5]]).labels.tolist() == [5, 2**31 - 1]
    with pytest.raises(ValueError, match="Relabel the objects"):
        Objects([[2**31]])
