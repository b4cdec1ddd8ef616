"""Device selection, numeric precision and random seeds for torch."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
import torch

from histofeat._utils import check_choice
from histofeat.exceptions import HistofeatError, ParameterError

# torch has one global generator per process, and folds may run in threads.
_rng_lock = threading.RLock()


class SupportsRuntime(Protocol):
    """An estimator with the parameters that select a `Runtime`."""

    device: str
    precision: str


@dataclass(frozen=True)
class Runtime:
    """A torch device, and the dtype in which networks compute on it."""

    device: torch.device
    dtype: torch.dtype

    @classmethod
    def from_estimator(cls, estimator: SupportsRuntime, *, training: bool = False) -> Self:
        """Validate an estimator's `device` and `precision`, and resolve "auto" for this machine."""
        device = _resolve_device(estimator.device)
        precision = check_choice("precision", estimator.precision, ("auto", "full", "half"))
        if precision == "auto":
            is_half = _supports_bfloat16(device) if training else device.type == "cuda"
        else:
            is_half = precision == "half"
        # float16 is more precise, but gradients underflow in it, and few CPUs support it.
        half_dtype = torch.bfloat16 if training or device.type == "cpu" else torch.float16
        return cls(device, half_dtype if is_half else torch.float32)

    @property
    def cache_key(self) -> tuple[str, ...]:
        """The properties of this runtime that can change a cached result."""
        return self.device.type, str(self.dtype), str(torch.__version__)

    def autocast(self) -> AbstractContextManager[object]:
        """Return a context manager in which networks compute in `dtype`."""
        is_half = self.dtype != torch.float32
        return torch.autocast(self.device.type, self.dtype if is_half else None, enabled=is_half)

    def to_device(self, network: torch.nn.Module) -> torch.nn.Module:
        """Move `network` to the device, with 2-D kernels in the faster channels-last layout."""
        for layer in network.to(self.device).modules():
            if isinstance(layer, torch.nn.Conv2d):
                layer.to(memory_format=torch.channels_last)
        return network

    def stack_arrays(self, arrays: Sequence[np.ndarray]) -> torch.Tensor:
        """Stack arrays of equal shape into a tensor of the same dtype on the device."""
        dtype = torch.from_numpy(np.empty(0, arrays[0].dtype)).dtype
        shape = len(arrays), *arrays[0].shape
        batch = torch.empty(shape, dtype=dtype, pin_memory=self.device.type == "cuda")
        np.stack(arrays, out=batch.numpy())
        return batch.to(self.device, non_blocking=batch.is_pinned())

    def make_image_batch(
        self, images: Sequence[np.ndarray], mean: Sequence[float], std: Sequence[float]
    ) -> torch.Tensor:
        """Return uint8 RGB images as a normalized NCHW batch. `mean` and `std` are in 0..1.

        Conversion to float happens on the device, so that only bytes are transferred.
        """
        offset, scale = (255 * torch.tensor(values, device=self.device) for values in (mean, std))
        return self.stack_arrays(images).float().sub_(offset).div_(scale).permute(0, 3, 1, 2)

    def run_inference(self, function: Callable[..., torch.Tensor], *args: object) -> np.ndarray:
        """Return ``function(*args)`` as a float32 array, computed without gradients.

        A result that overflows float16, whose maximum is 65,504, is recomputed in float32.
        """
        with torch.inference_mode(), self.autocast():
            output = function(*args).float().cpu().numpy()
        if np.isfinite(output).all():
            return output
        if self.dtype == torch.float16:
            return Runtime(self.device, torch.float32).run_inference(function, *args)
        raise HistofeatError("The network's output contains NaN or infinity. Check its weights.")


def get_portable_device(device: str | torch.device) -> str:
    """Return the `device` to store in a model file, which may be loaded without that GPU."""
    return "cpu" if str(device) == "cpu" else "auto"


def _resolve_device(device: str | torch.device) -> torch.device:
    if device == "auto":
        has_mps = torch.backends.mps.is_available()
        return torch.device("cuda" if torch.cuda.is_available() else "mps" if has_mps else "cpu")
    try:
        return torch.empty(0, device=torch.device(device)).device
    except (AssertionError, RuntimeError, TypeError) as error:
        raise ParameterError(
            f"device={device!r} is not available ({error!s:.80}). Use 'auto', 'cpu' or the name "
            "of an available GPU.",
            parameter="device",
        ) from None


def _supports_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@contextmanager
def use_seed(seed: int | np.integer, device: torch.device | None = None) -> Iterator[None]:
    """Seed torch's generators for the CPU and `device`, and restore their state on exit."""
    gpus = [device] if device is not None and device.type != "cpu" else []
    with _rng_lock, torch.random.fork_rng(gpus, device_type=gpus[0].type if gpus else "cuda"):
        (torch.manual_seed if gpus else torch.default_generator.manual_seed)(int(seed))
        yield
