import numpy as np
import pytest

from histofeat.classifiers import BalancedLDA


def test_decision_boundary_is_independent_of_class_frequency():
    X, y = [[-1], [1]] * 50 + [[9], [11]], ["common"] * 100 + ["rare"] * 2
    model = BalancedLDA().fit(X, y)
    assert model.predict_proba([[5]])[0] == pytest.approx([0.5, 0.5])
    np.testing.assert_array_equal(model.predict([[4.99], [5.01]]), ["common", "rare"])
