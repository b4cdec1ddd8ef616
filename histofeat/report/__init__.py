"""An HTML report of an evaluation, and tables and descriptions of features."""

from histofeat._inference import feature_table
from histofeat.features import describe_features

from ._page import write_report
from ._summaries import collect_metrics, compute_summary_metrics, count_folds

__all__ = ["describe_features", "feature_table", "write_report"]
