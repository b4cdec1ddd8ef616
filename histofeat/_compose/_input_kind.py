"""The kind of row that an estimator takes, declared once per class."""

from typing import ClassVar, Literal

from sklearn.base import BaseEstimator
from sklearn.utils import Tags

from ._traversal import iter_estimators

type InputKind = Literal["image", "bag", "mri", "matrix", "any"]


class InputKindMixin:
    """Derives scikit-learn's input tags from `input_kind`.

    Attributes
    ----------
    input_kind : {"image", "bag", "mri", "matrix", "any"}
        What one row of `X` is. A meta-estimator that takes whatever its sub-estimators take
        declares "any".
    """

    input_kind: ClassVar[InputKind]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()  # type: ignore[misc]
        tags.input_tags.two_d_array = self.input_kind == "matrix"
        return tags


def get_input_kind(estimator: object) -> InputKind:
    """Return the input kind of one estimator. A class that declares none takes a matrix."""
    return estimator.input_kind if isinstance(estimator, InputKindMixin) else "matrix"


def collect_input_kinds(model: BaseEstimator) -> set[InputKind]:
    """Return the input kinds of `model` and its sub-estimators, search candidates included."""
    return {get_input_kind(estimator) for estimator in iter_estimators(model)}
