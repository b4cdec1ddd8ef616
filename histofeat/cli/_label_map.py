"""Parse ``--label-map``, given the cohort's labels and the model's classes."""

from collections.abc import Hashable, Sequence
from contextlib import suppress

from histofeat.exceptions import ParameterError


def parse_label_map(
    texts: Sequence[str], labels: Sequence[Hashable], classes: Sequence[Hashable]
) -> dict[Hashable, list[Hashable]]:
    """Convert each ``LABEL=CLASS,CLASS`` to an entry. A repeated label accumulates its classes.

    Names are matched against `labels` and `classes`, so they may be numbers or contain "=" and ",".
    An unmatched name is kept as text, for `validate` to report.
    """
    label_map: dict[Hashable, list[Hashable]] = {}
    for text in texts:
        splits = [(text[:i], text[i + 1 :]) for i, char in enumerate(text) if char == "="]
        if not splits:
            raise ParameterError(
                f"--label-map takes LABEL=CLASS,CLASS, not {text!r}.", parameter="--label-map"
            )
        known_splits = (split for split in splits[::-1] if _find_value(split[0], labels) in labels)
        label, targets = next(known_splits, splits[0])
        entry = label_map.setdefault(_find_value(label, labels), [])
        entry += _split_classes(targets, classes)
    return label_map


def _split_classes(text: str, classes: Sequence[Hashable]) -> list[Hashable]:
    """Split `text` at commas, and prefer the longest names that are in `classes`."""
    tokens, values = text.split(","), []
    while tokens:
        candidates = [_find_value(",".join(tokens[: i + 1]), classes) for i in range(len(tokens))]
        index = max((i for i, value in enumerate(candidates) if value in classes), default=0)
        values.append(candidates[index])
        tokens = tokens[index + 1 :]
    return values


def _find_value(text: str, values: Sequence[Hashable]) -> Hashable:
    """Return the item of `values` that `text` denotes, or else `text`."""
    value_by_text = {str(value): value for value in values}
    for candidate in (text, text.strip()):
        if candidate in value_by_text:
            return value_by_text[candidate]
    with suppress(ValueError):
        return values[values.index(float(text))]
    return text
