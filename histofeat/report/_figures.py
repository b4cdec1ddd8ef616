"""Thumbnails and charts as data URLs, so that the report is a single file."""

import base64
import io
import warnings

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image
from sklearn.metrics import ConfusionMatrixDisplay, PredictionErrorDisplay, RocCurveDisplay

from histofeat._data import ImageLike, Tile
from histofeat.evaluation import Evaluation, SlideMap
from histofeat.io import Slide
from histofeat.plotting import add_legend, escape_mathtext, get_class_colors

from ._summaries import EvaluationResult

_MAX_CHART_CLASS_COUNT = 20
_THUMBNAIL_SIZE = 256  # pixels


def encode_thumbnail(image: Slide | ImageLike) -> str:
    """Return a JPEG thumbnail of a tile or a slide."""
    rgb = image.thumbnail(_THUMBNAIL_SIZE) if isinstance(image, Slide) else np.asarray(Tile(image))
    thumbnail, buffer = Image.fromarray(rgb), io.BytesIO()
    thumbnail.thumbnail((_THUMBNAIL_SIZE, _THUMBNAIL_SIZE))
    thumbnail.save(buffer, "JPEG", quality=85)
    return _make_data_url("image/jpeg", buffer)


def render_result_charts(result: EvaluationResult) -> dict[str, str]:
    """Return the charts that apply to `result`, by caption."""
    if not isinstance(result, Evaluation):
        ax = _create_axes(4.5, 4)
        PredictionErrorDisplay.from_predictions(
            result.y, result.predictions, kind="actual_vs_predicted", ax=ax, random_state=0
        )
        return {"True against predicted values": _encode_svg(ax)}
    if len(result.classes) > _MAX_CHART_CLASS_COUNT:
        return {}
    charts = {"Confusion matrix": _render_confusion_matrix(result)}
    if result.scores is not None and len(np.unique(result.y)) > 1:
        caption = "ROC curves of each class against the rest; the diagonal is chance"
        charts[caption] = _render_roc_curves(result, result.scores)
    return charts


def render_map_chart(slide_map: SlideMap) -> str:
    """Return a slide map with its legend."""
    return _encode_svg(slide_map.plot(_create_axes(7, 5)).ax_)


def _render_confusion_matrix(result: Evaluation) -> str:
    side_length = 3.2 + 0.25 * len(result.classes)
    ax, labels = _create_axes(side_length, side_length), list(map(escape_mathtext, result.classes))
    display = ConfusionMatrixDisplay(result.confusion_matrix.to_numpy(), display_labels=labels)
    rotation = "horizontal" if len("".join(labels)) < 25 else "vertical"
    style = {"cmap": "Blues", "colorbar": False, "values_format": "d", "im_kw": {"vmin": 0}}
    display.plot(ax=ax, xticks_rotation=rotation, **style)
    return _encode_svg(ax)


def _render_roc_curves(result: Evaluation, scores: np.ndarray) -> str:
    ax, colors = _create_axes(5.8, 3.7), get_class_colors(len(result.classes))
    class_indices = np.flatnonzero(np.isin(result.classes, result.y))
    if len(result.classes) == 2:
        class_indices = class_indices[1:]  # the two curves are mirror images
    for index in class_indices:
        is_positive, style = result.y == result.classes[index], {"color": colors[index]}
        RocCurveDisplay.from_predictions(is_positive, scores[:, index], ax=ax, curve_kwargs=style)
    ax.plot([0, 1], [0, 1], ":", color="gray")
    ax.set(xlabel="1 − specificity", ylabel="Sensitivity")
    add_legend(ax, result.classes[class_indices], colors[class_indices])
    return _encode_svg(ax)


def _create_axes(width: float, height: float) -> Axes:
    return Figure((width, height), layout="constrained").subplots()


def _encode_svg(ax: Axes) -> str:
    """Encode the figure of `ax`. Text stays text, as the browser has fonts for every script."""
    figure, buffer = ax.get_figure(root=True), io.BytesIO()
    assert figure is not None
    # matplotlib warns of glyphs that its own fonts lack, and of labels too long for the layout.
    with (
        rc_context({"svg.fonttype": "none", "svg.hashsalt": ""}),
        warnings.catch_warnings(action="ignore", category=UserWarning),
    ):
        figure.savefig(buffer, format="svg", bbox_inches="tight", metadata={"Date": None})
    return _make_data_url("image/svg+xml", buffer)


def _make_data_url(media_type: str, buffer: io.BytesIO) -> str:
    return f"data:{media_type};base64,{base64.b64encode(buffer.getvalue()).decode()}"
