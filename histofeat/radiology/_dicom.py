"""Read a directory as one complete, evenly spaced DICOM series."""

import os
import re
from pathlib import Path

import numpy as np
import SimpleITK as sitk

from histofeat._utils import format_truncated_list
from histofeat.exceptions import ImageReadError

_POSITION, _ORIENTATION, _PIXEL_SPACING = "0020|0032", "0020|0037", "0028|0030"
_DESCRIPTION = "0008|103e"
_POSITION_TOLERANCE = 0.1  # fraction of the slice spacing; positions are often rounded
# SOP classes of the non-image files that scanners store with slices: DICOMDIR, raw data,
# presentation states, reports, and private classes of Philips and Siemens.
_NON_IMAGE_SOP_CLASSES = re.compile(
    rb"(1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.(66|(11|88)\.\d+))"
    rb"|1\.3\.46\.670589\.11\.0\.0\.12\.[24]|1\.3\.12\.2\.1107\.5\.9\.1)[\0\2]"
)
# SimpleITK does not expose the per-frame metadata of a multi-frame file. These patterns match the
# first decimal string of a tag within each per-frame sequence, with explicit or implicit VR.
_PER_FRAME_TAG_PATTERN = rb"(?s)%b.{0,64}?%b(?:DS..|..\0\0)([-+.\deE\\ ]+)"
_FRAME_POSITIONS = re.compile(_PER_FRAME_TAG_PATTERN % (rb"\x20\x00\x13\x91", rb"\x20\x00\x32\x00"))
_FRAME_SCALES = [
    re.compile(_PER_FRAME_TAG_PATTERN % (rb"\x28\x00\x45\x91", tag))
    for tag in (rb"\x28\x00\x52\x10", rb"\x28\x00\x53\x10")
]
_CONVERSION_HINT = "Convert it to NIfTI, for example with dcm2niix."


def list_series_files(directory: str) -> list[str]:
    """Return the sorted paths of the files in `directory`, except hidden ones."""
    with os.scandir(directory) as entries:
        return sorted(
            entry.path for entry in entries if entry.is_file() and not entry.name.startswith(".")
        )


def read_series(directory: str) -> sitk.Image:
    """Return the slices as one image, in the order of their positions."""
    reader = sitk.ImageSeriesReader()
    reader.SetFileNames(paths := _list_slice_files(directory))
    reader.MetaDataDictionaryArrayUpdateOn()
    reader.SetSpacingWarningRelThreshold(np.inf)  # `_check_positions` tests this
    # Each slice may have its own rescale slope, which the first slice's pixel type may not fit.
    reader.SetOutputPixelType(sitk.sitkFloat32)
    image = reader.Execute()
    if len(paths) > 1:
        _check_slices(reader, image)
    elif image.GetDimension() > 3:
        _check_frames(paths[0], image[:, :, :, 0])
    return image


def _list_slice_files(directory: str) -> tuple[str, ...]:
    """Return the files of the single series in `directory`, sorted by position."""
    slices = set(filter(_is_dicom_image, list_series_files(directory)))
    series = [
        sitk.ImageSeriesReader.GetGDCMSeriesFileNames(directory, uid)
        for uid in (sitk.ImageSeriesReader.GetGDCMSeriesIDs(directory) if slices else ())
    ]
    if not series:
        raise ImageReadError(
            "the directory contains no DICOM series. Provide the directory of the slices."
        )
    if len(series) > 1:
        raise ImageReadError(
            f"the directory contains {len(series)} DICOM series: "
            f"{format_truncated_list(map(_format_series, series))}. Put each in its own directory."
        )
    if omitted_files := set(map(os.path.basename, slices)) - set(map(os.path.basename, series[0])):
        raise ImageReadError(
            f"{min(omitted_files)} is damaged, or is not a slice. Replace or remove it."
        )
    return series[0]


def _is_dicom_image(path: str) -> bool:
    with open(path, "rb") as file:
        header = file.read(256)
    is_dicom = path.lower().endswith(".dcm") or header[128:132] == b"DICM"
    return is_dicom and not _NON_IMAGE_SOP_CLASSES.search(header)


def _format_series(paths: tuple[str, ...]) -> str:
    header = sitk.ImageFileReader()
    header.SetFileName(paths[0])
    header.ReadImageInformation()
    name = header.GetMetaData(_DESCRIPTION).strip() if header.HasMetaDataKey(_DESCRIPTION) else ""
    return f"{name or 'unnamed'!r} ({len(paths)} files, such as {os.path.basename(paths[0])})"


def _check_slices(reader: sitk.ImageSeriesReader, image: sitk.Image) -> None:
    """Raise ImageReadError if the slices differ in geometry, because ITK uses only the first."""
    slice_indices = range(len(reader.GetFileNames()))
    if image.GetDimension() > 3:
        raise ImageReadError(
            f"the series contains {len(slice_indices)} volumes. Provide each as its own sequence."
        )

    def read_tag_values(tag: str) -> np.ndarray:
        texts = [
            reader.GetMetaData(index, tag) if reader.HasMetaDataKey(index, tag) else ""
            for index in slice_indices
        ]
        if not all(map(str.strip, texts)):
            raise ImageReadError(
                "the slices have no position, orientation or pixel spacing tag. Export the "
                "original series."
            )
        return np.array([text.split("\\") for text in texts], float)

    for tag, attribute in ((_ORIENTATION, "direction"), (_PIXEL_SPACING, "pixel size")):
        if np.ptp(read_tag_values(tag), axis=0).max() > 1e-3:
            raise ImageReadError(f"the slices differ in {attribute}. Remove any scout image.")
    _check_positions(read_tag_values(_POSITION), image)


def _check_frames(path: str, image: sitk.Image) -> None:
    """Raise ImageReadError for a multi-frame file that ITK would misread.

    ITK stacks the frames in storage order, and applies one rescale slope and intercept to all.
    """
    content = Path(path).read_bytes()
    if any(len(set(map(float, scale.findall(content)))) > 1 for scale in _FRAME_SCALES):
        raise ImageReadError(
            f"the frames have different rescale slopes or intercepts. {_CONVERSION_HINT}"
        )
    positions = [text.split(b"\\")[:3] for text in _FRAME_POSITIONS.findall(content)]
    if len(positions) != image.GetDepth():
        raise ImageReadError(f"the frames have no position tags. {_CONVERSION_HINT}")
    try:
        _check_positions(np.array(positions, float), image)
    except ValueError as error:
        raise ImageReadError(
            f"the frames are not evenly spaced in position order. {_CONVERSION_HINT}"
        ) from error


def _check_positions(recorded_positions: np.ndarray, image: sitk.Image) -> None:
    """Raise ImageReadError if the recorded slice positions do not match the grid of `image`."""
    if len(np.unique(recorded_positions.round(2), axis=0)) < len(recorded_positions):
        raise ImageReadError(
            "several slices have the same position, as with duplicate files, multiple echoes or "
            "time points. Put each volume in its own directory."
        )
    expected_positions = [
        image.TransformIndexToPhysicalPoint((0, 0, index))
        for index in range(len(recorded_positions))
    ]
    if (
        np.linalg.norm(recorded_positions - expected_positions, axis=1).max()
        > _POSITION_TOLERANCE * image.GetSpacing()[2]
    ):
        raise ImageReadError(
            "the slices are not evenly spaced. Check for a missing slice or a gantry tilt."
        )
