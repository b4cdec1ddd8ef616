import numpy as np
import pytest

from histofeat import features
from histofeat.exceptions import ParameterError


@pytest.mark.parametrize(
    ("extractor", "parameter"),
    [
        (features.CellGraph(radii=0), "radii"),
        (features.ColorDissimilarity(alpha=0), "alpha"),
        (features.ColorDissimilarity(bins=1), "bins"),
        (features.Gabor(n_orientations=0), "n_orientations"),
        (features.Haralick(distances=[1, 0]), "distances"),
        (features.LBPDissimilarity(scales=[8]), "scales"),
        (features.NucleiMorphometry(columns="size"), "columns"),
        (features.PFTAS(pyramid=13), "pyramid"),
        (features.Tamura(filters=features.Gabor(frequencies=2)), "frequencies"),
        (features.ToneDifference(empty_value="0"), "empty_value"),
        (features.Zoom(features.LBP(method="other")), "method"),
    ],
    ids=repr,
)
@pytest.mark.parametrize("method", ["fit", "transform", "get_feature_names_out"])
def test_public_methods_validate_parameters(extractor, parameter, method):
    with pytest.raises(ParameterError) as caught:
        getattr(extractor, method)([])
    assert caught.value.parameter == parameter


@pytest.mark.parametrize(
    ("function", "parameter", "value"),
    [
        (features.haralick, "levels", 1),
        (features.haralick, "distance", 0),
        (features.haralick, "empty_value", None),
        (features.lbp_histogram, "points", 33),
        (features.lbp_histogram, "radius", 0),
        (features.lbp_histogram, "method", "other"),
        (features.tamura, "edge_threshold", -1),
    ],
)
def test_array_functions_name_their_own_parameters(function, parameter, value):
    with pytest.raises(ParameterError) as caught:
        function(np.eye(8), **{parameter: value})
    assert caught.value.parameter == parameter


def test_user_checks_in_feature_names_run_during_fit():
    class Validating(features.Extractor):
        def feature_names(self):
            raise ValueError("limit must be positive")

    with pytest.raises(ValueError, match="limit must be positive"):
        Validating().fit(["missing.png"])
