import io
import sys
import threading
import tracemalloc
from functools import partial

import joblib
import numpy as np
import pytest
from sklearn.exceptions import NotFittedError

from histofeat._utils import _parallel
from histofeat.features import (
    LBP,
    ColorDissimilarity,
    ColorStats,
    Extractor,
    FeatureSet,
    Gabor,
    Haralick,
    Tamura,
)
from histofeat.io import Tile


class FunctionExtractor(Extractor):
    def __init__(self, function, n_jobs=None):
        self.function = function
        self.n_jobs = n_jobs

    def feature_names(self):
        return ["value"]

    def extract(self, image):
        return self.function(image)


class Centered(Extractor):
    version = 1

    def fit(self, X, y=None):
        self.mean_ = np.mean([np.asarray(Tile(image)) for image in X])
        return self

    def feature_names(self):
        return ["excess"]

    def extract(self, image):
        return image.rgb.mean() - self.mean_


def test_user_defined_fit_is_called_and_keys_the_cache(images):
    for extractor in (Centered(), FeatureSet([("centered", Centered())])):
        for subset in (images[:3], images):
            assert extractor.fit_transform(subset).mean() == pytest.approx(0, abs=1e-9)


def test_two_jobs_run_concurrently(images):
    barrier = threading.Barrier(2, timeout=20)
    arrival_indices = FunctionExtractor(lambda _: barrier.wait(), n_jobs=2).transform(images[:2])
    assert sorted(arrival_indices.ravel()) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("backend", ["loky", "multiprocessing"])
def test_process_backends_return_the_same_result(files, backend):
    with joblib.parallel_config(backend=backend):
        table = Haralick(n_jobs=2, cache=False).transform(files)
    np.testing.assert_array_equal(table, Haralick().transform(files))


def test_error_in_user_code_names_the_image(files):
    with pytest.raises(ZeroDivisionError, match=r"Row 0 \(.*tile0\.png"):
        FunctionExtractor(lambda _: 1 / 0).transform(files)
    with pytest.raises(ValueError, match="returned 2 values for 1 column"):
        FunctionExtractor(lambda _: [1, 2]).transform(files)


def test_progress_is_shown_on_a_terminal(images, monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.delenv("TQDM_DISABLE", raising=False)
    monkeypatch.setattr(sys, "stderr", Terminal())
    Haralick(cache=False).transform(images[:0])
    assert sys.stderr.getvalue() == ""
    monkeypatch.setattr(_parallel, "_PROGRESS_DELAY", 0)
    Haralick(cache=False).transform(images)
    assert "Haralick" in sys.stderr.getvalue()


def test_pixels_are_not_retained(files, images):
    transform = partial(ColorStats(cache=False).transform, files * 100)
    transform()
    tracemalloc.start()
    transform()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100 * images[0].nbytes  # the 800 images would take eight times this


def test_scales_beyond_the_tolerance_raise(images):
    fine, similar, coarse = (Tile(images[0], mpp) for mpp in (0.23, 0.25, 0.5))
    assert len(Haralick().transform([fine, similar])) == 2
    assert len(ColorStats().transform([fine, coarse])) == 2
    with pytest.raises(ValueError, match=r"0\.23 µm/px \(row 0.*Rescale\(mpp=0\.5\)"):
        Haralick().transform([fine, coarse])
    with pytest.raises(ValueError, match=r"the training images.*Rescale"):
        FeatureSet([("lbp", LBP())]).fit([fine]).transform([coarse])


def test_stateful_extractor_must_be_fitted(images):
    with pytest.raises(NotFittedError):
        ColorDissimilarity().transform(images)


@pytest.mark.parametrize(
    ("extractor", "message"),
    [
        (Haralick(levels=257), "levels"),
        (Haralick(distances=[1, 1]), "distances"),
        (Haralick(distances=0), "distances"),
        (Haralick(channels="dab"), "channels must be one of"),
        (Haralick(channels=["rgb", "red"]), "without duplicates"),
        (Haralick(pyramid=-1), "pyramid"),
        (Haralick(mask=np.ones((4, 4))), "mask must be a segmenter"),
        (Haralick(cache=3), "cache"),
        (LBP(scales=(8, 1)), "list of \\(points, radius\\)"),
        (LBP(scales=[(24, 3)], method="plain"), "2 to 16"),
        (Gabor(frequencies=[4]), "cycles per pixel"),
        (Tamura(filters=Gabor(channels="rgb")), "Tamura itself"),
        (ColorDissimilarity(alpha=0), "alpha"),
    ],
)
def test_invalid_parameter_raises_before_any_image_is_read(extractor, message):
    with pytest.raises(ValueError, match=message):
        extractor.fit_transform(["no such file.png"])
