"""`MRIPreprocessor`: bias correction, skull stripping, registration and normalization."""

from collections.abc import Mapping, Sequence

import numpy as np
import SimpleITK as sitk
from scipy import ndimage

from histofeat._cache import CacheOption
from histofeat._utils import add_error_context, check_flag, check_number
from histofeat.exceptions import HistofeatError, ParameterError

from ._bias import estimate_log_bias, remove_bias
from ._case import MRICase
from ._grids import (
    compute_fraction_inside,
    get_boundary_points,
    make_aligned_grid,
    make_field_of_view_mask,
    resample,
    smooth_image,
    to_array,
    to_image,
    transform_points,
)
from ._registration import Registration
from ._skull import find_brain
from ._step import CaseStep
from ._volumes import MIN_FRACTION_INSIDE, Mask, Volumes

_OUTPUT_STANDARD_DEVIATION = 100  # makes Radiomics' default bin a quarter of a standard deviation
_MARGIN = 4  # mm around the brain
_REFERENCE_MARGIN = 20  # mm around the reference brain, to contain larger brains
_REFERENCE_SPACING = 2.0
_SAVED_MASK_KEYS = {"brain", "origin"}


class MRIPreprocessor(CaseStep):
    """Correct the bias, strip the skull, register, resample and normalize each MRI case.

    The result has isotropic voxels, with array axes in the superior, posterior and left directions.
    It is cropped to the brain, and is 0 outside it. A mask is transformed with the sequence that it
    was drawn on, and a provided tumor mask is always included in the brain. Nothing is learned
    across cases. Check the result with `histofeat.plotting.MRIDisplay`.

    Parameters
    ----------
    target : str, default "t1c"
        The sequence in which the brain is segmented, and to which the others are registered.
    correct_bias : bool, default True
        Whether to divide each sequence by the bias field that N4 estimates within the brain.
    strip_skull : bool, default True
        Whether to set voxels outside the brain to 0. The brain is the case's `brain_mask`, else the
        foreground of an image that is already stripped, else a watershed segmentation. If False,
        the brain is still segmented, for bias correction, normalization and inspection.
    register : bool, default True
        Whether to correct rigid motion between the sequences, by mutual information.
    reference : MRICase, optional
        A case to which each brain mask is rigidly aligned, and whose brain defines the output grid.
        A saved model contains only the reference's brain mask.
    spacing : float, default 1.0
        The voxel size of the result, from 0.4 to 8 mm.
    normalize : bool, default True
        Whether to scale each sequence to mean 0 and standard deviation 100 within the brain.
    cache : bool or path, default True
        Whether to cache the motions, bias fields and brain masks in memory, or a cache directory.

    Examples
    --------
    >>> case = MRICase({"t1c": "t1c.nii.gz", "flair": "dicom/flair"}, name="P01")
    >>> MRIPreprocessor(spacing=2).transform([case])  # reads nothing yet
    [MRICase(P01: t1c, flair)]
    """

    def __init__(
        self,
        *,
        target: str = "t1c",
        correct_bias: bool = True,
        strip_skull: bool = True,
        register: bool = True,
        reference: MRICase | dict[str, np.ndarray] | None = None,
        spacing: float = 1.0,
        normalize: bool = True,
        cache: CacheOption = True,
    ) -> None:
        self.target = target
        self.correct_bias = correct_bias
        self.strip_skull = strip_skull
        self.register = register
        self.reference = reference
        self.spacing = spacing
        self.normalize = normalize
        self.cache = cache

    def estimate(self, volumes: Volumes) -> dict[str, np.ndarray]:
        """Estimate the brain mask of a case, and the motion and bias field of each sequence.

        Parameters
        ----------
        volumes : Volumes
            The loaded case.

        Returns
        -------
        dict of arrays
            ``brain`` is the mask on the grid of `target`, and ``bias flair`` the log bias field of
            FLAIR. ``motion flair`` maps a point of `target`, in mm, to the same anatomy in FLAIR,
            and ``placement`` maps a point of the result to `target`. Both are 4 × 4 matrices.
        """
        motions = self._estimate_motions(volumes)
        brain = self._segment_brain(volumes, motions)
        estimate = {"brain": to_array(brain), "placement": np.eye(4)}
        for name, image in volumes.images.items():
            estimate[f"motion {name}"] = motions[name]
            if self.correct_bias:
                inverse_motion = np.linalg.inv(motions[name])
                estimate[f"bias {name}"] = estimate_log_bias(
                    image, resample(brain, image, inverse_motion, labels=True)
                )
        if self.reference is not None:
            estimate |= self._estimate_placement(
                self._resample_case(volumes, estimate, _REFERENCE_SPACING)
            )
        return estimate

    def apply(self, volumes: Volumes, estimate: Mapping[str, np.ndarray]) -> Volumes:
        """Resample each sequence and mask once, onto the output grid.

        Parameters
        ----------
        volumes : Volumes
            The loaded case.
        estimate : mapping of str to array
            The result of `estimate` for this case.

        Returns
        -------
        Volumes
            The preprocessed case.
        """
        return self._resample_case(volumes, estimate, self.spacing)

    def _check_params(self) -> None:
        check_number("spacing (in mm)", self.spacing, 0.4, 8)
        if not isinstance(self.target, str):
            raise ParameterError(
                f"target must be the name of a sequence, not {self.target!r}.", parameter="target"
            )
        for name in ("correct_bias", "strip_skull", "register", "normalize"):
            check_flag(name, getattr(self, name))
        is_saved_mask = isinstance(self.reference, dict) and set(self.reference) == _SAVED_MASK_KEYS
        if not (is_saved_mask or isinstance(self.reference, MRICase | None)):
            raise ParameterError(
                "reference must be an MRICase, such as MRICase({'t1c': 'atlas.nii.gz'}), not "
                f"{self.reference!r:.60}.",
                parameter="reference",
            )
        if isinstance(self.reference, MRICase) and self.target not in self.reference.sequences:
            raise ParameterError(
                f"reference ({self.reference.name}) has no sequence {self.target!r}.",
                parameter="reference",
            )

    def _get_required_sequences(self) -> Sequence[str]:
        return [self.target]

    def _estimate_motions(self, volumes: Volumes) -> dict[str, np.ndarray]:
        motions = dict.fromkeys(volumes.sequences, np.eye(4))
        for name, image in volumes.images.items():
            if not np.ptp(sitk.GetArrayViewFromImage(image)):
                raise HistofeatError(f"{name} is blank. Export it again.", source=volumes.name)
        if self.register and len(motions) > 1:
            with add_error_context(volumes.name):
                registration = Registration(volumes.image(self.target))
            for name in (name for name in motions if name != self.target):
                with add_error_context(
                    volumes.name, f"{name} cannot be registered to {self.target}: "
                ):
                    motions[name] = registration.estimate_motion(volumes.image(name))
        return motions

    def _segment_brain(self, volumes: Volumes, motions: dict[str, np.ndarray]) -> sitk.Image:
        """Return the brain mask on the grid of `target`, and check that each sequence covers it."""
        target = volumes.image(self.target)
        with add_error_context(volumes.name):
            if provided_mask := volumes.brain:
                brain = resample(
                    provided_mask.image != 0, target, motions[provided_mask.on], labels=True
                )
            else:
                brain = find_brain(target)
            for name, image in volumes.images.items():
                if compute_fraction_inside(brain, image, motions[name]) < 0.5:
                    raise ValueError(f"{name} covers less than half of the brain in {self.target}.")
        return brain

    def _estimate_placement(self, preprocessed: Volumes) -> dict[str, np.ndarray]:
        reference = _compute_distance_image(**self._get_reference_mask())
        with add_error_context(
            preprocessed.name, "the case cannot be registered to the reference: "
        ):
            placement = Registration(reference).estimate_motion(
                _compute_distance_image(**_get_mask_and_origin(preprocessed))
            )
        points = get_boundary_points(reference)
        box = points.min(axis=0) - _REFERENCE_MARGIN, points.max(axis=0) + _REFERENCE_MARGIN
        return {"placement": placement, "box": np.array(box)}

    def _get_reference_mask(self) -> dict[str, np.ndarray]:
        if isinstance(self.reference, dict):
            return self.reference
        preprocessor = MRIPreprocessor(
            target=self.target, correct_bias=False, spacing=_REFERENCE_SPACING, cache=self.cache
        )
        return _get_mask_and_origin(preprocessor.transform([self.reference])[0].load())

    def _get_saved_parameters(self) -> dict[str, object]:
        """Replace `reference`, which may be a patient's scan, with its brain mask for saving."""
        return {} if self.reference is None else {"reference": self._get_reference_mask()}

    def _resample_case(
        self, volumes: Volumes, estimate: Mapping[str, np.ndarray], spacing: float
    ) -> Volumes:
        target, placement = volumes.image(self.target), estimate["placement"]
        motions = {name: estimate[f"motion {name}"] @ placement for name in volumes.sequences}
        brain = to_image(estimate["brain"], target)
        included_masks = [
            (brain if self.strip_skull else make_field_of_view_mask(target), placement)
        ]
        if volumes.tumor:
            included_masks.append((volumes.tumor.image, motions[volumes.tumor.on]))
        points = np.vstack(
            [
                transform_points(get_boundary_points(mask), np.linalg.inv(motion))
                for mask, motion in included_masks
            ]
        )
        low, high = points.min(axis=0) - _MARGIN, points.max(axis=0) + _MARGIN
        anchor = np.array(target.GetOrigin())  # avoids interpolating aligned voxels
        if "box" in estimate:
            anchor = estimate["box"][0]
            low, high = np.minimum(low, anchor), np.maximum(high, estimate["box"][1])
        with add_error_context(volumes.name):
            grid = make_aligned_grid(low, high, spacing, anchor)
            inside = to_array(resample(brain, grid, placement, labels=True)) != 0
            tumor = self._resample_tumor(volumes, grid, motions)
            if tumor:
                inside |= to_array(tumor.image) != 0
            if not inside.any():
                raise ValueError(f"the brain mask is empty at a spacing of {spacing:g} mm.")
        images = {}
        for name, image in volumes.images.items():
            if self.correct_bias:
                image = remove_bias(image, estimate[f"bias {name}"])
            images[name] = self._resample_sequence(image, grid, motions[name], inside)
        return Volumes(
            volumes.name, images, self.target, Mask(to_image(inside, grid), self.target), tumor
        )

    def _resample_tumor(
        self, volumes: Volumes, grid: sitk.Image, motions: dict[str, np.ndarray]
    ) -> Mask | None:
        if volumes.tumor is None:
            return None
        original_mask, motion = volumes.tumor.image, motions[volumes.tumor.on]
        tumor = resample(original_mask, grid, motion, labels=True)
        if not sitk.GetArrayViewFromImage(tumor).any():
            raise ValueError("the tumor mask is empty at this spacing. Choose a finer one.")
        for name, image in volumes.images.items():
            fraction = compute_fraction_inside(
                original_mask, image, motions[name] @ np.linalg.inv(motion)
            )
            if fraction < MIN_FRACTION_INSIDE:
                raise ValueError(f"{name} covers only {fraction:.0%} of the tumor.")
        return Mask(tumor, self.target)

    def _resample_sequence(
        self, image: sitk.Image, grid: sitk.Image, motion: np.ndarray, inside: np.ndarray
    ) -> sitk.Image:
        """Return `image` resampled onto `grid`, and normalized and masked as configured."""
        values = to_array(resample(smooth_image(image, grid.GetSpacing()[0]), grid, motion))
        # Voxels outside the scanned area remain 0, and are excluded from the statistics.
        is_scanned = values != 0
        if self.normalize and (tissue := values[inside & is_scanned]).size:
            mean, deviation = tissue.mean(dtype=float), tissue.std(dtype=float)
            values = (values - float(mean)) * float(_OUTPUT_STANDARD_DEVIATION / (deviation or 1))
        values[~(is_scanned & inside if self.strip_skull else is_scanned)] = 0
        return to_image(values, grid)


def _get_mask_and_origin(preprocessed: Volumes) -> dict[str, np.ndarray]:
    """Return the brain mask and origin of a result whose spacing is `_REFERENCE_SPACING`."""
    return {
        "brain": np.asarray(preprocessed.brain_mask),
        "origin": np.array(preprocessed.grid.GetOrigin()),
    }


def _compute_distance_image(brain: np.ndarray, origin: np.ndarray) -> sitk.Image:
    """Return the distance transform of `brain`, which unlike a mask has gradients to optimize."""
    depth = sitk.GetImageFromArray(ndimage.distance_transform_edt(brain).astype(np.float32))
    depth.SetSpacing([_REFERENCE_SPACING] * 3)
    depth.SetOrigin(origin.tolist())
    return depth
