"""Small built-in architectures: two classifier trunks, and an autoencoder."""

from collections.abc import Callable
from itertools import pairwise

from torch import nn

_AUTOENCODER_WIDTHS = (3, 16, 32, 64, 64)
AUTOENCODER_STRIDE = 2 ** (len(_AUTOENCODER_WIDTHS) - 1)


def build_lenet8() -> nn.Module:
    """Return a wide trunk that has 8 layers together with the output layer and softmax."""
    return _initialize_he_normal(
        *(nn.Conv2d(3, 48, 7, stride=2, padding=3), nn.ReLU(), nn.MaxPool2d(3, ceil_mode=True)),
        *(nn.Conv2d(48, 96, 5, padding=2), nn.ReLU(), nn.AdaptiveAvgPool2d(1)),
    )


def build_lenet19() -> nn.Module:
    """Return a narrowing trunk that has 19 layers together with the output layer and softmax."""
    layers = [nn.Conv2d(3, 48, 7, stride=2, padding=3), nn.ReLU()]
    for in_channels, out_channels in pairwise((48, 48, 32, 32, 24)):
        layers += [
            nn.MaxPool2d(2, ceil_mode=True),
            nn.Conv2d(in_channels, out_channels, 3, padding=1),
            nn.ReLU(),
        ]
    pooling = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten())
    return _initialize_he_normal(*layers, pooling, nn.Linear(24, 64), nn.ReLU())


def _initialize_he_normal(*layers: nn.Module) -> nn.Module:
    """Chain `layers`, initialized to preserve variance, since they include no normalization."""
    for layer in layers:
        if isinstance(layer, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
            nn.init.zeros_(layer.bias)
    return nn.Sequential(*layers)


def build_encoder(size: int, n_features: int) -> nn.Module:
    """Return the autoencoder's encoder. `size` must be a multiple of `AUTOENCODER_STRIDE`."""
    layers: list[nn.Module] = []
    for in_channels, out_channels in pairwise(_AUTOENCODER_WIDTHS):
        layers += [
            nn.Conv2d(in_channels, out_channels, 4, 2, 1),
            nn.BatchNorm2d(out_channels),
            nn.LeakyReLU(0.2),
        ]
    input_count = _AUTOENCODER_WIDTHS[-1] * (size // AUTOENCODER_STRIDE) ** 2
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(input_count, n_features))


def build_decoder(size: int, n_features: int) -> nn.Module:
    """Return the decoder that matches `build_encoder`."""
    map_size = size // AUTOENCODER_STRIDE
    layers = [
        nn.Linear(n_features, _AUTOENCODER_WIDTHS[-1] * map_size**2),
        nn.Unflatten(1, (-1, map_size, map_size)),
    ]
    for in_channels, out_channels in pairwise(_AUTOENCODER_WIDTHS[::-1]):
        layers += [
            nn.BatchNorm2d(in_channels),
            nn.ReLU(),
            nn.ConvTranspose2d(in_channels, out_channels, 4, 2, 1),
        ]
    return nn.Sequential(*layers)


# Saved models store these keys, and the names of the builders' parameters.
BUILTIN_NETWORKS: dict[str, Callable[..., nn.Module]] = {
    "lenet8": build_lenet8,
    "lenet19": build_lenet19,
    "autoencoder": build_encoder,
}
