"""Composite estimators: traversal, declared input kinds, and fitting with patient groups."""

from ._folds import (
    Fold,
    Folds,
    Splitter,
    find_shared_patients,
    is_class_labels,
    make_inner_folds,
    make_partition_folds,
    make_patient_folds,
    run_splitter,
)
from ._grouped_fit import (
    fit_transform_with_groups,
    fit_with_groups,
    iter_cross_validating_estimators,
)
from ._groups import GroupAwareMixin
from ._input_kind import InputKind, InputKindMixin, collect_input_kinds, get_input_kind
from ._row_values import check_index_order, check_per_row
from ._steps import (
    Branch,
    find_networks,
    get_branches,
    get_delegate,
    get_fitted_steps,
    get_last_step_and_input,
    is_fitted,
    is_stateless,
    iter_leaf_steps,
)
from ._traversal import iter_estimators, replace_children
