"""Colors, legends and scale bars that all displays use."""

from collections.abc import Iterable

import numpy as np
from matplotlib import colormaps, colors
from matplotlib.axes import Axes
from matplotlib.patches import Patch
from mpl_toolkits.axes_grid1.anchored_artists import AnchoredSizeBar

# The Okabe-Ito palette, which is color-blind safe. The colors that contrast with H&E come first.
_PALETTE = ("#009e73", "#e69f00", "#0072b2", "#f0e442", "#56b4e9", "#d55e00", "#000000", "#cc79a7")
_TINT_OPACITY = 0.45


def get_class_colors(class_count: int) -> np.ndarray:
    """Return RGB colors in [0, 1], with shape (class_count, 3)."""
    if class_count <= len(_PALETTE):
        return colors.to_rgba_array(_PALETTE)[:class_count, :3]
    return colormaps["turbo"](np.linspace(0, 1, class_count))[:, :3]


def tint_pixels(pixels: np.ndarray, color: np.ndarray) -> np.ndarray:
    """Return uint8 `pixels` alpha-blended with an RGB `color` in [0, 1]."""
    return ((1 - _TINT_OPACITY) * pixels + _TINT_OPACITY * 255 * color).astype(np.uint8)


def escape_mathtext(label: object) -> str:
    """Escape dollar signs, so that matplotlib does not parse `label` as a formula."""
    return str(label).replace("$", r"\$")


def add_legend(
    ax: Axes,
    labels: Iterable[object],
    label_colors: np.ndarray,
    extra_handles: Iterable[Patch] = (),
) -> None:
    """Add a legend to the right of `ax`, with one RGB row of `label_colors` per label."""
    entries = [
        *zip((Patch(color=color) for color in label_colors), labels, strict=False),
        *((handle, handle.get_label()) for handle in extra_handles),
    ]
    handles, texts = [handle for handle, _ in entries], [escape_mathtext(t) for _, t in entries]
    ax.legend(handles, texts, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def show_image(ax: Axes, image: np.ndarray, shape: tuple[float, ...], mpp: float | None) -> None:
    """Draw `image` over `shape` (height, width) data units, with a scale bar if `mpp` is known."""
    height, width = shape[:2]
    ax.imshow(image, extent=(0, width, height, 0))
    ax.set_axis_off()
    ax.set_autoscale_on(False)
    if mpp is not None:
        max_length = width * mpp / 4
        decade = 10 ** np.floor(np.log10(max_length))
        length = max(n * decade for n in (1, 2, 5) if n == 1 or n * decade <= max_length)
        text = f"{length / 1000:g} mm" if length >= 1000 else f"{length:g} µm"
        bar = AnchoredSizeBar(ax.transData, length / mpp, text, "lower right", pad=0.3, sep=3)
        bar.patch.set(alpha=0.8, linewidth=0)
        ax.add_artist(bar)
