"""The paper's conditioning features (its section 3.2)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from models.config import PaperConfig

FRAMES_PER_RUN = 101
DENSITY_THRESHOLD = 0.6
SINUSOIDS = 128
SCALAR_SIZES = {"time": SINUSOIDS, "loading": 2, "density": 1}


def to_signed(damage: Tensor) -> Tensor:
    """Equation 4."""
    return 2 * damage - 1


def to_damage(signed: Tensor) -> Tensor:
    """Equation 19."""
    return (signed + 1) / 2


def sinusoids(position: Tensor) -> Tensor:
    """The Transformer's positional encoding: [B] to [B, SINUSOIDS]."""
    half = SINUSOIDS // 2
    frequencies = torch.exp(-math.log(10_000) * torch.arange(half, device=position.device) / half)
    angles = position[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], 1)


def spatial_channels(config: PaperConfig) -> int:
    return sum(config.history if name == "history" else 1 for name in config.spatial)


def spatial_features(frames: Tensor, config: PaperConfig) -> list[Tensor]:
    """Equations 5 to 7, with a frame as the unit of time and a pixel as the unit of length."""
    last = frames[:, -1:]
    padded = F.pad(last, (1, 1, 1, 1), mode="replicate")
    across = (padded[..., 1:-1, 2:] - padded[..., 1:-1, :-2]) / 2
    down = (padded[..., 2:, 1:-1] - padded[..., :-2, 1:-1]) / 2
    available = {
        "history": frames,
        "last_frame": last,
        "velocity": last - frames[:, -2:-1],
        "gradient": (across.square() + down.square()).sqrt(),
    }
    return [to_signed(available[name].clamp(0, 1)) for name in config.spatial]


def scalar_features(frames: Tensor, loading: Tensor, step: Tensor, config: PaperConfig) -> list[Tensor]:
    """The time is that of the frame being forecast, one after `step`. The density is equation 8."""
    available = {
        "time": sinusoids((step + 1) / FRAMES_PER_RUN),
        "loading": loading,
        "density": (frames[:, -1] > DENSITY_THRESHOLD).float().mean((1, 2))[:, None],
    }
    return [available[name] for name in config.scalar]
