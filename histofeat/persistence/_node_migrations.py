"""Migrations of stored objects that cannot be constructed at all, applied to the schema.

Each one recognizes the earlier layout itself, and returns any other node unchanged.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy.interpolate import BSpline
from sklearn.tree._tree import NODE_DTYPE, Tree
from sklearn.tree._utils import SPLIT_LEAF, SPLIT_NUMERIC

from ._registry import get_full_name
from ._schema import Node, get_node_name, make_call_node, rename_node


def migrate_node(node: Node) -> Node:
    """Return `node` in the layout of the installed libraries, or `node` itself if it has it."""
    migrate = NODE_MIGRATIONS.get(get_node_name(node))
    return node if migrate is None else migrate(node)


def _migrate_tree(node: Node) -> Node:
    if node["__loader__"] != "TreeNode" or len(node["__reduce__"]["args"]["content"]) != 3:
        return node
    arguments = node["__reduce__"]["args"]["content"]
    return make_call_node(node, _build_numeric_tree, *arguments, node["content"])


def _build_numeric_tree(
    feature_count: int, class_counts: np.ndarray, output_count: int, state: dict[str, np.ndarray]
) -> Tree:
    """Build a tree from the state of scikit-learn 1.9, which has no categorical splits."""
    nodes = np.zeros(len(state["nodes"]), NODE_DTYPE)
    for field in state["nodes"].dtype.names or ():
        nodes[field] = state["nodes"][field]
    nodes["split_kind"] = np.where(nodes["left_child"] == -1, SPLIT_LEAF, SPLIT_NUMERIC)
    tree = Tree(feature_count, class_counts, output_count, np.full(feature_count, -1, np.intp))
    tree.__setstate__(state | {"nodes": nodes})
    return tree


def _migrate_spline(node: Node) -> Node:
    if node["__loader__"] != "ObjectNode" or node["content"]["__loader__"] != "DictNode":
        return node
    # SciPy 1.17 prefixes the names of the knots and coefficients with an underscore.
    state = {name.removeprefix("_"): value for name, value in node["content"]["content"].items()}
    arguments = (state[name] for name in ("t", "c", "k", "extrapolate", "axis"))
    return make_call_node(node, _build_spline, *arguments)


def _build_spline(
    knots: np.ndarray, coefficients: np.ndarray, degree: int, extrapolate: bool | str, axis: int
) -> BSpline:
    return BSpline.construct_fast(knots, coefficients, degree, extrapolate, axis)


def _remove_callbacks(node: Node) -> Node:
    """Remove scikit-learn's own callbacks from a list: restoring one can open a socket."""
    if node["__loader__"] != "ListNode":
        return node
    items = [item for item in node["content"] if not is_builtin_callback(get_node_name(item))]
    return node if len(items) == len(node["content"]) else node | {"content": items}


def is_builtin_callback(name: str) -> bool:
    """Return whether the class with the full name `name` is a callback of scikit-learn."""
    return name.startswith("sklearn.callback.")


_PASSIVE_AGGRESSIVE = "sklearn.linear_model._passive_aggressive.PassiveAggressive"
NODE_MIGRATIONS: dict[str, Callable[[Node], Node]] = {
    "builtins.list": _remove_callbacks,
    "scipy.interpolate._bsplines.BSpline": _migrate_spline,
    "sklearn.tree._tree.Tree": _migrate_tree,
    f"{_PASSIVE_AGGRESSIVE}Classifier": partial(
        rename_node, name="sklearn.linear_model.SGDClassifier"
    ),
    f"{_PASSIVE_AGGRESSIVE}Regressor": partial(
        rename_node, name="sklearn.linear_model.SGDRegressor"
    ),
}
BUILDER_NAMES = frozenset(map(get_full_name, (_build_numeric_tree, _build_spline)))
