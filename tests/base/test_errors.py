import pickle

import joblib
import numpy as np
import pytest

from histofeat import _utils
from histofeat.exceptions import (
    HistofeatError,
    ImageReadError,
    ParameterError,
    ScaleMismatchError,
    UnknownScaleError,
)
from histofeat.features import Haralick
from histofeat.io import Slide, Tile
from histofeat.preprocessing import Rescale


@pytest.mark.parametrize(
    ("check", "arguments", "parameter"),
    [
        (_utils.check_integer, ("size", 1.5, 0), "size"),
        (_utils.check_number, ("spacing (in mm)", 9, 0, 8), "spacing"),
        (_utils.check_positive, ("mpp", 0), "mpp"),
        (_utils.check_seed, (None,), "random_state"),
        (_utils.check_empty_value, ("0",), "empty_value"),
        (_utils.check_flag, ("register", "no"), "register"),
        (_utils.check_choice, ("format", "gif", ["png"]), "format"),
        (_utils.check_distinct_values, ("channels", [1, 1]), "channels"),
    ],
)
def test_invalid_value_names_its_parameter(check, arguments, parameter):
    with pytest.raises(ParameterError, match=parameter) as caught:
        check(*arguments)
    assert caught.value.parameter == parameter


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_read_error_has_its_fields_in_any_worker(files, backend):
    files[2].write_bytes(b"not an image")
    with joblib.parallel_config(backend), pytest.raises(ImageReadError) as caught:
        Haralick(n_jobs=2).transform(files)
    error = caught.value
    assert (error.row, error.source) == (2, str(files[2]))
    assert str(error) == f"Row 2 ({files[2]}): {error.reason}"
    assert files[2].name not in error.reason


@pytest.mark.parametrize("read", [Slide, lambda path: np.asarray(Tile(path))])
def test_read_error_names_its_source_once(files, read):
    files[0].write_bytes(b"not an image")
    with pytest.raises(ImageReadError) as caught:
        read(files[0])
    assert str(caught.value) == f"{files[0]}: {caught.value.reason}"


@pytest.mark.parametrize(
    ("error", "expected_type", "expected_reason"),
    [
        (ValueError("invalid."), HistofeatError, "t1c: invalid."),
        (ParameterError("invalid.", parameter="size"), ParameterError, "t1c: invalid."),
        (FileNotFoundError(2, "No such file", "a.nii"), FileNotFoundError, "t1c: No such file."),
    ],
)
def test_nested_contexts_survive_pickling(error, expected_type, expected_reason):
    with pytest.raises(expected_type) as inner, _utils.add_error_context("P01", "t1c: "):
        raise error
    with pytest.raises(expected_type) as outer:
        _utils.raise_with_context(inner.value, "P01", row=3)
    restored = pickle.loads(pickle.dumps(outer.value))
    assert type(restored) is expected_type
    assert vars(restored) == vars(outer.value)
    assert (restored.reason, restored.source, restored.row) == (expected_reason, "P01", 3)
    assert str(restored) == f"Row 3 (P01): {expected_reason}"


@pytest.mark.parametrize(
    "use_scale",
    [
        lambda path: Tile(path).at(1),
        lambda path: Slide(path).downsample(1),
        lambda path: Rescale(mpp=1).fit_transform([path]),
    ],
)
def test_unknown_scale_names_mpp(files, use_scale):
    with pytest.raises(UnknownScaleError) as caught:
        use_scale(files[0])
    assert (caught.value.parameter, caught.value.source) == ("mpp", str(files[0]))


def test_mixed_scales_raise_scale_mismatch(files):
    with pytest.raises(ScaleMismatchError, match=r"Rescale\(mpp=1\)"):
        Haralick().fit_transform([Tile(files[0], 0.5), Tile(files[1], 1)])
