"""A small U-Net that reads the history once, for all members."""

from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from models.increment.features import CHANNELS
from models.increment.layers import Residual, double, enlarge, output_layer
from models.increment.sizes import EDGES

# Starting values of the maps that `render.prepare_canvas` reads.
DETAIL_BIASES = [0.0, -3.0, -1.0, -9.0, 1.0, 1.0]


class Encoding(NamedTuple):
    cells: Tensor
    """Features at a quarter of the resolution."""
    regions: Tensor
    """Features at an eighth."""
    detail: Tensor
    """Maps at full resolution."""
    path: Tensor
    """At half resolution, the logit that a crack running nearby passes here."""
    crack_width: Tensor
    """[B, 1, 1, 1], unbounded."""
    hazard: Tensor
    """For each cell, the logits of starting a jump, and then of starting a step past each size edge."""
    outlook: Tensor
    """For each cell, the logits of breaking soon. Only training uses them."""

    def frame_logits(self) -> Tensor:
        """The same logits for the whole frame. Rare events in separate cells add their odds."""
        return self.hazard.flatten(2).logsumexp(2)


class Encoder(nn.Module):
    def __init__(self, widths: tuple[int, int, int, int]) -> None:
        super().__init__()
        fine, cell, _, coarse = widths
        self.stem = nn.Conv2d(CHANNELS, fine, 4, stride=2, padding=1)
        self.loading = nn.Linear(2, fine, bias=False)
        self.first = nn.Sequential(
            nn.Conv2d(fine, 2 * fine, 1),
            nn.ReLU(),
            nn.Conv2d(2 * fine, fine, 1),
            nn.ReLU(),
            nn.Conv2d(fine, fine, 3, padding=1),
        )
        self.downs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(a, b, 3, stride=2, padding=1), nn.ReLU(), Residual(b))
            for a, b in pairwise(widths)
        )
        self.whole_plate = nn.Conv2d(2 * coarse, coarse, 1)
        self.bottom = Residual(coarse)
        self.narrowings = nn.ModuleList(nn.Conv2d(b, a, 1) for a, b in pairwise(widths))
        self.ups = nn.ModuleList(
            [nn.Sequential(nn.Conv2d(fine, fine, 3, padding=1), nn.ReLU()), *map(Residual, widths[1:3])]
        )
        self.detail = output_layer(fine, [bias for bias in DETAIL_BIASES for _ in range(4)])
        self.paths = nn.ModuleList(output_layer(width, [-1.0]) for width in widths[:3])
        self.crack_width = output_layer(2 * coarse, [0.0])
        self.judge = nn.Sequential(nn.Conv2d(cell, cell, 1), nn.ReLU())
        self.hazard = output_layer(cell, [-7.0] * (1 + len(EDGES)))
        self.outlook = output_layer(cell, [-5.0] * 4)

    def forward(self, features: Tensor, loading: Tensor) -> Encoding:
        x = F.relu(self.stem(features) + self.loading(loading)[..., None, None])
        scales = [F.relu(x + self.first(x))]
        for down in self.downs:
            scales.append(down(scales[-1]))
        x = scales[-1]
        summary = torch.cat([x.mean((2, 3), keepdim=True), x.amax((2, 3), keepdim=True)], 1)
        x = self.bottom(x + self.whole_plate(summary))
        for index in (2, 1, 0):
            x = scales[index] = self.ups[index](scales[index] + double(self.narrowings[index](x)))
        # Summed from coarse to fine, so that the map is smooth enough to take second derivatives of.
        path = self.paths[2](scales[2])
        for index in (1, 0):
            path = enlarge(path, 2) + self.paths[index](scales[index])
        judged = self.judge(scales[1])
        return Encoding(
            cells=scales[1],
            regions=scales[2],
            detail=F.pixel_shuffle(self.detail(x), 2).float().contiguous(),
            path=path.float(),
            crack_width=self.crack_width(summary).float(),
            hazard=self.hazard(judged).float(),
            outlook=self.outlook(judged).float(),
        )
