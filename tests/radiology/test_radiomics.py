"""The array function, against published values and against its definitions."""

import tracemalloc
from itertools import product

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage, stats
from scipy.spatial.distance import pdist
from skimage.measure import marching_cubes, mesh_surface_area

from histofeat.radiology import radiomics

# The IBSI's tags, in column order. A dash marks a feature that the IBSI does not define.
IBSI_TAGS = {
    "morph_{}": "volume vol_approx area_mesh av sphericity diam - - - pca_maj_axis pca_min_axis "
    "pca_least_axis pca_elongation pca_flatness",
    "stat_{}": "min p10 median p90 max range iqr mean var skew kurt mad rmad energy - rms",
    "ih_{}": "entropy uniformity",
    "cm_{}_3D_avg": "energy contrast corr joint_var inv_diff_mom sum_avg clust_tend sum_entr "
    "joint_entr diff_var diff_entr info_corr1 info_corr2 joint_avg auto_corr clust_shade "
    "clust_prom diff_avg inv_diff inv_diff_norm inv_diff_mom_norm inv_var joint_max -",
    "rlm_{}_3D_avg": "sre lre lgre hgre srlge srhge lrlge lrhge glnu glnu_norm rlnu rlnu_norm "
    "r_perc gl_var rl_var rl_entr",
    "szm_{}_3D": "sze lze lgze hgze szlge szhge lzlge lzhge glnu glnu_norm zsnu zsnu_norm z_perc "
    "gl_var zs_var zs_entr",
    "ngl_{}_3D": "lde hde lgce hgce ldlge ldhge hdlge hdhge glnu dcnu dcnu_norm gl_var dc_var "
    "dc_entr",
    "ngt_{}_3D": "coarseness contrast busyness complexity strength",
}


def test_ibsi_phantom(data):
    directory = data / "mri/ibsi"
    actual = radiomics(directory / "phantom.nii.gz", directory / "mask.nii.gz", bin_width=1)
    actual["firstorder_kurtosis"] -= 3  # the IBSI's is the excess over a normal distribution's
    reference = pd.read_csv(
        directory / "ibsi_1_reference_values_digital_phantom.csv", index_col="tag"
    )
    tags = [(form.format(tag), tag) for form, text in IBSI_TAGS.items() for tag in text.split()]
    pairs = {name: full for name, (full, tag) in zip(actual, tags, strict=True) if tag != "-"}
    assert len(pairs) == 102
    for name, tag in pairs.items():
        value, tolerance = reference.loc[tag, ["reference value", "tolerance"]]
        # The table has three significant digits, and a tolerance of 0 means equal in those.
        assert abs(float(f"{actual[name]:.3g}") - value) <= tolerance, name


def test_pyradiomics_baselines(data):
    directory = data / "mri/pyradiomics"
    tables = [pd.read_csv(path, index_col=0)["brain1"] for path in directory.glob("baseline_*.csv")]
    expected = pd.concat(tables).filter(regex="^original_").astype(float)
    expected.index = expected.index.str.replace("original|_", "", regex=True).str.lower()
    image, mask = (
        sitk.ReadImage(directory / f"brain1_{volume_name}.nrrd")
        for volume_name in ("image", "label")
    )
    actual = radiomics(image, mask)
    # The baselines add 2000 to every voxel for these three.
    shifted = radiomics(image + 2000, mask)
    for name in ("energy", "total_energy", "root_mean_squared"):
        actual[f"firstorder_{name}"] = shifted[f"firstorder_{name}"]
    assert len(actual) == len(expected) == 107
    # Its mesh differs at ambiguous cubes, and its covariance divides by n, not the IBSI's n - 1.
    inexact = ("mesh_volume", "surface_area", "surface_volume_ratio", "sphericity", "axis_length")
    for name, value in actual.items():
        tolerance = 1e-3 if name.endswith(inexact) else 1e-9
        assert value == pytest.approx(expected[name.replace("_", "")], rel=tolerance), name


@st.composite
def draw_region(draw):
    """Draw synthetic intensities, a smooth or ragged mask, and a spacing."""
    rng = np.random.default_rng(draw(st.integers(0, 10**6)))
    shape = rng.integers(1, 9, 3) + rng.permutation([0, 2, 2])
    field = ndimage.gaussian_filter(rng.normal(size=shape), draw(st.sampled_from([0, 1.5])))
    mask = field >= np.quantile(field, draw(st.sampled_from([0, 0.3, 0.7])))
    mask.flat[:2] = True
    image = rng.normal(0, draw(st.sampled_from([40, 400])), shape)
    image.flat[:2] = -30, 30
    return image, mask, rng.uniform(0.5, 4, 3)


def assert_family(family, expected, image, mask, spacing):
    actual = radiomics(image, mask, spacing=spacing)
    actual = {name: value for name, value in actual.items() if name.startswith(family)}
    expected = {f"{family}_{name}": value for name, value in expected.items()}
    assert actual == pytest.approx(expected, rel=1e-6, abs=1e-6)


def compute_entropy(p):
    return stats.entropy(np.ravel(p), base=2)


def compute_gray_levels(image, mask):
    return np.where(mask, image // 25 - image[mask].min() // 25 + 1, 0).astype(int)


@pytest.mark.filterwarnings("ignore:Setting the shape:DeprecationWarning:skimage")
@given(draw_region())
def test_shape_equals_that_of_the_explicit_mesh(region):
    _, mask, spacing = region
    vertices, faces, *_ = marching_cubes(~np.pad(mask, 1), 0.5, method="lorensen")
    vertices = vertices * spacing
    volume, area = abs(np.linalg.det(vertices[faces]).sum()) / 6, mesh_surface_area(vertices, faces)
    distances = pdist(vertices)
    covariance = np.cov(np.argwhere(mask) * spacing, rowvar=False)
    least, minor, major = 4 * np.sqrt(np.linalg.eigvalsh(covariance).clip(0))
    expected = {
        "mesh_volume": volume,
        "voxel_volume": mask.sum() * spacing.prod(),
        "surface_area": area,
        "surface_volume_ratio": area / volume,
        "sphericity": (36 * np.pi * volume**2) ** (1 / 3) / area,
        "maximum_3d_diameter": distances.max(),
        **{
            f"maximum_2d_diameter_{plane}": distances[pdist(vertices[:, [axis]]) == 0].max()
            for axis, plane in enumerate(["slice", "column", "row"])
        },
        "major_axis_length": major,
        "minor_axis_length": minor,
        "least_axis_length": least,
        "elongation": minor / major,
        "flatness": least / major,
    }
    assert_family("shape", expected, *region)


@given(draw_region())
def test_first_order_follows_the_definitions(region):
    image, mask, spacing = region
    x = image[mask]
    p10, p90 = np.percentile(x, [10, 90])
    central_values, p = (
        x[(p10 <= x) & (x <= p90)],
        np.bincount(compute_gray_levels(image, mask)[mask]) / x.size,
    )
    expected = {
        "minimum": x.min(),
        "10_percentile": p10,
        "median": np.median(x),
        "90_percentile": p90,
        "maximum": x.max(),
        "range": np.ptp(x),
        "interquartile_range": stats.iqr(x),
        "mean": x.mean(),
        "variance": x.var(),
        "skewness": stats.skew(x),
        "kurtosis": stats.kurtosis(x, fisher=False),
        "mean_absolute_deviation": np.abs(x - x.mean()).mean(),
        "robust_mean_absolute_deviation": np.abs(central_values - central_values.mean()).mean(),
        "energy": x @ x,
        "total_energy": x @ x * spacing.prod(),
        "root_mean_squared": np.sqrt(x @ x / x.size),
        "entropy": compute_entropy(p),
        "uniformity": p @ p,
    }
    assert_family("firstorder", expected, *region)


def compute_reference_glcm(first, second, n_levels):
    """Return the GLCM features of voxel pairs with the gray levels `first` and `second`."""
    i, j = np.r_[first, second], np.r_[second, first]
    p = pd.crosstab(i, j, normalize=True).to_numpy()
    marginal, k, centered = p.sum(axis=0), np.abs(i - j), i + j - 2 * i.mean()
    is_flat, information = len(p) == 1, max(2 * compute_entropy(marginal) - compute_entropy(p), 0)
    q = (p / marginal[:, None]) @ (p / marginal).T
    return {
        "joint_energy": np.sum(p**2),
        "contrast": np.mean(k**2),
        "correlation": 1 if is_flat else np.corrcoef(i, j)[0, 1],
        "sum_squares": i.var(),
        "idm": np.mean(1 / (1 + k**2)),
        "sum_average": np.mean(i + j),
        "cluster_tendency": np.mean(centered**2),
        "sum_entropy": compute_entropy(np.bincount(i + j)),
        "joint_entropy": compute_entropy(p),
        "difference_variance": k.var(),
        "difference_entropy": compute_entropy(np.bincount(k)),
        "imc1": 0 if is_flat else -information / compute_entropy(marginal),
        "imc2": np.sqrt(1 - np.exp(-2 * information)),
        "joint_average": i.mean(),
        "autocorrelation": np.mean(i * j),
        "cluster_shade": np.mean(centered**3),
        "cluster_prominence": np.mean(centered**4),
        "difference_average": k.mean(),
        "id": np.mean(1 / (1 + k)),
        "idn": np.mean(1 / (1 + k / n_levels)),
        "idmn": np.mean(1 / (1 + (k / n_levels) ** 2)),
        "inverse_variance": np.sum(1 / k[k > 0] ** 2) / k.size,
        "maximum_probability": p.max(),
        "mcc": 1 if is_flat else np.sqrt(np.sort(np.abs(np.linalg.eigvals(q)))[-2]),
    }


@pytest.mark.slow
@given(draw_region())
def test_cooccurrence_follows_the_definitions(region):
    levels, rows = np.pad(compute_gray_levels(*region[:2]), 1), []
    for offset in list(product((-1, 0, 1), repeat=3))[:13]:
        other = np.roll(levels, offset, (0, 1, 2))
        if (both := (levels > 0) & (other > 0)).any():
            rows.append(compute_reference_glcm(levels[both], other[both], levels.max()))
    assert_family("glcm", pd.DataFrame(rows).mean().to_dict(), *region)


@pytest.fixture
def tumor():
    """Return a synthetic image, and an ellipsoid within it."""
    z, y, x = np.ogrid[-5:6, -10:11, -15:16]
    mask = (z / 3) ** 2 + (y / 8) ** 2 + (x / 12) ** 2 < 1
    return np.random.default_rng(0).integers(0, 250, mask.shape), mask


def test_every_form_of_one_region_gives_the_same_values(tumor, tmp_path):
    image, mask = tumor
    spacing, copies = (4, 2, 0.5), (image.copy(), mask.copy())
    expected = radiomics(image, mask, spacing=spacing)
    for arrays in (
        (image.astype(np.uint8), mask * 4),
        (image.astype(">f4"), mask * -1.0),
        (np.asfortranarray(image), np.asfortranarray(mask)),
        (np.pad(np.where(mask, image, np.nan), 3), np.pad(mask, 3)),
        (image.tolist(), mask.tolist()),
    ):
        assert radiomics(*arrays, spacing=spacing) == expected
    images = [sitk.GetImageFromArray(array.astype(np.int16)) for array in tumor]
    for name, each in zip("ab", images, strict=True):
        each.SetSpacing(spacing[::-1])
        sitk.WriteImage(each, tmp_path / f"{name}.nii.gz")
    assert radiomics(*images) == radiomics(images[0], mask) == expected
    assert radiomics(tmp_path / "a.nii.gz", str(tmp_path / "b.nii.gz")) == expected
    assert radiomics(images[0], images[1][2:, 1:, 1:]) == expected  # a cropped grid
    np.testing.assert_equal(tumor, copies)


@given(draw_region())
def test_reversing_the_axes_only_swaps_two_diameters(region):
    image, mask, spacing = region
    expected = radiomics(image, mask, spacing=spacing)
    actual = radiomics(image.T, mask.T, spacing=spacing[::-1])
    first, last = "shape_maximum_2d_diameter_slice", "shape_maximum_2d_diameter_row"
    actual[first], actual[last] = actual[last], actual[first]
    assert actual == pytest.approx(expected, rel=1e-9, abs=1e-6)


def test_one_voxel_and_a_flat_region_give_the_documented_values(tumor):
    expected = {"glcm_correlation": 1, "glcm_mcc": 1, "glcm_imc1": 0, "glcm_contrast": 0}
    expected |= {"firstorder_skewness": 0, "firstorder_kurtosis": 0, "firstorder_entropy": 0}
    expected |= {"ngtdm_coarseness": 1e6, "ngtdm_busyness": 0, "glszm_zone_entropy": 0}
    single_voxel, flat = (
        radiomics(np.full(mask.shape, 0.1), mask, spacing=2)
        for mask in (np.ones((1, 1, 1)), tumor[1])
    )
    for values in (single_voxel, flat):
        assert np.isfinite(list(values.values())).all()
        assert {name: values[name] for name in expected} == expected
    assert single_voxel["shape_mesh_volume"] == pytest.approx(8 / 6)  # an octahedron
    assert single_voxel["shape_elongation"] == single_voxel["shape_flatness"] == 1
    assert flat["glszm_large_area_emphasis"] == tumor[1].sum() ** 2


def test_one_slice_and_isolated_voxels_yield_finite_values(tumor):
    image, mask = tumor
    one_slice = radiomics(image[5:6], mask[5:6], spacing=1)
    isolated = radiomics([[[0, 0, 100]]], [[[1, 0, 1]]], spacing=1)
    assert np.isfinite([*one_slice.values(), *isolated.values()]).all()
    assert one_slice["shape_least_axis_length"] == one_slice["shape_flatness"] == 0
    assert (isolated["glcm_contrast"], isolated["glrlm_run_percentage"]) == (0, 1)


def test_invalid_input_error_names_the_problem(tumor):
    image, mask = tumor
    for arguments, options, message in [
        ((image, mask & False), {}, "the mask is empty"),
        ((image[:0], mask[:0]), {}, "the mask is empty"),
        ((np.where(image == 7, np.nan, image), mask), {}, r"\d+ of the mask's .* NaN"),
        ((np.where(image == 7, np.inf, image), mask), {}, "NaN or infinite"),
        ((image, mask * 0.5), {}, "Threshold it"),
        ((image, np.where(mask, 1, np.nan)), {}, "must contain integers"),
        ((image, mask.T), {}, r"mask has shape \(31, 21, 11\), and the image \(11, 21, 31\)"),
        ((image[5], mask[5]), {}, r"image\[None\]"),
        ((image * 1j, mask), {}, "real numbers"),
        ((image * 1e12, mask), {}, "limit is 1,024.*raise bin_width"),
        (tumor, {"bin_width": 0}, "bin_width must be"),
        (tumor, {"spacing": None}, "Provide spacing="),
        (tumor, {"spacing": (1, 1)}, "one number or three"),
        (tumor, {"spacing": (1, 1, -1)}, "spacing must be"),
        ((sitk.GetImageFromArray(image), mask), {}, "spacing is for arrays"),
    ]:
        with pytest.raises(ValueError, match=message):
            radiomics(*arguments, **{"spacing": 1} | options)


def test_z_scores_at_the_default_bin_width_warn(tumor):
    with pytest.warns(UserWarning, match="at most two gray levels"):
        radiomics(stats.zscore(tumor[0], axis=None), tumor[1], spacing=1)


def test_reversed_spacing_warns(tumor):
    image, mask = (array[..., :21] for array in tumor)
    radiomics(image, mask, spacing=(6.5, 0.8, 0.8))
    with pytest.warns(UserWarning, match="looks reversed"):
        radiomics(image, mask, spacing=(0.8, 0.8, 6.5))
    with pytest.warns(UserWarning, match="looks reversed"):
        radiomics(image.T, mask.T, spacing=(6.5, 0.8, 0.8))


def test_memory_is_proportional_to_the_bounding_box(tumor):
    radiomics(*tumor, spacing=1)
    image, mask = (np.pad(array.astype(np.int16), 80) for array in tumor)
    tracemalloc.start()
    radiomics(image, mask, spacing=1)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < image.size / 10
