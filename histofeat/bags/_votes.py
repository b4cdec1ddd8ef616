"""Aggregate the predictions for a patient's tiles into one for the patient."""

import numpy as np

VOTES = ("majority", "mean", "confident")


def compute_vote_fractions(
    one_hot_predictions: np.ndarray, probabilities: np.ndarray, vote: str, confidence: float
) -> np.ndarray:
    """Return each class's fraction of the vote, from one-hot predictions and probabilities."""
    mean_probabilities = probabilities.mean(axis=0)
    is_voting = probabilities.max(axis=1) >= (confidence if vote == "confident" else -np.inf)
    if vote == "mean" or not is_voting.any():
        return mean_probabilities
    # The mean probabilities have a negligible weight, which only breaks ties.
    return (1 - 1e-9) * one_hot_predictions[is_voting].mean(axis=0) + 1e-9 * mean_probabilities
