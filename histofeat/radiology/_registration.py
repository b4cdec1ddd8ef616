"""Rigid registration by mutual information."""

import numpy as np
import SimpleITK as sitk

from ._grids import coarsen_image, get_mask_points, to_array, to_image, transform_points

# For each pyramid level: the spacing and the initial step in mm, and the number of samples.
_LEVELS = ((8.0, 4.0, 4000), (4.0, 1.5, 10_000), (2.0, 0.5, 30_000))
_MIN_DISPLACEMENT = 0.5  # mm
_BRAIN_RADIUS = 60  # mm: the typical displacement of a brain voxel per radian of rotation


class Registration:
    """Rigid registration of moving images to one `fixed` image."""

    def __init__(self, fixed: sitk.Image) -> None:
        self._fixed_pyramid = _build_pyramid(fixed)
        self._points = _get_tissue_points(self._fixed_pyramid[0])

    def estimate_motion(self, moving: sitk.Image) -> np.ndarray:
        """Return the motion that maps points of the fixed image to the same anatomy in `moving`.

        A displacement below `_MIN_DISPLACEMENT` yields the identity, to avoid blur from resampling.
        """
        pyramid, center = _build_pyramid(moving), self._points.mean(axis=0)
        # Initialize with scanner coordinates, which suit one session, and with aligned centroids.
        shifts = np.zeros(3), _get_tissue_points(pyramid[0]).mean(axis=0) - center
        initial_transforms = [
            sitk.Euler3DTransform(center.tolist(), 0, 0, 0, shift.tolist()) for shift in shifts
        ]
        best = min(
            initial_transforms, key=lambda start: self._optimize_transform(start, pyramid, 0)
        )
        if not all(np.isfinite(self._optimize_transform(best, pyramid, level)) for level in (1, 2)):
            raise ValueError("the images do not overlap enough.")
        motion = np.eye(4)
        motion[:3, :3] = np.reshape(best.GetMatrix(), (3, 3))
        motion[:3, 3] = best.TransformPoint((0, 0, 0))
        distances = np.linalg.norm(transform_points(self._points, motion) - self._points, axis=1)
        return np.eye(4) if distances.max() < _MIN_DISPLACEMENT else motion

    def _optimize_transform(
        self, transform: sitk.Transform, pyramid: list[sitk.Image], level: int
    ) -> float:
        """Optimize `transform` in place at one pyramid level, and return the metric value."""
        fixed, (_, step, sample_count) = self._fixed_pyramid[level], _LEVELS[level]
        method = sitk.ImageRegistrationMethod()
        method.SetMetricAsMattesMutualInformation(32)
        method.SetMetricSamplingStrategy(method.RANDOM)
        method.SetMetricSamplingPercentage(min(1, sample_count / fixed.GetNumberOfPixels()), seed=1)
        method.MetricUseFixedImageGradientFilterOff()
        method.MetricUseMovingImageGradientFilterOff()
        method.SetInterpolator(sitk.sitkLinear)
        method.SetOptimizerAsRegularStepGradientDescent(step, step / 20, 100, 0.6, 1e-8)
        method.SetOptimizerScales([_BRAIN_RADIUS**2] * 3 + [1] * 3)
        method.SetInitialTransform(transform, inPlace=True)
        # Multiple threads would accumulate the histogram in a nondeterministic order.
        method.SetNumberOfWorkUnits(1)
        try:
            method.Execute(fixed, pyramid[level])
        except RuntimeError:  # the images do not overlap
            return np.inf
        return method.GetMetricValue()


def _build_pyramid(image: sitk.Image) -> list[sitk.Image]:
    """Return `image` at each level, with outliers clipped so that tissue spans more bins."""
    finest = coarsen_image(image, _LEVELS[-1][0])
    values = to_array(finest)
    max_intensity = np.quantile(values[values >= values.mean()], 0.99)
    finest = to_image(np.minimum(values, np.float32(max_intensity)), finest)
    return [*(coarsen_image(finest, spacing) for spacing, _, _ in _LEVELS[:-1]), finest]


def _get_tissue_points(image: sitk.Image) -> np.ndarray:
    values = to_array(image)
    return get_mask_points(to_image(values >= values.mean(), image))
