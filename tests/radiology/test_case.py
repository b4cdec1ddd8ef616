import gzip
import pickle
import struct

import numpy as np
import pandas as pd
import pytest
import SimpleITK as sitk
from sklearn.pipeline import make_pipeline

from histofeat._cache import Measurement, compute_per_row, open_store
from histofeat.bags import PerTile
from histofeat.exceptions import ImageReadError
from histofeat.features import Haralick
from histofeat.preprocessing import TileSampler
from histofeat.radiology import CaseStep, MRICase, as_cases
from histofeat.selection import FisherSelector

VOXELS = np.random.default_rng(0).integers(1, 999, (6, 20, 24)).astype(np.int16)
TUMOR = np.zeros(VOXELS.shape, np.uint8)
TUMOR[2:4, 6:12, 8:16] = 2


def make_volume(voxels=VOXELS, spacing=(1, 1.5, 4), origin=(-10, 5, 30)):
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing(spacing)
    image.SetOrigin(origin)
    return image


def write_volume(path, image=None):
    sitk.WriteImage(make_volume() if image is None else image, str(path), path.suffix == ".gz")
    return path


def write_series(directory, uid="1.2.3", positions=range(6), modify_slice=None):
    """Write slices with names out of position order. `modify_slice` is applied to the third."""
    directory.mkdir(exist_ok=True)
    writer = sitk.ImageFileWriter()
    writer.KeepOriginalImageUIDOn()
    for index, position in enumerate(positions):
        slice_image = make_volume()[:, :, index]
        slice_image.SetMetaData("0008|0060", "MR")
        slice_image.SetMetaData("0020|000e", uid)
        slice_image.SetMetaData("0020|0032", f"-10\\5\\{30 + 4 * position}")
        slice_image.SetMetaData("0020|0037", "1\\0\\0\\0\\1\\0")
        slice_image.SetMetaData("0008|103e", f"scan {uid}")
        if modify_slice and index == 2:
            modify_slice(slice_image)
        writer.SetFileName(str(directory / f"{uid}-{index * 5 % 6}.dcm"))
        writer.Execute(slice_image)
    return directory


def encode_element(group, number, vr, value):
    """Return a DICOM element with an explicit type. A sequence takes a list of items."""
    if vr == "SQ":
        value = b"".join(struct.pack("<HHI", 0xFFFE, 0xE000, len(item)) + item for item in value)
    elif vr == "US":
        value = struct.pack("<H", value)
    elif isinstance(value, str):
        value = value.encode() + (b"\0" if vr == "UI" else b" ") * (len(value) % 2)
    layout = "<HH2s2xI" if vr in ("SQ", "OW") else "<HH2sH"
    return struct.pack(layout, group, number, vr.encode(), len(value)) + value


def write_dicom(path, sop_class, *elements):
    sop_class = f"1.2.840.10008.5.1.4.1.1.{sop_class}"
    meta = encode_element(2, 2, "UI", sop_class) + encode_element(
        2, 0x10, "UI", "1.2.840.10008.1.2.1"
    )
    meta = bytes(128) + b"DICM" + encode_element(2, 0, "UL", struct.pack("<I", len(meta))) + meta
    path.write_bytes(meta + encode_element(8, 0x16, "UI", sop_class) + b"".join(elements))


def write_frames(directory, positions=range(6), slopes=(2,) * 6):
    """Write an enhanced MR image: all slices in one file."""
    shared = encode_element(0x20, 0x9116, "SQ", [encode_element(0x20, 0x37, "DS", r"1\0\0\0\1\0")])
    shared += encode_element(0x28, 0x9110, "SQ", [encode_element(0x28, 0x30, "DS", r"1.5\1")])
    frames = [
        encode_element(
            0x20, 0x9113, "SQ", [encode_element(0x20, 0x32, "DS", rf"-10\5\{30 + 4 * position}")]
        )
        + encode_element(0x28, 0x9145, "SQ", [encode_element(0x28, 0x1052, "DS", "0") + slope])
        for position, slope in zip(
            positions,
            (encode_element(0x28, 0x1053, "DS", str(each)) for each in slopes),
            strict=True,
        )
    ]
    layout = {0x10: 20, 0x11: 24, 0x100: 16, 0x101: 16, 0x102: 15, 0x103: 1}
    write_dicom(
        directory / "IM_0001",
        "4.1",
        encode_element(0x20, 0xE, "UI", "1.2.3"),
        encode_element(0x28, 2, "US", 1) + encode_element(0x28, 4, "CS", "MONOCHROME2"),
        encode_element(0x28, 8, "IS", "6"),
        *(encode_element(0x28, number, "US", value) for number, value in layout.items()),
        encode_element(0x5200, 0x9229, "SQ", [shared])
        + encode_element(0x5200, 0x9230, "SQ", frames),
        encode_element(0x7FE0, 0x10, "OW", VOXELS.tobytes()),
    )
    return directory


def assert_load_raises(match, t1c, **options):
    with pytest.raises((ImageReadError, FileNotFoundError), match=f"^P7: .*{match}") as caught:
        MRICase({"t1c": t1c}, name="P7", **options).load()
    assert caught.value.source == "P7"
    assert not caught.value.reason.startswith("P7")


def test_every_format_yields_the_same_voxels(tmp_path):
    files = [write_volume(tmp_path / f"a{suffix}") for suffix in (".nii", ".nii.gz", ".nrrd")]
    single_volume_4d = write_volume(tmp_path / "b.nii", sitk.JoinSeries([make_volume()]))
    series = write_series(tmp_path / "series")
    (series / "notes.txt").write_text("not a slice")
    write_dicom(series / "XX_0001", "66")  # raw data
    write_dicom(series / "PS_0001", "11.1")  # a presentation state
    cases = [
        MRICase({"t1c": source}, tumor_mask=mask)
        for source in (*files, single_volume_4d, series, make_volume())
        for mask in (TUMOR, make_volume(TUMOR))
    ]
    for case in [*cases, MRICase({"t1c": VOXELS}, tumor_mask=TUMOR, spacing=(4, 1.5, 1))]:
        volumes = pickle.loads(pickle.dumps(case)).load()
        np.testing.assert_array_equal(volumes["t1c"], VOXELS)
        np.testing.assert_array_equal(volumes.tumor_labels, TUMOR)
        assert volumes.spacing == (4, 1.5, 1)
        assert volumes.brain_mask is None


def test_mask_on_another_grid_is_resampled_in_physical_space():
    flipped = sitk.DICOMOrient(make_volume(TUMOR)[4:20, 3:, 1:], "RAS")
    volumes = MRICase({"t1c": make_volume()}, tumor_mask=flipped).load()
    np.testing.assert_array_equal(volumes.tumor_labels, TUMOR)


def test_arrays_use_the_grid_of_the_tumor_sequence():
    sequences = {"t1c": make_volume(), "flair": make_volume()[2:, 1:, :]}
    volumes = MRICase(sequences, tumor_mask=TUMOR[:, 1:, 2:], brain_mask=TUMOR).load()
    assert (volumes.tumor.on, volumes.brain.on) == ("flair", "t1c")
    np.testing.assert_allclose(volumes["t1c"], volumes["flair"])
    np.testing.assert_array_equal(volumes.brain_mask, volumes.tumor_mask)


def test_invalid_masks_and_voxels_error_names_the_case(tmp_path):
    assert_load_raises("mask is empty", make_volume(), tumor_mask=TUMOR * 0)
    assert_load_raises("must contain integers", make_volume(), brain_mask=TUMOR / 3)
    assert_load_raises("must contain integers", make_volume(), brain_mask=-TUMOR.astype(int))
    assert_load_raises(r"\(6, 20, 23\).*\(6, 20, 24\)", make_volume(), tumor_mask=TUMOR[..., 1:])
    assert_load_raises(
        "is outside t1c", make_volume(), tumor_mask=make_volume(TUMOR, origin=(1, 0, 0))
    )
    with_nan = np.where(TUMOR, np.nan, VOXELS)
    assert_load_raises("NaN", with_nan, spacing=1)
    for name in ("a.nii", "a.nii.gz", "a.nrrd"):
        assert_load_raises("NaN", write_volume(tmp_path / name, make_volume(with_nan)))
        assert_load_raises(
            "2 volumes", write_volume(tmp_path / name, sitk.JoinSeries([make_volume()] * 2))
        )
    assert_load_raises("not a 3-D", write_volume(tmp_path / "a.nrrd", make_volume()[:, :, 0]))
    assert_load_raises("No such file", tmp_path / "missing.nii")
    (tmp_path / "two.nii").write_bytes(struct.pack("<i4s532x", 540, b"n+2"))
    assert_load_raises("NIfTI-2", tmp_path / "two.nii")
    assert_load_raises("not a .nii", write_volume(tmp_path / "a.mha"))


def test_missing_or_disjoint_sequence_error_names_the_case():
    case = MRICase({"t1c": make_volume(), "t2": make_volume(origin=(500, 0, 0))}, name="P7")
    with pytest.raises(ValueError, match=r"P7: the case has no sequence 'flair', only 't1c', 't2'"):
        case.load()["flair"]
    with pytest.raises(ValueError, match=r"Row 0 \(P7\): the case has no sequence 'flair'"):
        as_cases([case], "Step", ["flair"])
    with pytest.raises(ValueError, match=r"P7: t2 .* does not overlap"):
        case.load()["t2"]
    with pytest.raises(ValueError, match="P7: the case has no tumor mask"):
        case.load().require_tumor()


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.nrrd"])
@pytest.mark.parametrize("byte_count", [0, 100, 2000, -3])
def test_truncated_file_raises(tmp_path, name, byte_count):
    path = write_volume(tmp_path / name)
    path.write_bytes(path.read_bytes()[:byte_count])
    assert_load_raises("damaged or truncated", path)


def test_file_truncated_before_compression_raises(tmp_path):
    (tmp_path / "a.nii.gz").write_bytes(
        gzip.compress(write_volume(tmp_path / "a.nii").read_bytes()[:-9])
    )
    assert_load_raises("truncated", tmp_path / "a.nii.gz")


def test_sheared_axes_have_a_specific_error(tmp_path):
    content = bytearray(write_volume(tmp_path / "a.nii").read_bytes())
    content[252:254] = bytes(2)  # no qform to fall back on
    content[284:288] = np.float32(0.7).tobytes()  # the second entry of the sform
    (tmp_path / "a.nii").write_bytes(content)
    assert_load_raises("sheared", tmp_path / "a.nii")


def test_directory_must_contain_one_complete_series(tmp_path):
    assert_load_raises("no DICOM series", tmp_path)
    assert_load_raises(
        "2 DICOM series: 'scan 1.2.3' .6 files",
        write_series(write_series(tmp_path / "two"), "1.2.4"),
    )
    assert_load_raises("missing", write_series(tmp_path / "gap", positions=[0, 1, 2, 4, 5, 6]))
    assert_load_raises(
        "same position", write_series(tmp_path / "echoes", positions=[0, 0, 1, 1, 2, 2])
    )
    assert_load_raises(
        "pixel size", write_series(tmp_path / "zoom", modify_slice=lambda s: s.SetSpacing((2, 2)))
    )
    scout = "0020|0037", r"0\1\0\0\0\-1"
    assert_load_raises(
        "direction", write_series(tmp_path / "scout", modify_slice=lambda s: s.SetMetaData(*scout))
    )
    for byte_count in (0, 300, -200):
        path = write_series(tmp_path / "partial") / "1.2.3-0.dcm"
        path.write_bytes(path.read_bytes()[:byte_count])
        assert_load_raises("damaged", path.parent)


def test_multiframe_file_must_be_evenly_spaced(tmp_path):
    volumes = MRICase({"t1c": write_frames(tmp_path)}, tumor_mask=make_volume(TUMOR)).load()
    np.testing.assert_array_equal(volumes["t1c"], 2 * VOXELS)
    np.testing.assert_array_equal(volumes.tumor_labels, TUMOR)
    assert volumes.spacing == (4, 1.5, 1)
    for positions in ([0, 2, 4, 1, 3, 5], [0, 1, 2, 0, 1, 2], [0, 1, 2, 4, 5, 6]):
        assert_load_raises("not evenly spaced", write_frames(tmp_path, positions))
    assert_load_raises("different rescale slopes", write_frames(tmp_path, slopes=range(1, 7)))


def test_gzip_file_is_read_despite_an_uncompressed_sibling(tmp_path):
    write_volume(tmp_path / "a.nii", make_volume(VOXELS + 1))
    volumes = MRICase({"t1c": write_volume(tmp_path / "a.nii.gz")}).load()
    np.testing.assert_array_equal(volumes["t1c"], VOXELS)


def test_missing_geometry_raises():
    around_zero = make_volume(spacing=(2, 2, 4), origin=(-10, -10, -4))
    assert_load_raises("missing geometry", around_zero, tumor_mask=sitk.GetImageFromArray(TUMOR))
    assert_load_raises(
        "array without them", VOXELS, tumor_mask=make_volume(TUMOR, origin=(2, 3, 0)), spacing=2
    )


def test_equal_sforms_take_precedence_over_qforms(tmp_path):
    """SPM updates only the sform of an image, and nibabel writes only the sform of a new mask."""
    for name, voxels, qform_code in (("t1c.nii", VOXELS, 1), ("mask.nii", TUMOR, 0)):
        content = bytearray(write_volume(tmp_path / name, make_volume(voxels)).read_bytes())
        content[252:256] = struct.pack("<hh", qform_code, 2)
        content[292:296] = struct.pack("<f", 13)
        (tmp_path / name).write_bytes(content)
    volumes = MRICase({"t1c": tmp_path / "t1c.nii"}, tumor_mask=tmp_path / "mask.nii").load()
    np.testing.assert_array_equal(volumes.tumor_labels, TUMOR)


def test_identity_follows_content_and_geometry(tmp_path):
    voxels, path, series = (
        VOXELS.copy(),
        write_volume(tmp_path / "a.nii"),
        write_series(tmp_path / "s"),
    )
    cases = [MRICase({"t1c": voxels}, spacing=1), MRICase({"t1c": path}), MRICase({"t1c": series})]
    identities = [case.identity() for case in cases]
    assert identities == [case.identity() for case in cases]
    voxels[0, 0, 0] += 1
    write_volume(path, make_volume(voxels))
    write_series(series, positions=range(1, 7))
    cases += [
        MRICase({"t1c": voxels}, spacing=2),
        MRICase({"t2": voxels}, spacing=1),
        MRICase({"t1c": voxels}, spacing=1, tumor_mask=TUMOR),
        MRICase({"t1c": make_volume()}),
        MRICase({"t1c": make_volume(origin=(0, 0, 0))}),
    ]
    assert len({*identities, *(case.identity() for case in cases)}) == len(identities) + len(cases)


def test_step_is_lazy_and_estimates_once(tmp_path):
    calls = []

    class Brightest(CaseStep):
        version = 1

        def estimate(self, volumes):
            calls.append(volumes.name)
            return {"mask": volumes["t1c"] > 900}

        def apply(self, volumes, estimate):
            return volumes.with_tumor(estimate["mask"])

    X = pd.Series([MRICase({"t1c": make_volume()}, name="P7")], ["P7"])
    cases = make_pipeline(Brightest()).fit_transform(X)
    assert not calls
    size = Measurement(lambda volumes: volumes.tumor_mask.sum(), b"size", open_store(False))
    for _ in range(2):
        actual = compute_per_row([size], list(cases), n_jobs=1, description="")
        assert actual == [(VOXELS > 900).sum()]
    assert calls == ["P7"]
    assert cases["P7"].identity() != X["P7"].identity()


def test_invalid_arguments_raise_in_the_constructor():
    for arguments, options, match in [
        ("t1c.nii", {}, "named sequences"),
        ({"tumor_mask": "a.nii"}, {}, "named sequences"),
        ({"t1c": None}, {}, "t1c must be a path"),
        ({"t1c": VOXELS}, {}, "Provide spacing"),
        ({"t1c": VOXELS}, {"spacing": (1, 1)}, "one number or three"),
        ({"t1c": "a.nii"}, {"spacing": 1}, "record their own"),
        ({"t1c": "a.nii"}, {"tumor_on": "t2"}, "tumor_on must be one of 't1c'"),
    ]:
        with pytest.raises((TypeError, ValueError), match=match):
            MRICase(arguments, **options)


@pytest.mark.parametrize("step", [Haralick(), PerTile(Haralick()), TileSampler(), FisherSelector()])
def test_tile_and_matrix_steps_reject_a_case(step):
    with pytest.raises(TypeError, match=r"MRI case.*Radiomics|takes slides .* is MRICase"):
        step.fit([MRICase({"t1c": make_volume()})] * 2, [0, 1])
