"""Map the labels of an external cohort and the classes of a model to common classes."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np

from histofeat._inference import Predictions
from histofeat._utils import format_truncated_list
from histofeat.exceptions import ParameterError

type LabelMapOption = Mapping[Hashable, Hashable | Sequence[Hashable]]


@dataclass(frozen=True)
class LabelMap:
    """The class of the result for each cohort label and for each model class.

    `classes` is sorted, and `label_indices` and `class_indices` index into it. `entries` lists the
    model's classes for each label of the cohort.
    """

    entries: dict[Hashable, list[Hashable]]
    classes: np.ndarray
    label_indices: dict[Hashable, int]
    class_indices: dict[Hashable, int]

    @classmethod
    def from_option(
        cls, label_map: LabelMapOption, labels: list[Hashable], model_classes: list[Hashable]
    ) -> Self:
        """Validate the `label_map` argument of `validate`, given the cohort's distinct labels."""
        entries = _complete_entries(label_map, labels, model_classes)
        groups: dict[tuple[Hashable, ...], list[Hashable]] = {}
        for label, targets in entries.items():
            groups.setdefault(tuple(targets), []).append(label)
        mapped_classes = {target for targets in groups for target in targets}
        groups |= {(name,): [] for name in model_classes if name not in mapped_classes}
        classes, indices = np.unique_inverse(_name_groups(groups))
        indexed_groups = list(zip(indices.tolist(), groups.items(), strict=True))
        return cls(
            entries,
            classes,
            {label: index for index, (_, members) in indexed_groups for label in members},
            {target: index for index, (targets, _) in indexed_groups for target in targets},
        )

    def map_labels(self, labels: np.ndarray) -> np.ndarray:
        """Return the class of the result for each label of the cohort."""
        return self.classes[[self.label_indices[label] for label in labels.tolist()]]

    def map_predictions(self, predictions: Predictions, model_classes: np.ndarray) -> Predictions:
        """Map the predicted classes. Merged classes add probabilities, or keep the top margin."""
        indices = np.array([self.class_indices[name] for name in model_classes.tolist()])
        order = np.argsort(indices, kind="stable")
        starts = np.searchsorted(indices[order], np.arange(len(self.classes)))
        scores = {
            method: (np.add if method == "predict_proba" else np.maximum).reduceat(
                values[:, order], starts, axis=1
            )
            for method, values in predictions.scores.items()
        }
        labels = self.classes[[self.class_indices[name] for name in predictions.labels.tolist()]]
        return predictions._replace(labels=labels, scores=scores)


def _complete_entries(
    label_map: LabelMapOption, labels: list[Hashable], model_classes: list[Hashable]
) -> dict[Hashable, list[Hashable]]:
    """Return the model's classes for every label, in the order of `model_classes`."""
    if not isinstance(label_map, Mapping):
        raise _make_error(f"must be a dict from labels to classes, not {label_map!r:.60}.")
    if unknown := [label for label in label_map if label not in labels]:
        raise _make_error(
            f"has the keys {_format_values(unknown)}, which are not among the cohort's labels: "
            f"{_format_values(labels)}."
        )
    if unmapped := [name for name in labels if name not in label_map and name not in model_classes]:
        raise _make_error(
            f"needs an entry for the labels {_format_values(unmapped)}, which are not among the "
            f"model's classes: {model_classes}."
        )
    entries = {}
    for label in labels:
        value = label_map.get(label, label)
        targets = list(value) if np.iterable(value) and not isinstance(value, str) else [value]
        if not targets or any(target not in model_classes for target in targets):
            raise _make_error(
                f"maps {label!r} to {value!r}, and must name one or more of the model's classes: "
                f"{model_classes}."
            )
        entries[label] = [name for name in model_classes if name in targets]
    for (first, first_targets), (second, second_targets) in combinations(entries.items(), 2):
        shared = [target for target in first_targets if target in second_targets]
        if shared and len(first_targets) + len(second_targets) > 2:
            raise _make_error(
                f"has overlapping entries: {first!r} maps to {first_targets} and {second!r} to "
                f"{second_targets}, so a prediction of {shared[0]!r} would be ambiguous. Labels "
                "can share a class only if each maps to that class alone."
            )
    return entries


def _name_groups(groups: dict[tuple[Hashable, ...], list[Hashable]]) -> np.ndarray:
    """Return a distinct name for each group of model classes, given the labels that map to it.

    The names are the model's classes. If any are merged, the cohort's labels take precedence.
    """
    if all(len(targets) == 1 for targets in groups):
        return np.array([targets[0] for targets in groups])
    label_names = {str(labels[0]) for labels in groups.values() if len(labels) == 1}
    names = [
        labels[0]
        if len(labels) == 1
        else f"{targets[0]} (model)"
        if str(targets[0]) in label_names
        else targets[0]
        for targets, labels in groups.items()
    ]
    has_one_type = len(set(map(type, names))) == 1
    return np.array(names if has_one_type else list(map(str, names)))


def _format_values(values: list[Hashable]) -> str:
    return format_truncated_list(map(repr, values))


def _make_error(problem: str) -> ParameterError:
    return ParameterError(f"label_map {problem}", parameter="label_map")
