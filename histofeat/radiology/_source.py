"""`CaseSource`: read the volumes of a case, and align each mask with its sequence."""

from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import SimpleITK as sitk

from histofeat._cache import hash_values
from histofeat._utils import add_error_context
from histofeat.exceptions import ImageReadError

from ._grids import (
    compute_fraction_inside,
    format_extent,
    get_corners,
    is_same_grid,
    resample,
    to_image,
)
from ._read import Volume, hash_volume, read_sform, read_volume
from ._volumes import MIN_FRACTION_INSIDE, Mask, Volumes


@dataclass(frozen=True, eq=False)
class CaseSource:
    """Volumes that are read on demand. The `str` of a source identifies it in error messages."""

    name: str
    sequences: tuple[tuple[str, Volume], ...]
    brain_mask: Volume | None
    tumor_mask: Volume | None
    brain_on: str | None
    tumor_on: str | None
    spacing: tuple[float, ...] | None

    def get_volumes(self) -> dict[str, Volume]:
        """Return the path, array or image of each sequence and mask."""
        masks = {"brain_mask": self.brain_mask, "tumor_mask": self.tumor_mask}
        return dict(self.sequences) | {
            name: mask for name, mask in masks.items() if mask is not None
        }

    def identity(self) -> bytes:
        """Return a digest that changes whenever the result of `read` changes."""
        identities = []
        for volume_name, source in self.get_volumes().items():
            with self._add_volume_context(volume_name):
                identities.append((volume_name, hash_volume(source)))
        return hash_values(identities, self.brain_on, self.tumor_on, self.spacing)

    def read(self) -> Volumes:
        """Read and check every sequence and mask."""
        images = {}
        for name, source in self.sequences:
            with self._add_volume_context(name):
                images[name] = sitk.Cast(read_volume(source, self.spacing), sitk.sitkFloat32)
        brain = self._read_mask("brain_mask", self.brain_on, images)
        tumor = self._read_mask("tumor_mask", self.tumor_on, images)
        grid_of = tumor.on if tumor else _sort_by_preference(images)[0]
        return Volumes(self.name, images, grid_of, brain, tumor)

    def _read_mask(
        self, volume_name: str, on: str | None, images: dict[str, sitk.Image]
    ) -> Mask | None:
        if (source := getattr(self, volume_name)) is None:
            return None
        names = [on] if on else _sort_by_preference(images)
        with self._add_volume_context(volume_name):
            mask = _as_labels(read_volume(source, self.spacing or (1, 1, 1)))
            if isinstance(source, np.ndarray):  # has no geometry
                matching_names = [
                    name for name in names if images[name].GetSize() == mask.GetSize()
                ]
                if not matching_names:
                    shape = images[names[0]].GetSize()[::-1]
                    raise ImageReadError(f"the mask must have the shape of {names[0]}, {shape}.")
                mask.CopyInformation(images[matching_names[0]])
            on = next((name for name in names if is_same_grid(mask, images[name])), None)
            on = on or self._select_sequence(mask, read_sform(source), names, images)
            return Mask(_resample_mask(mask, images[on], on), on)

    def _select_sequence(
        self,
        mask: sitk.Image,
        sform: list[float] | None,
        names: list[str],
        images: dict[str, sitk.Image],
    ) -> str:
        """Select the sequence for a mask that matches no grid, unless its geometry is suspect."""
        volumes = self.get_volumes()
        for name in names:
            if sform and sform == read_sform(volumes[name]):
                mask.CopyInformation(images[name])
                return name
        name, image = names[0], images[names[0]]
        if isinstance(volumes[name], np.ndarray):
            raise ImageReadError(
                f"the mask has scanner coordinates, but {name} is an array without them. Provide "
                "both as arrays, or both as files or images."
            )
        shift = np.linalg.norm(get_corners(mask).mean(axis=0) - get_corners(image).mean(axis=0))
        has_default_origin = not any(mask.GetOrigin()) and mask.GetSize() == image.GetSize()
        if has_default_origin and shift > min(image.GetSpacing()) / 2:
            raise ImageReadError(
                f"the mask ({format_extent(mask)}) is offset from {name} "
                f"({format_extent(image)}), and its origin is 0, which suggests missing geometry. "
                "Save it with the geometry of that sequence."
            )
        return name

    def _add_volume_context(self, volume_name: str) -> AbstractContextManager[None]:
        source = self.get_volumes()[volume_name]
        description = (
            f"{volume_name} ({source if isinstance(source, str) else _describe_in_memory(source)})"
        )
        return add_error_context(self.name, f"{description}: ", ImageReadError)

    def __str__(self) -> str:
        return self.name


def _describe_in_memory(source: Volume) -> str:
    return f"an array of shape {source.shape}" if isinstance(source, np.ndarray) else "an image"


def _sort_by_preference(images: dict[str, sitk.Image]) -> list[str]:
    return sorted(images, key=lambda name: name != "t1c")


def _as_labels(image: sitk.Image) -> sitk.Image:
    values = sitk.GetArrayViewFromImage(image)
    if not values.any():
        raise ImageReadError("the mask is empty. Draw it again, or omit it.")
    labels = values.clip(0, 2**31).astype(np.min_scalar_type(int(min(abs(values.max()), 2**31))))
    if not np.array_equal(labels, values):
        raise ImageReadError("a mask must contain integers, with 0 outside. Threshold it first.")
    return to_image(labels, image)


def _resample_mask(mask: sitk.Image, image: sitk.Image, name: str) -> sitk.Image:
    """Resample `mask` onto the grid of `image`, the sequence `name`, which must cover it."""
    if (
        not is_same_grid(mask, image)
        and (fraction := compute_fraction_inside(mask, image)) < MIN_FRACTION_INSIDE
    ):
        raise ImageReadError(
            f"the mask ({format_extent(mask)}) is outside {name} ({format_extent(image)}), which "
            f"covers {fraction:.0%} of it. Export it with the geometry of that sequence, or set "
            "brain_on or tumor_on."
        )
    resampled = resample(mask, image, labels=True)
    if not sitk.GetArrayViewFromImage(resampled).any():
        raise ImageReadError(
            f"the mask is empty on the coarser grid of {name} ({format_extent(image)})."
        )
    return resampled
