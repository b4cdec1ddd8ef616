"""Apply a model to a cohort: its input rows, predictions, feature tables and slide maps."""

from ._cohort_rows import (
    RuntimeOptions,
    TileOptions,
    check_has_mri,
    choose_default_recipe,
    get_label_source,
    get_tile_geometry,
    prepare_rows,
    set_runtime_params,
)
from ._feature_table import feature_table
from ._model_input import find_clinical_columns, takes_mri, takes_patients
from ._prediction_table import count_missing_branches, get_row_locations, make_prediction_table
from ._predictions import SCORE_METHODS, Predictions, compute_predictions, make_constant_predictions
from ._shift import Shift
from ._shift_trace import detect_out_of_distribution
from ._slide_map import SlideMap, is_tile_voting_model, map_slide
from ._step_runner import StepRunner, extract_mri_features
from ._tile_features import TileFeatures, extract_tile_features
