"""The step that sets a case's tumor mask from a segmenter's output."""

from collections.abc import Callable, Mapping

import numpy as np

from histofeat._cache import CacheOption

from ._step import CaseStep
from ._volumes import Volumes


class TumorStep(CaseStep):
    """Set each case's tumor mask to the result of `segment_tumor` on its volumes."""

    def __init__(
        self, segment_tumor: Callable[[Volumes], np.ndarray], *, cache: CacheOption = True
    ) -> None:
        self.segment_tumor = segment_tumor
        self.cache = cache

    def estimate(self, volumes: Volumes) -> Mapping[str, np.ndarray]:
        """Return the tumor mask."""
        return {"tumor": self.segment_tumor(volumes)}

    def apply(self, volumes: Volumes, estimate: Mapping[str, np.ndarray]) -> Volumes:
        """Return `volumes` with the estimated tumor mask."""
        return volumes.with_tumor(estimate["tumor"])
