import numpy as np
import pytest
from sklearn.linear_model import LinearRegression
from sklearn.metrics import recall_score, roc_auc_score
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import LinearSVC

from histofeat.cli._label_map import parse_label_map
from histofeat.datasets import Cohort
from histofeat.evaluation import validate
from histofeat.exceptions import ParameterError
from histofeat.report import compute_summary_metrics

CLASSES = ["DEBRIS", "MUCOSA", "STROMA", "TUMOR"]
TRAINING = Cohort(np.eye(4), CLASSES, list("abcd"))
MERGE = {"epithelium": ["TUMOR", "MUCOSA"], "stroma": "STROMA"}
PROBABILITIES = np.array(
    [
        [0.0, 0.1, 0.1, 0.8],
        [0.1, 0.7, 0.1, 0.1],
        [0.0, 0.3, 0.4, 0.3],  # STROMA is predicted, though the merged class is likelier
        [0.7, 0.1, 0.1, 0.1],
        [0.1, 0.0, 0.9, 0.0],
    ]
)


class EchoClassifier(KNeighborsClassifier):
    """Returns its input as the probabilities."""

    def predict_proba(self, X):
        return np.asarray(X)

    def predict(self, X):
        return self.classes_[np.argmax(X, axis=1)]


def run_validation(labels, label_map, classes=CLASSES, model=None):
    model = (model or EchoClassifier(1)).fit(TRAINING.X, classes)
    cohort = Cohort(PROBABILITIES, labels, list("vwxyz"))
    return validate(model, cohort, TRAINING, label_map=label_map)


def test_merged_classes_add_probabilities_and_keep_the_prediction():
    labels = ["epithelium"] * 4 + ["stroma"]
    result = run_validation(labels, MERGE)
    assert result.classes.tolist() == ["DEBRIS", "epithelium", "stroma"]
    assert result.predictions.tolist() == ["epithelium"] * 2 + ["stroma", "DEBRIS", "stroma"]
    np.testing.assert_allclose(result.scores[:, 1], [0.9, 0.8, 0.6, 0.2, 0])
    assert result.confusion_matrix.to_numpy().tolist() == [[0, 0, 0], [1, 2, 1], [0, 0, 1]]
    expected = recall_score(labels, result.predictions, labels=list(MERGE), average="macro")
    assert result.balanced_accuracy == expected == 0.75
    assert compute_summary_metrics(result).loc["balanced_accuracy", "chance"] == 0.5
    assert result.auc["stroma"] == roc_auc_score(result.y == "stroma", PROBABILITIES[:, 2])
    assert result.label_map == {"epithelium": ["MUCOSA", "TUMOR"], "stroma": ["STROMA"]}


def test_labels_share_a_class_and_unmapped_classes_map_to_themselves():
    labels = ["grade 1", "grade 2", "TUMOR", "DEBRIS", "stroma"]
    result = run_validation(labels, {"grade 1": "TUMOR", "grade 2": "TUMOR", "stroma": "STROMA"})
    assert result.y.tolist() == ["TUMOR"] * 3 + ["DEBRIS", "STROMA"]
    np.testing.assert_array_equal(result.scores, PROBABILITIES)
    assert result.accuracy == 0.6
    assert result.by_patient().to_frame()["cohort_label"].tolist() == labels


def test_unmapped_class_is_distinct_from_a_label_of_the_same_name():
    result = run_validation([0, 0, 2, 0, 2], {0: [1, 3]}, classes=[0, 1, 2, 3])
    assert result.predictions.tolist() == ["0", "0", "2", "0 (model)", "2"]
    assert result.accuracy == 0.8


def test_merged_classes_keep_their_largest_margin():
    model = LinearSVC()
    result = run_validation(["epithelium"] * 4 + ["stroma"], MERGE, model=model)
    expected = model.decision_function(PROBABILITIES)[:, [1, 3]].max(axis=1)
    np.testing.assert_array_equal(result.scores[:, 1], expected)


@pytest.mark.parametrize(
    ("label_map", "message"),
    [
        (None, "not the labels.*label_map"),
        ("a", "must be a dict"),
        ({"a": "TUMOR"}, "needs an entry for the labels 'b'"),
        ({"a": "TUMOR", "b": "TUMOR", "c": "TUMOR"}, "keys 'c'"),
        ({"a": "TUMOR", "b": "tumor"}, "maps 'b' to 'tumor'"),
        ({"a": "TUMOR", "b": []}, "maps 'b' to"),
        ({"a": ["TUMOR", "MUCOSA"], "b": "MUCOSA"}, "overlapping.*'MUCOSA' would be"),
        ({"a": ["TUMOR", "STROMA"], "b": "MUCOSA"}, "overlapping.*'STROMA' would be"),
    ],
)
def test_invalid_label_map_raises(label_map, message):
    with pytest.raises(ParameterError, match=message) as error:
        run_validation(["a", "a", "b", "b", "STROMA"], label_map)
    assert error.value.parameter == "label_map"


def test_regressor_rejects_a_label_map():
    with pytest.raises(ParameterError, match="regressor"):
        run_validation(list(range(5)), {0: 1}, classes=[0, 1, 2, 3], model=LinearRegression())


@pytest.mark.parametrize(
    ("texts", "labels", "classes", "expected"),
    [
        (["e=T, M", "s=S"], ["e", "s"], ["M", "S", "T"], {"e": ["T", "M"], "s": ["S"]}),
        (["a,b=x, y,z"], ["a,b"], ["x", "x, y", "z"], {"a,b": ["x, y", "z"]}),
        (["a=x", "a=y"], ["a"], ["x", "x,y", "y"], {"a": ["x", "y"]}),
        (["n>=2=t<=1"], ["n>=2"], ["t<=1"], {"n>=2": ["t<=1"]}),
        (["1=0,2"], [1.0], [0, 2], {1.0: [0, 2]}),
        (["01=True"], ["1", "01"], [False, True], {"01": [True]}),
        (["typo=x,other"], ["a"], ["x"], {"typo": ["x", "other"]}),
    ],
)
def test_option_is_parsed_against_the_known_names(texts, labels, classes, expected):
    assert parse_label_map(texts, labels, classes) == expected
