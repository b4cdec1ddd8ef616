"""Runs on a local Dask cluster, and runs that are killed or share a cache directory."""

import logging
import os
import signal
import subprocess
import sys

import joblib
import numpy as np
import pytest
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline

from histofeat.bags import BagPooling, PerTile
from histofeat.evaluation import evaluate, map_slide
from histofeat.exceptions import ImageReadError
from histofeat.features import ColorStats, Extractor, Haralick, clear_cache
from histofeat.io import Region
from histofeat.preprocessing import MacenkoNormalizer, TileSampler

pytestmark = pytest.mark.slow

distributed = pytest.importorskip("distributed")

SLOW_SCRIPT = """
import sys, time
from histofeat.features import Extractor

class Slow(Extractor):
    version = 1

    def feature_names(self):
        return ["mean"]

    def extract(self, image):
        print("extracting", flush=True)
        time.sleep(0.1)
        return image.rgb.mean()

print(Slow(cache=sys.argv[1]).transform(sys.argv[2:]).ravel().tolist())
"""


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "silence_logs": logging.CRITICAL}
    with (
        distributed.LocalCluster(
            host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def test_cluster_results_equal_local_results(client, synthetic, monkeypatch):
    patients = synthetic.by_patient()
    tiles = make_pipeline(MacenkoNormalizer(), Haralick())
    model = make_pipeline(TileSampler(128, n_tiles=6), PerTile(tiles), BagPooling(), GaussianNB())
    training = TileSampler(128, n_tiles=8).transform(synthetic.X[:1])[0]
    classifier = make_pipeline(ColorStats(), GaussianNB()).fit(training, [0, 1] * 4)

    def run_evaluation():
        clear_cache()
        slide_map = map_slide(classifier, synthetic.X[1], size=128)
        return evaluate(model, patients.X, patients.y).scores, slide_map.probabilities

    expected = run_evaluation()
    local_reads, read = [], Region.read
    monkeypatch.setattr(Region, "read", lambda region: local_reads.append(region) or read(region))
    with joblib.parallel_config(backend="dask"):
        for remote, local in zip(run_evaluation(), expected, strict=True):
            np.testing.assert_array_equal(remote, local)
    assert len(local_reads) <= 2  # a single overview is read locally


def test_error_fields_survive_the_cluster(client, files):
    files[3].write_bytes(b"not an image")
    with joblib.parallel_config(backend="dask"), pytest.raises(ImageReadError) as caught:
        Haralick().transform(files)
    assert (caught.value.row, caught.value.source) == (3, str(files[3]))


def test_result_survives_a_killed_worker(client, files, images, tmp_path):
    marker, fatal_sum = tmp_path / "killed", images[5].sum()

    class WorkerKiller(Extractor):
        def feature_names(self):
            return ["sum"]

        def extract(self, image):
            if image.rgb.sum() == fatal_sum and not marker.exists():
                marker.touch()
                os.kill(os.getpid(), signal.SIGKILL)
            return image.rgb.sum()

    with joblib.parallel_config(backend="dask"):
        table = WorkerKiller().transform(files * 3)
    assert marker.exists()
    assert table.ravel().tolist() == [image.sum() for image in images] * 3


def test_killed_run_resumes_and_writers_share_a_directory(files, images, tmp_path):
    def start_run(directory):
        command = [sys.executable, "-c", SLOW_SCRIPT, tmp_path / directory, *files]
        return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)

    with start_run("resumed") as process:
        for _ in range(4):
            process.stdout.readline()
        process.kill()
    entry_count = len([entry for entry in tmp_path.glob("resumed/*/*") if not entry.suffix])
    assert entry_count >= 3
    outputs = [
        run.communicate()[0].splitlines()
        for run in [start_run("resumed"), start_run("shared"), start_run("shared")]
    ]
    assert outputs[0].count("extracting") == len(files) - entry_count
    assert {output[-1] for output in outputs} == {str([float(image.mean()) for image in images])}
