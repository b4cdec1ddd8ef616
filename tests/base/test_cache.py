import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from sklearn.base import clone

from histofeat._cache import MemoryStore
from histofeat.features import ColorDissimilarity, ColorHistogram, ColorStats, Extractor, Haralick


class Brightness(Extractor):
    def __init__(self, gain=1):
        self.gain = gain

    def feature_names(self):
        return ["brightness"]

    def extract(self, image):
        return self.gain * np.asarray(image).mean()


class Versioned(Brightness):
    version = 1


class Overriding(Versioned):
    def extract(self, image):
        return 0


@pytest.fixture(params=["memory", "disk"])
def cache(request, tmp_path):
    return True if request.param == "memory" else tmp_path / "cache"


@pytest.mark.slow
def test_hit_survives_clone_and_reads_no_pixels(files, reads, cache):
    extractor = Haralick(cache=cache)
    first = extractor.fit_transform(files[:5])
    second = clone(extractor).set_params(n_jobs=2).set_output(transform="pandas").transform(files)
    np.testing.assert_array_equal(second[:5], first)
    assert sorted(reads) == sorted(map(str, files))


def test_cache_off_reads_each_time(files, reads):
    for _ in range(2):
        Haralick(cache=False).transform(files)
    assert len(reads) == 2 * len(files)


def test_rewritten_file_misses_despite_equal_size_and_time(tmp_path, cache):
    path = tmp_path / "tile.bmp"
    for value in range(10):
        cv2.imwrite(str(path), np.full((4, 4), value, np.uint8))
        os.utime(path, (1e9, 1e9))
        assert ColorStats(cache=cache).transform([path])[0, 0] == value


def test_mutated_array_misses(cache):
    image = np.zeros((4, 4), np.uint8)
    assert ColorStats(cache=cache).transform([image])[0, 0] == 0
    image[0, 0] = 16
    assert ColorStats(cache=cache).transform([image])[0, 0] == 1


def test_mutating_a_result_does_not_change_the_cache(images):
    expected = Haralick(cache=False).transform(images)
    Haralick().transform(images)[:] = 0
    np.testing.assert_array_equal(Haralick().transform(images), expected)


def test_other_parameters_miss(images, cache):
    Haralick(cache=cache).transform(images)
    expected = Haralick(levels=8, cache=False).transform(images)
    np.testing.assert_array_equal(Haralick(levels=8, cache=cache).transform(images), expected)


def test_learned_features_reuse_cached_histograms(files, reads):
    ColorHistogram().transform(files)
    first = ColorDissimilarity(n_clusters=2).fit(files[:4]).transform(files)
    second = ColorDissimilarity(n_clusters=2).fit(files[4:]).transform(files)
    assert len(reads) == len(files)
    assert not np.allclose(first, second)


@pytest.mark.parametrize(
    ("family", "read_count"), [(Brightness, 2), (Versioned, 1), (Overriding, 2)]
)
def test_user_class_is_cached_only_if_it_declares_a_version(files, reads, family, read_count):
    family().transform(files)
    family().transform(files)
    assert len(reads) == read_count * len(files)


def test_new_version_misses(files, reads, monkeypatch):
    Versioned().transform(files)
    monkeypatch.setattr(Versioned, "version", 2)
    Versioned().transform(files)
    assert len(reads) == 2 * len(files)


def test_function_key_includes_its_closure(files, reads):
    def make_threshold_mask(limit, version):
        def mask(image):
            return image[..., 0] < limit

        mask.version = version
        return mask

    results = [
        Haralick(mask=make_threshold_mask(limit, 1)).transform(files) for limit in (150, 250, 150)
    ]
    assert len(reads) == 2 * len(files)
    assert not np.allclose(results[0], results[1])
    for _ in range(2):
        Haralick(mask=make_threshold_mask(150, None)).transform(files)
    assert len(reads) == 4 * len(files)


@pytest.mark.slow
def test_disk_cache_is_shared_between_processes(files, reads, tmp_path):
    script = (
        "import sys, histofeat as h; h.features.Haralick(cache=sys.argv[1]).transform(sys.argv[2:])"
    )
    subprocess.run([sys.executable, "-c", script, tmp_path / "cache", *files], check=True)
    Haralick(cache=tmp_path / "cache").transform(files)
    assert reads == []


def test_failed_run_resumes(files, reads, tmp_path):
    original_content = files[5].read_bytes()
    files[5].write_bytes(b"")
    with pytest.raises(ValueError, match="Row 5"):
        Haralick(cache=tmp_path / "cache").transform(files)
    files[5].write_bytes(original_content)
    reads.clear()
    Haralick(cache=tmp_path / "cache").transform(files)
    assert reads == [str(file) for file in files[5:]]


def test_corrupt_or_swapped_entries_are_recomputed(images, tmp_path):
    expected = Haralick(cache=tmp_path).transform(images)
    entries = sorted(tmp_path.glob("*/*"))
    contents = [entry.read_bytes() for entry in entries]
    corrupt_contents = [b"", contents[1][:-8], contents[2][:-1] + b"\xff", contents[4]]
    for entry, content in zip(entries, corrupt_contents, strict=False):
        entry.write_bytes(content)
    np.testing.assert_array_equal(Haralick(cache=tmp_path).transform(images), expected)
    assert [entry.read_bytes() for entry in entries] == contents


def test_full_disk_warns_and_returns_the_result(images, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "replace", raise_disk_full)
    with pytest.warns(RuntimeWarning, match="No space left"):
        table = Haralick(cache=tmp_path).transform(images)
    np.testing.assert_array_equal(table, Haralick(cache=False).transform(images))
    assert not list(tmp_path.glob("*/*"))


def test_memory_store_evicts_the_least_recently_used():
    store = MemoryStore(limit=30_000)
    for key in (b"a", b"b", b"c"):
        store.put(key, np.zeros(1000))
    store.get(b"a")
    store.put(b"d", np.zeros(1000))
    assert [store.get(key) is not None for key in (b"a", b"b", b"c", b"d")] == [1, 0, 1, 1]


def test_memory_store_skips_an_entry_above_its_limit():
    store = MemoryStore(limit=30_000)
    store.put(b"small", np.zeros(1000))
    store.put(b"large", np.zeros(4000))
    assert store.get(b"large") is None
    assert store.get(b"small") is not None


class Columns(Extractor):
    version = 1

    def __init__(self, values):
        self.values = values

    def feature_names(self):
        return ["first", "second"]

    def extract(self, image):
        return np.loadtxt(self.values) if isinstance(self.values, str) else [*self.values.values()]


def test_key_includes_dict_order_and_referenced_file(images, tmp_path):
    for values in ({"a": 1, "b": 2}, {"b": 2, "a": 1}):
        assert Columns(values).transform(images)[0].tolist() == [*values.values()]
        np.savetxt(tmp_path / "weights.txt", [*values.values()])
        assert Columns(str(tmp_path / "weights.txt")).transform(images)[0].tolist() == [
            *values.values()
        ]


def test_edited_method_misses_even_with_its_old_version(images, monkeypatch):
    Versioned().transform(images)
    for value in (1, 2):
        body = (lambda self, image: 1) if value == 1 else (lambda self, image: 2)
        monkeypatch.setattr(Versioned, "extract", body)
        assert (Versioned().transform(images) == value).all()
