"""The same pixels in two file formats are found, with few files decoded."""

import numpy as np
import pytest
from PIL import Image

from histofeat.datasets import load_cohort
from histofeat.exceptions import CohortError
from histofeat.io import Tile


def load_files(paths):
    rows = "".join(f"{path},P{index},x\n" for index, path in enumerate(paths))
    (table := paths[0].with_name("cohort.csv")).write_text("path,patient,label\n" + rows)
    return load_cohort(table)


@pytest.mark.parametrize("size", [(5, 9), (37, 50), (300, 400)])
@pytest.mark.parametrize("copy_suffix", [".tif", ".png"])
@pytest.mark.parametrize(
    ("suffix", "mode", "options"),
    [
        (".bmp", "RGB", {}),
        (".webp", "RGB", {"lossless": True}),
        (".jpg", "RGB", {"quality": 100, "subsampling": 0}),
        (".jpg", "RGB", {"subsampling": 2}),
        (".jpg", "RGB", {"progressive": True}),
        (".jpg", "L", {}),
    ],
)
def test_converted_copy_is_rejected(suffix, mode, options, copy_suffix, size, make_image, tmp_path):
    paths = [tmp_path / f"tile{seed}{suffix}" for seed in range(3)]
    for seed, path in enumerate(paths):
        Image.fromarray(make_image(seed, *size)).convert(mode).save(path, **options)
    pixels, copy_path = np.array(Tile(paths[1])), tmp_path / f"copy{copy_suffix}"
    Image.fromarray(pixels).save(copy_path)
    with pytest.raises(CohortError, match="one image has the patient") as error:
        load_files([*paths, copy_path])
    assert error.value.patients == ("P1", "P3")
    pixels[-1, -1, 0] ^= 1
    Image.fromarray(pixels).save(copy_path)
    assert len(load_files([*paths, copy_path])) == 4


@pytest.mark.parametrize("mode", ["RGB", "RGBA", "P", "L"])
def test_png_is_recognized_as_a_slide_file(mode, files, write_slide):
    Image.open(files[0]).convert(mode).save(files[0])
    with pytest.raises(CohortError, match="one image has the patient"):
        load_files([*files, write_slide(np.asarray(Tile(files[0])))])


def test_one_tiff_does_not_make_every_png_be_decoded(files, make_image, reads):
    Image.fromarray(make_image(99)).save(tiff_path := files[0].with_name("other.tif"))
    assert len(load_files([*files, tiff_path])) == 9
    assert reads == [str(tiff_path)]


def test_image_kinds_are_detected_once_per_file(files, make_image, write_slide):
    cohort = load_files([files[0], write_slide(make_image(99)), files[1]])
    files[1].unlink()
    assert cohort.image_kinds.tolist() == ["tile", "slide", None]
    files[0].unlink()
    assert cohort.subset([1, 0]).image_kinds.tolist() == ["slide", "tile"]
