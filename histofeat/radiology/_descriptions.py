"""Descriptions of the radiomic features, by family and feature name."""

from histofeat.features import (
    describe_cooccurrence_statistics,
    describe_run_statistics,
    describe_tone_statistics,
    describe_zone_statistics,
)

from ._glcm import RADIOMICS_NAMES

SEQUENCE_LABELS = {"t1": "T1", "t1c": "T1c", "t1ce": "T1ce", "t2": "T2", "flair": "FLAIR"}

_SHAPE = {
    "mesh_volume": "tumor volume (mm³)",
    "voxel_volume": "tumor volume (mm³, by voxel count)",
    "surface_area": "tumor surface area (mm²)",
    "surface_volume_ratio": "small or irregular tumor (ratio of surface to volume)",
    "sphericity": "tumor roundness (sphericity)",
    "maximum_3d_diameter": "greatest tumor diameter (mm)",
    **{
        f"maximum_2d_diameter_{plane}": f"greatest tumor diameter within a {plane} (mm)"
        for plane in ("slice", "column", "row")
    },
    "major_axis_length": "tumor length (mm)",
    "minor_axis_length": "tumor width (mm)",
    "least_axis_length": "tumor thickness (mm)",
    "elongation": "tumor width relative to its length (1 is not elongated)",
    "flatness": "tumor thickness relative to its length (1 is not flat)",
}
_FIRST_ORDER = {
    "minimum": "signal of the darkest voxel",
    "10_percentile": "signal of the dark parts (percentile 10)",
    "median": "typical signal (median)",
    "90_percentile": "signal of the bright parts (percentile 90)",
    "maximum": "signal of the brightest voxel",
    "range": "span of the signal (maximum minus minimum)",
    "interquartile_range": "heterogeneous signal (interquartile range)",
    "mean": "average signal",
    "variance": "heterogeneous signal (variance)",
    "skewness": "more bright than dark outliers (skewness)",
    "kurtosis": "outlying signal (kurtosis)",
    "mean_absolute_deviation": "heterogeneous signal (mean absolute deviation)",
    "robust_mean_absolute_deviation": "heterogeneous signal (robust mean absolute deviation)",
    "energy": "large tumor with a strong signal (sum of squares)",
    "total_energy": "large tumor with a strong signal (sum of squares times voxel volume)",
    "root_mean_squared": "signal strength (root mean square)",
    "entropy": "variety of signal (histogram entropy)",
    "uniformity": "homogeneous signal (histogram uniformity)",
}
_COOCCURRENCE = {
    **{
        RADIOMICS_NAMES.get(name, name): description
        for name, description in describe_cooccurrence_statistics().items()
    },
    "joint_average": "overall bright tone (co-occurrence joint average)",
    "autocorrelation": "contiguous bright areas (co-occurrence autocorrelation)",
    "cluster_shade": "more bright than dark patches (cluster shade)",
    "cluster_prominence": "patches of extreme signal (cluster prominence)",
    "difference_average": "rough texture (mean difference between adjacent voxels)",
    "id": "smooth texture (inverse difference)",
    "idn": "smooth texture (normalized inverse difference)",
    "idmn": "smooth texture (normalized inverse difference moment)",
    "inverse_variance": "gradual changes in signal (inverse variance)",
    "maximum_probability": "one dominant pattern (maximum co-occurrence probability)",
    "mcc": "predictable texture (maximal correlation coefficient)",
}
_DEPENDENCE = {
    **{
        f"{size}_dependence{level}_emphasis": (
            f"{texture}{tone} areas ({size} dependence{level.replace('_', ' ')} emphasis)"
        )
        for size, texture in [("small", "speckled"), ("large", "smooth")]
        for level, tone in [("", ""), ("_low_gray_level", " dark"), ("_high_gray_level", " bright")]
    },
    "low_gray_level_emphasis": "dark areas (low gray level emphasis)",
    "high_gray_level_emphasis": "bright areas (high gray level emphasis)",
    "gray_level_non_uniformity": "many voxels of one signal (gray level non-uniformity)",
    "gray_level_variance": "heterogeneous signal (gray level variance)",
    "dependence_non_uniformity": "large volume of one smoothness (dependence non-uniformity)",
    "dependence_non_uniformity_normalized": (
        "consistent smoothness (normalized dependence non-uniformity)"
    ),
    "dependence_variance": "mix of smooth and speckled areas (dependence variance)",
    "dependence_entropy": "variety of textures (dependence entropy)",
}
FEATURE_DESCRIPTIONS = {
    f"{family}_{name}": description
    for family, descriptions in {
        "shape": _SHAPE,
        "firstorder": _FIRST_ORDER,
        "glcm": _COOCCURRENCE,
        "glrlm": describe_run_statistics(),
        "glszm": describe_zone_statistics(),
        "gldm": _DEPENDENCE,
        "ngtdm": describe_tone_statistics(),
    }.items()
    for name, description in descriptions.items()
}
