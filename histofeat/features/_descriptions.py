"""Collect the descriptions that extractors give of their own columns."""

import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.frozen import FrozenEstimator
from sklearn.pipeline import FeatureUnion


def describe_features(extractor: BaseEstimator) -> pd.Series:
    """Describe each column of an extractor in plain words.

    Parameters
    ----------
    extractor : transformer
        An extractor, a `FeatureSet`, a ``FeatureUnion``, `Radiomics`, or any other transformer with
        ``get_feature_names_out``. A column that its ``describe_columns`` method does not cover is
        described by its name, with spaces for underscores.

    Returns
    -------
    Series of str
        The descriptions, indexed by column name.

    Examples
    --------
    >>> from histofeat.features import Haralick
    >>> descriptions = describe_features(Haralick(channels="eosin", pyramid=2))
    >>> descriptions["eosin_level2_d1_entropy"]
    'Disordered texture (co-occurrence entropy) at 1 px, in eosin at 1/4 size'
    """
    descriptions = [text[:1].upper() + text[1:] for text in list_descriptions(extractor)]
    return pd.Series(descriptions, extractor.get_feature_names_out(), dtype=object)


def list_descriptions(transformer: BaseEstimator) -> list[str]:
    """Return one description per output column of `transformer`, in column order."""
    if isinstance(transformer, FrozenEstimator):
        return list_descriptions(transformer.estimator)
    if hasattr(transformer, "describe_columns"):
        descriptions = transformer.describe_columns()
    elif isinstance(transformer, FeatureUnion):
        return list_member_descriptions(transformer)
    else:
        descriptions = {}
    # A subclass may add columns that the inherited describe_columns does not cover.
    names = transformer.get_feature_names_out()
    return [descriptions.get(name) or str(name).replace("_", " ") for name in names]


def list_member_descriptions(union: FeatureUnion) -> list[str]:
    """Concatenate the descriptions of the members of `union`."""
    members = [member for _, member in union.transformer_list if member != "drop"]
    return [description for member in members for description in list_descriptions(member)]
