"""Read and validate one volume from NIfTI, NRRD, a DICOM series or memory."""

import gzip
import math
import os
import shutil
import tempfile
import zlib
from typing import BinaryIO

import numpy as np
import SimpleITK as sitk

from histofeat._cache import hash_array, hash_file_status, hash_values
from histofeat.exceptions import ImageReadError

from ._dicom import list_series_files, read_series
from ._grids import MAX_VOXELS

type Volume = str | np.ndarray | sitk.Image
type VolumeLike = Volume | os.PathLike[str]

_IMAGE_IO_BY_SUFFIX = {".nii": "NiftiImageIO", ".nii.gz": "NiftiImageIO", ".nrrd": "NrrdImageIO"}
_NIFTI_FLOATS = {"16": "f4", "64": "f8"}
_NOT_FINITE_MESSAGE = "the volume has NaN or infinite voxels. Replace them, for example by 0."


def hash_volume(source: Volume) -> bytes:
    """Return a digest that changes whenever the voxels or the geometry of `source` change."""
    if isinstance(source, np.ndarray):
        return hash_array(source)
    if isinstance(source, sitk.Image):
        geometry = source.GetSpacing(), source.GetOrigin(), source.GetDirection()
        return hash_values(hash_array(sitk.GetArrayViewFromImage(source)), geometry)
    return hash_values([hash_file_status(path) for path in list_volume_files(source)])


def list_volume_files(path: str) -> list[str]:
    """Return the files of the volume at `path`, which is a file or a DICOM directory."""
    return list_series_files(path) if os.path.isdir(path) else [path]


def read_volume(source: Volume, spacing: tuple[float, ...] | None) -> sitk.Image:
    """Return a 3-D image with one finite value per voxel. `spacing` applies only to an array."""
    if isinstance(source, np.ndarray):
        image = _convert_array(source, spacing or ())
    elif isinstance(source, sitk.Image):
        image = source
    else:
        try:
            image = read_series(source) if os.path.isdir(source) else _read_file(source)
        except (RuntimeError, EOFError, zlib.error, gzip.BadGzipFile) as error:
            if "orthonormal" in str(error):
                raise ImageReadError(
                    "the axes are sheared. Resample the volume onto orthogonal axes."
                ) from error
            raise ImageReadError(
                "the file is damaged or truncated. Copy or export it again."
            ) from error
    _check_shape(image.GetSize(), image.GetNumberOfComponentsPerPixel())
    if image.GetDimension() == 4:
        image = image[:, :, :, 0]
    voxels = sitk.GetArrayViewFromImage(image)
    if voxels.dtype.kind == "c":
        raise ImageReadError("the volume has complex voxels. Provide their magnitude.")
    if not np.isfinite(voxels).all():
        raise ImageReadError(_NOT_FINITE_MESSAGE)
    return image


def read_voxels(source: Volume) -> np.ndarray:
    """Return the voxels of a volume, without its geometry."""
    if isinstance(source, np.ndarray):
        return source
    return sitk.GetArrayFromImage(read_volume(source, None))


def read_sform(source: Volume) -> list[float] | None:
    """Return the size and sform of a NIfTI file, or None if `source` has no sform.

    nibabel, FSL and SPM position a volume by its sform. ITK may prefer a conflicting qform.
    """
    if not (isinstance(source, str) and source.lower().endswith((".nii", ".nii.gz"))):
        return None
    with _open_nifti(source) as file:
        header = file.read(328)
    byte_order = "<" if header[0] else ">"
    size, affine = (
        np.frombuffer(header[42:48], byte_order + "i2"),
        np.frombuffer(header[280:], byte_order + "f4"),
    )
    return [*size, *affine] if any(header[254:256]) else None


def _check_shape(size: tuple[int, ...], components: int) -> None:
    shape = " × ".join(map(str, size))
    if len(size) < 3:
        raise ImageReadError(f"the image has {shape} pixels, and is not a 3-D volume.")
    if components > 1 or size[3:] not in ((), (1,)):
        raise ImageReadError(
            f"the image contains {components * math.prod(size[3:])} volumes or channels "
            f"({shape}). Provide each 3-D volume as a separate sequence."
        )
    if math.prod(size) > MAX_VOXELS:
        raise ImageReadError(
            f"the volume has {shape} voxels, and the limit is {MAX_VOXELS:,}. Crop it."
        )


def _convert_array(array: np.ndarray, spacing: tuple[float, ...]) -> sitk.Image:
    if array.ndim != 3 or not array.size or array.dtype.kind not in "biuf":
        raise ImageReadError("the volume must be a 3-D array of numbers.")
    _check_shape(array.shape, 1)
    image = sitk.GetImageFromArray(array.astype(np.float32, copy=False))
    image.SetSpacing(spacing[::-1])
    return image


def _read_file(path: str) -> sitk.Image:
    os.stat(path)
    suffix = next((suffix for suffix in _IMAGE_IO_BY_SUFFIX if path.lower().endswith(suffix)), None)
    if suffix is None:
        raise ImageReadError("the path is not a .nii, .nii.gz or .nrrd file, or a DICOM directory.")
    if suffix == ".nii.gz" and os.path.exists(path[:-3]):
        # ITK would read the voxels from the uncompressed file of the same name.
        with tempfile.TemporaryDirectory() as directory:
            return _read_file(shutil.copy(path, directory))
    if suffix != ".nrrd":
        with _open_nifti(path) as file:
            if file.read(7)[4:] == b"n+2":
                raise ImageReadError("the file is NIfTI-2. Save it as NIfTI-1.")
    reader = sitk.ImageFileReader()
    reader.SetImageIO(_IMAGE_IO_BY_SUFFIX[suffix])
    reader.SetFileName(path)
    reader.ReadImageInformation()
    _check_shape(reader.GetSize(), reader.GetNumberOfComponents())
    if suffix != ".nrrd":
        _check_nifti(path, reader)
    return reader.Execute()


def _check_nifti(path: str, header: sitk.ImageFileReader) -> None:
    """Validate the stored voxels, because ITK silently reads missing and NaN voxels as 0."""
    offset = int(float(header.GetMetaData("vox_offset")))
    length = math.prod(header.GetSize()) * int(header.GetMetaData("bitpix")) // 8
    with _open_nifti(path) as file:
        # Reading one extra byte makes gzip verify its checksum.
        content = file.read(offset + length + 1)
    if len(content) < offset + length:
        raise EOFError
    if float_dtype := _NIFTI_FLOATS.get(header.GetMetaData("datatype")):
        byte_order = "<" if content[0] else ">"  # the file begins with its header's length
        voxels = np.frombuffer(
            memoryview(content)[offset : offset + length], byte_order + float_dtype
        )
        if not np.isfinite(voxels).all():
            raise ImageReadError(_NOT_FINITE_MESSAGE)


def _open_nifti(path: str) -> gzip.GzipFile | BinaryIO:
    return gzip.open(path) if path.lower().endswith(".gz") else open(path, "rb")
