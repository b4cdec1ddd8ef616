import runpy
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from histofeat._data import Pixels
from histofeat.exceptions import ParameterError
from histofeat.metrics import dice
from histofeat.segmentation import Component, EMLDASegmenter, GraphCutSegmenter
from histofeat.segmentation._components import initialize_components, make_palette
from histofeat.segmentation._graph_cut import PottsEnergy, minimize_energy
from histofeat.segmentation._maxflow import compute_minimum_cut

peers = SimpleNamespace(
    **runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/_tissue_peers.py"))
)
COLORS = np.array([(244, 243, 245), (80, 50, 135), (185, 150, 205), (230, 150, 195)])
parametrize_segmenter = pytest.mark.parametrize(
    "segmenter", [EMLDASegmenter(), GraphCutSegmenter()], ids=repr
)


def draw_stripes(components, strength=1.0, tint=1.0, illumination=1.0, noise=5.0):
    """Return a synthetic image with one stripe per entry of `components`, and its labels."""
    labels = np.tile(np.repeat(components, 24), (60, 1))
    colors = 255 * (COLORS / 255) ** (strength * np.asarray(tint))
    colors[0] = COLORS[0]
    image = illumination * colors[labels] + np.random.default_rng(0).normal(
        0, noise, (*labels.shape, 3)
    )
    return image.clip(0, 255).astype(np.uint8), labels


@parametrize_segmenter
@pytest.mark.parametrize(
    "stain",
    [
        {},
        {"strength": 0.6},
        {"strength": 1.8},
        {"tint": (0.7, 1, 1.3)},
        {"tint": (1.3, 1, 0.8)},
        {"illumination": 0.85, "noise": 3},
    ],
    ids=str,
)
def test_labels_are_invariant_to_staining(segmenter, stain):
    image, labels = draw_stripes([0, 1, 2, 3, 3], **stain)
    assert np.mean(segmenter.transform([image])[0] == labels) > 0.98


@parametrize_segmenter
@pytest.mark.parametrize(
    "components", [[0], [3], [0, 3], [0, 1], [1, 3], [0, 1, 3], [2, 3], [1, 2, 3]]
)
def test_absent_component_stays_empty(segmenter, components):
    image, labels = draw_stripes(components)
    actual = segmenter.transform([image])[0]
    assert set(np.unique(actual)) == set(components)
    assert np.mean(actual == labels) > 0.98


@parametrize_segmenter
def test_dense_fibers_in_pure_stroma_are_labeled_stroma(segmenter):
    image = np.hstack([draw_stripes([3], strength=strength)[0] for strength in (0.7, 1, 1.5, 2.2)])
    assert np.all(segmenter.transform([image])[0] == Component.STROMA)


@parametrize_segmenter
def test_real_glass_is_background_and_lymphocytes_are_nuclei(segmenter, data):
    def compute_fraction(class_name, component):
        paths = sorted((data / "kather2016" / class_name).iterdir())[::10]
        return np.mean(np.array(segmenter.transform(paths)) == component)

    assert compute_fraction("08_EMPTY", Component.BACKGROUND) > 0.99
    in_stroma = compute_fraction("02_STROMA", Component.NUCLEI)
    assert compute_fraction("04_LYMPHO", Component.NUCLEI) > 2 * in_stroma


@parametrize_segmenter
def test_nuclei_component_matches_annotated_nuclei(segmenter, data):
    paths = sorted((data / "cpm15/images").iterdir())
    true_maps = [cv2.imread(str(data / "cpm15/nuclei" / path.name), -1) for path in paths]
    actual = [labels == Component.NUCLEI for labels in segmenter.transform(paths)]
    assert np.mean(list(map(dice, true_maps, actual, strict=True))) > 0.72


@pytest.mark.parametrize("max_iter", [1, 30])
def test_emlda_matches_iterated_scikit_learn_lda(max_iter):
    image = cv2.GaussianBlur(draw_stripes([0, 1, 2, 3, 1, 3, 0, 2], noise=60)[0], (0, 0), 3)
    colors, counts, color_indices = make_palette(Pixels(image))
    per_color = colors * 1.0, *initialize_components(colors, counts)
    initial_state = [array[color_indices.ravel()] for array in per_color]
    expected = peers.run_sklearn_emlda(*initial_state, max_iter)
    assert np.mean(expected != initial_state[1]) > 0.01
    actual = EMLDASegmenter(max_iter=max_iter).transform([image])[0]
    np.testing.assert_array_equal(actual.ravel(), expected)


@given(st.integers(0, 10**6), st.integers(1, 30), st.integers(1, 30), st.integers(1, 60))
def test_minimum_cut_matches_pymaxflow(seed, height, width, max_capacity):
    import maxflow

    rng = np.random.default_rng(seed)
    nodes = np.pad(np.arange(height * width).reshape(height, width), 1, constant_values=-1)
    shifted_nodes = nodes[1:-1, 2:], nodes[1:-1, :-2], nodes[2:, 1:-1], nodes[:-2, 1:-1]
    neighbors = np.stack(shifted_nodes, -1).reshape(-1, 4).astype(np.int32)
    capacity = rng.integers(0, max_capacity, neighbors.shape, np.int32)
    excess = rng.integers(-20, 21, len(neighbors), np.int32)
    excess[rng.random(excess.size) < 0.3] = 0
    tails, arcs = np.nonzero(neighbors >= 0)
    heads, weights = neighbors[tails, arcs], capacity[tails, arcs]
    graph = maxflow.Graph[int]()
    graph.add_grid_tedges(graph.add_nodes(excess.size), excess.clip(0), (-excess).clip(0))
    for tail, head, weight in zip(tails, heads, weights, strict=True):
        graph.add_edge(tail, head, weight, 0)

    is_source = compute_minimum_cut(neighbors, capacity.copy(), excess.copy())
    terminal_capacity = excess.clip(0)[~is_source].sum() + (-excess).clip(0)[is_source].sum()
    assert (
        terminal_capacity + weights[is_source[tails] & ~is_source[heads]].sum() == graph.maxflow()
    )


@given(st.integers(0, 10**6), st.sampled_from([(1, 8), (8, 1), (2, 5), (3, 3)]))
def test_final_energy_is_minimal_under_expansion_moves(seed, shape):
    rng = np.random.default_rng(seed)
    color_indices = np.arange(np.prod(shape), dtype=np.uint32).reshape(shape)
    right, down = rng.integers(0, 15, (2, *shape), np.int32)
    right[:, -1] = down[-1] = 0
    energy = PottsEnergy(
        rng.integers(0, 30, (3, color_indices.size), np.int32), color_indices, right, down
    )
    labels = minimize_energy(energy, 100)
    subsets = np.arange(2**color_indices.size)[:, None, None] >> color_indices & 1
    moves = [np.where(subset, alpha, labels) for subset in subsets for alpha in range(3)]
    min_energy = min(peers.compute_potts_energy(energy, move) for move in moves)
    assert peers.compute_potts_energy(energy, labels) == min_energy


@pytest.mark.parametrize("smoothness", [0.5, 2, 100])
def test_energy_is_within_one_percent_of_pymaxflow(real_tiles, smoothness):
    for tile in real_tiles[::2]:
        energy = GraphCutSegmenter(smoothness=smoothness)._build_energy(Pixels(tile))
        actual = peers.compute_potts_energy(energy, minimize_energy(energy, 2))
        assert actual <= 1.01 * peers.compute_potts_energy(
            energy, peers.run_pymaxflow_expansion(energy, 2)
        )


def test_edge_weights_follow_contrast(make_image):
    image = Pixels(make_image(0))
    palette, energy = make_palette(image), GraphCutSegmenter(smoothness=10)._build_energy(image)
    horizontal, vertical = (
        np.sum(np.diff(palette.colors[palette.color_indices] * 1.0, axis=axis) ** 2, -1)
        for axis in (1, 0)
    )
    mean = np.concatenate([horizontal, vertical], axis=None).mean()
    np.testing.assert_allclose(
        energy.right_weights[:, :-1], 640 * np.exp(-horizontal / mean / 2), atol=3
    )
    np.testing.assert_allclose(energy.down_weights[:-1], 640 * np.exp(-vertical / mean / 2), atol=3)


def test_smoothing_removes_speckle():
    image, labels = draw_stripes([0, 1, 2, 3, 3], noise=22)
    unsmoothed_error, smoothed_error = (
        np.mean(GraphCutSegmenter(smoothness=smoothness).transform([image])[0] != labels)
        for smoothness in (0, 2)
    )
    assert smoothed_error < unsmoothed_error


@pytest.mark.parametrize(
    "segmenter",
    [
        EMLDASegmenter(max_iter=0),
        EMLDASegmenter(tol=-1),
        GraphCutSegmenter(smoothness=101),
        GraphCutSegmenter(n_cycles=0.5),
    ],
    ids=repr,
)
def test_invalid_parameter_raises_with_its_name(segmenter, images):
    name = repr(segmenter).split("(")[1].split("=")[0]
    with pytest.raises(ParameterError, match=name) as error:
        segmenter.transform(images)
    assert error.value.parameter == name
