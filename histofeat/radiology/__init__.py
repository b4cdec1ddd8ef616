"""MRI cases, their preprocessing and their radiomic features."""

from histofeat._utils import require_extra

with require_extra("radiology"):
    from ._case import MRICase, as_cases
    from ._patches import TumorPatches
    from ._preprocessor import MRIPreprocessor
    from ._radiomics import Radiomics, radiomics
    from ._read import hash_volume, list_volume_files, read_voxels
    from ._step import CaseStep
    from ._tumor_step import TumorStep
    from ._view import StandardizedView
    from ._volumes import Volumes

__all__ = [
    "CaseStep",
    "MRICase",
    "MRIPreprocessor",
    "Radiomics",
    "TumorPatches",
    "Volumes",
    "as_cases",
    "radiomics",
]
