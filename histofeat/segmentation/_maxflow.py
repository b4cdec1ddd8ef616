"""The Boykov-Kolmogorov minimum cut algorithm, for graphs with at most four neighbors per node.

Two search trees of unsaturated arcs grow from the source and the sink. Where they meet, the path is
augmented, and the resulting orphans are adopted or freed. Arc ``d`` of a node leads to
``neighbors[node, d]``, whose arc ``d ^ 1`` is its reverse.
"""

import numpy as np

from histofeat._utils import kernel

_FREE, _SOURCE, _SINK = 0, 1, -1
_ROOT, _ORPHAN = 4, 5  # sentinel values of `parent_arcs`


@kernel
def compute_minimum_cut(
    neighbors: np.ndarray, capacity: np.ndarray, excess: np.ndarray
) -> np.ndarray:
    """Return the mask of the smallest source set of a minimum cut.

    `neighbors` and `capacity` have shape (n_nodes, 4), and a missing neighbor is -1. `excess` is
    the capacity from the source minus that to the sink. `capacity` and `excess` are overwritten
    with residual capacities.
    """
    node_count = excess.size
    trees = np.sign(excess).astype(np.int8)
    parent_arcs = np.where(excess != 0, _ROOT, _ORPHAN).astype(np.int8)
    # `depths` caches the distance to the root, as of augmentation number `timestamps`.
    depths, timestamps, time = np.ones(node_count, np.int32), np.zeros(node_count, np.int64), 0
    queue, is_active = np.arange(node_count).astype(np.int32), np.ones(node_count, np.bool_)
    head, active_count = 0, node_count
    orphans = np.empty(node_count, np.int32)
    while active_count:
        node = queue[head]
        tree, connecting_arc = trees[node], -1
        for arc in range(4 if tree != _FREE else 0):
            neighbor = neighbors[node, arc]
            if neighbor < 0 or trees[neighbor] == tree:
                continue
            if (capacity[node, arc] if tree == _SOURCE else capacity[neighbor, arc ^ 1]) == 0:
                continue
            if trees[neighbor] != _FREE:
                connecting_arc = arc
                break
            trees[neighbor], parent_arcs[neighbor] = tree, arc ^ 1
            depths[neighbor], timestamps[neighbor] = depths[node] + 1, timestamps[node]
            if not is_active[neighbor]:
                queue[(head + active_count) % node_count], is_active[neighbor] = neighbor, True
                active_count += 1
        if connecting_arc < 0:
            is_active[node] = False
            head, active_count = head + 1 if head + 1 < node_count else 0, active_count - 1
            continue

        if tree == _SINK:
            node, connecting_arc = neighbors[node, connecting_arc], connecting_arc ^ 1
        orphan_count = _augment_path(
            node, connecting_arc, neighbors, capacity, excess, parent_arcs, orphans
        )
        time += 1
        while orphan_count:
            orphan_count -= 1
            node = orphans[orphan_count]
            if _adopt_orphan(
                node, neighbors, capacity, trees, parent_arcs, depths, timestamps, time
            ):
                continue
            tree, trees[node] = trees[node], _FREE
            for arc in range(4):
                neighbor = neighbors[node, arc]
                if neighbor < 0 or trees[neighbor] != tree:
                    continue
                if parent_arcs[neighbor] == arc ^ 1:
                    parent_arcs[neighbor], orphans[orphan_count] = _ORPHAN, neighbor
                    orphan_count += 1
                if not is_active[neighbor]:
                    queue[(head + active_count) % node_count], is_active[neighbor] = neighbor, True
                    active_count += 1
    return trees == _SOURCE


@kernel
def _augment_path(
    source_node: int,
    connecting_arc: int,
    neighbors: np.ndarray,
    capacity: np.ndarray,
    excess: np.ndarray,
    parent_arcs: np.ndarray,
    orphans: np.ndarray,
) -> int:
    """Saturate the path through `connecting_arc`, fill `orphans`, and return the orphan count."""
    sink_node = neighbors[source_node, connecting_arc]
    flow = capacity[source_node, connecting_arc]
    for tree in (_SOURCE, _SINK):
        node = source_node if tree == _SOURCE else sink_node
        while parent_arcs[node] != _ROOT:
            arc = parent_arcs[node]
            parent = neighbors[node, arc]
            flow = min(flow, capacity[parent, arc ^ 1] if tree == _SOURCE else capacity[node, arc])
            node = parent
        flow = min(flow, tree * excess[node])

    capacity[source_node, connecting_arc] -= flow
    capacity[sink_node, connecting_arc ^ 1] += flow
    orphan_count = 0
    for tree in (_SOURCE, _SINK):
        node = source_node if tree == _SOURCE else sink_node
        while parent_arcs[node] != _ROOT:
            arc = parent_arcs[node]
            parent = neighbors[node, arc]
            capacity[parent, arc ^ 1] -= tree * flow
            capacity[node, arc] += tree * flow
            if (capacity[parent, arc ^ 1] if tree == _SOURCE else capacity[node, arc]) == 0:
                parent_arcs[node], orphans[orphan_count] = _ORPHAN, node
                orphan_count += 1
            node = parent
        excess[node] -= tree * flow
        if excess[node] == 0:
            parent_arcs[node], orphans[orphan_count] = _ORPHAN, node
            orphan_count += 1
    return orphan_count


@kernel
def _adopt_orphan(
    orphan: int,
    neighbors: np.ndarray,
    capacity: np.ndarray,
    trees: np.ndarray,
    parent_arcs: np.ndarray,
    depths: np.ndarray,
    timestamps: np.ndarray,
    time: int,
) -> bool:
    """Attach `orphan` to its rooted neighbor of minimum depth, and return whether one exists."""
    tree, best_arc, min_depth = trees[orphan], _ORPHAN, trees.size + 1
    for arc in range(4):
        neighbor = neighbors[orphan, arc]
        if neighbor < 0 or trees[neighbor] != tree:
            continue
        if (capacity[neighbor, arc ^ 1] if tree == _SOURCE else capacity[orphan, arc]) == 0:
            continue
        node, depth = neighbor, 0
        while timestamps[node] != time and parent_arcs[node] < _ROOT:
            node, depth = neighbors[node, parent_arcs[node]], depth + 1
        if parent_arcs[node] == _ORPHAN:
            continue
        if parent_arcs[node] == _ROOT:
            depths[node], timestamps[node] = 1, time
        depth += depths[node]
        if depth < min_depth:
            best_arc, min_depth = arc, depth
        while timestamps[neighbor] != time:
            depths[neighbor], timestamps[neighbor] = depth, time
            neighbor, depth = neighbors[neighbor, parent_arcs[neighbor]], depth - 1
    if best_arc != _ORPHAN:
        parent_arcs[orphan], depths[orphan], timestamps[orphan] = best_arc, min_depth + 1, time
    return best_arc != _ORPHAN
