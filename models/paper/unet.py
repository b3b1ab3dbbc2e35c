"""The paper's U-Net (its section 3.4). Scalars and the diffusion level enter at the bottleneck only."""

from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.paper.features import SINUSOIDS, sinusoids

GROUPS = 8


def _convolution(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.GroupNorm(GROUPS, outputs), nn.SiLU())


def _perceptron(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, outputs), nn.SiLU(), nn.Linear(outputs, outputs))


class Block(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.body = nn.Sequential(_convolution(inputs, outputs), _convolution(outputs, outputs))
        self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.shortcut(x), self.body(x))


class UNet(nn.Module):
    def __init__(self, channels: int, scalars: int, width: int) -> None:
        super().__init__()
        widths = [width, 2 * width, 4 * width, 8 * width]
        bottom = widths[-1]
        self.scalars = _perceptron(scalars, bottom) if scalars else None
        self.level = _perceptron(SINUSOIDS, bottom)
        self.downs = nn.ModuleList(Block(a, b) for a, b in pairwise([channels, *widths]))
        self.bottleneck = nn.ModuleList(Block(bottom, bottom) for _ in range(4))
        rising = list(pairwise([bottom, *reversed(widths)]))
        self.narrowings = nn.ModuleList(nn.Conv2d(a, b, 1) for a, b in rising)
        self.ups = nn.ModuleList(Block(2 * b, b) for _, b in rising)
        self.output = nn.Conv2d(width, 1, 1)

    def forward(self, x: Tensor, scalars: list[Tensor], level: Tensor) -> Tensor:
        embedding = self.level(sinusoids(level.float()))
        if self.scalars is not None:
            embedding = embedding + self.scalars(torch.cat(scalars, 1))
        skips = []
        for down in self.downs:
            skips.append(down(x))
            x = F.max_pool2d(skips[-1], 2)
        for block in self.bottleneck:
            x = block(x + embedding[..., None, None])
        for narrow, up in zip(self.narrowings, self.ups, strict=True):
            x = up(torch.cat([F.interpolate(narrow(x), scale_factor=2), skips.pop()], 1))
        # Half precision would round away increments of 10⁻³.
        with torch.autocast(x.device.type, enabled=False):
            return self.output.forward(x.float())
