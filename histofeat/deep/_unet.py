"""The residual 3-D U-Net of `VolumeSegmenter`.

Saved models store weights by ``state_dict`` key, so the names and nesting of the submodules are
fixed. The order in which they are constructed determines the initial weights for a seed.
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class ResidualUNet(nn.Module):
    """A 3-D U-Net of residual blocks that downsamples with strided convolutions.

    Parameters
    ----------
    in_channels, out_channels : int
        The channel counts of the input and of the output logits.
    widths : sequence of int
        The channel count of each level, followed by that of the bottleneck. Each level halves the
        resolution, so input dimensions must be multiples of ``2 ** (len(widths) - 1)``.
    """

    def __init__(self, in_channels: int, out_channels: int, widths: Sequence[int]) -> None:
        super().__init__()
        self.model = _build_level(in_channels, out_channels, widths, returns_logits=True)

    def forward(self, volumes: Tensor) -> Tensor:
        """Return the logits of each voxel."""
        return self.model(volumes)


class _ResidualBlock(nn.Module):
    """The sum of a sequence of convolution units and a shortcut."""

    def __init__(self, units: Sequence[nn.Module], shortcut: nn.Module) -> None:
        super().__init__()
        self.conv = nn.Sequential(OrderedDict((f"unit{i}", unit) for i, unit in enumerate(units)))
        self.residual = shortcut

    def forward(self, maps: Tensor) -> Tensor:
        return self.residual(maps) + self.conv(maps)


class _SkipConnection(nn.Module):
    """The channel-wise concatenation of a module's input and output."""

    def __init__(self, submodule: nn.Module) -> None:
        super().__init__()
        self.submodule = submodule

    def forward(self, maps: Tensor) -> Tensor:
        return torch.cat([maps, self.submodule(maps)], dim=1)


def _build_level(
    in_channels: int, out_channels: int, widths: Sequence[int], *, returns_logits: bool = False
) -> nn.Module:
    """Return an encoder block, the deeper levels under a skip connection, and a decoder block."""
    width, *deeper_widths = widths
    if len(deeper_widths) == 1:
        inner_channels = deeper_widths[0]
        inner = _build_encoder_block(width, inner_channels, stride=1)
    else:
        inner_channels = width
        inner = _build_level(width, inner_channels, deeper_widths)
    return nn.Sequential(
        _build_encoder_block(in_channels, width, stride=2),
        _SkipConnection(inner),
        _build_decoder_block(width + inner_channels, out_channels, returns_logits),
    )


def _build_encoder_block(in_channels: int, out_channels: int, stride: int) -> nn.Module:
    units = [
        _build_unit(nn.Conv3d(in_channels, out_channels, 3, stride, padding=1)),
        _build_unit(nn.Conv3d(out_channels, out_channels, 3, padding=1)),
    ]
    # With a stride, a 1 × 1 × 1 kernel would skip seven of every eight voxels.
    kernel_size = 1 if stride == 1 else 3
    shortcut = nn.Conv3d(in_channels, out_channels, kernel_size, stride, kernel_size // 2)
    return _ResidualBlock(units, shortcut)


def _build_decoder_block(in_channels: int, out_channels: int, returns_logits: bool) -> nn.Module:
    upsampling = nn.ConvTranspose3d(in_channels, out_channels, 3, 2, padding=1, output_padding=1)
    convolution = nn.Conv3d(out_channels, out_channels, 3, padding=1)
    unit = _build_unit(convolution, is_linear=returns_logits)
    return nn.Sequential(_build_unit(upsampling), _ResidualBlock([unit], nn.Identity()))


def _build_unit(
    convolution: nn.Conv3d | nn.ConvTranspose3d, *, is_linear: bool = False
) -> nn.Module:
    """Return `convolution`, followed by batch normalization and PReLU unless `is_linear`."""
    unit = nn.Sequential(OrderedDict(conv=convolution))
    if not is_linear:
        # Instance normalization would make a healthy window's brightest region look like tumor.
        layers = OrderedDict(N=nn.BatchNorm3d(convolution.out_channels), A=nn.PReLU())
        unit.add_module("adn", nn.Sequential(layers))
    return unit
