"""Cameras: from an image [B, channels, height, width] in [0, 1] to its features [B, image_features]."""

import numpy as np
import torch
from torch import Tensor, nn

from erl.encoding import FILTERS, TILE, Tiling
from erl.nets.blueprint import ActorConfig
from erl.nets.factories import build_module, check_output, unit_box

Shape = tuple[int, int, int]
_BLUR = 0.6
"""Its standard deviation, as a part of the image's size."""
_SMOOTH_GAINS = 4, 40
"""Of the convolution's first weights, and of the next layer's."""


def camera(shape: Shape, config: ActorConfig) -> nn.Module:
    if config.encoder_factory is not None:
        spaces = unit_box(shape, low=0.0), unit_box(config.image_features)
        module = build_module("actor.encoder_factory", config.encoder_factory, *spaces)
        check_output("actor.encoder_factory", module, [shape], [(config.image_features,)])
        return module
    if config.camera == "deep":
        return deep_camera(shape, config.image_features)
    return ShallowCamera(Tiling(shape, config.image_tiles), config.image_features)


class ShallowCamera(nn.Module):
    """One convolution over the image's tiles, and one layer over all of them."""

    down: Tensor
    across: Tensor

    def __init__(self, tiling: Tiling, features: int) -> None:
        super().__init__()
        channels, height, width = tiling.image
        self.scales = nn.Parameter(torch.tensor([[0.0], [1.0]]).repeat(1, channels))
        """Each channel's shift and scale. The run sets them, and no gradient reaches them."""
        self.convolution = _convolution(channels, FILTERS, TILE, stride=TILE)
        self.summary = nn.Linear(FILTERS * tiling.tiles, features)
        self.norm = nn.LayerNorm(features)
        nn.init.zeros_(self.summary.bias)
        if tiling.is_photograph:
            self._start_smooth(*map(len, tiling.corners))
        self.register_buffer("down", _means(tiling.corners[0], tiling.cell[0], height), persistent=False)
        self.register_buffer("across", _means(tiling.corners[1], tiling.cell[1], width).T, persistent=False)

    @torch.no_grad()
    def _start_smooth(self, rows: int, columns: int) -> None:
        """In a photograph, neighbouring places mean nearly the same. So its first features vary smoothly with them.

        LayerNorm ignores the size of the weights before it. Large ones therefore only learn more slowly.
        """
        filters, summary = self.convolution.weight, self.summary.weight.view(-1, FILTERS, rows, columns)
        filters.copy_(filters.sum(dim=(2, 3), keepdim=True) * (_SMOOTH_GAINS[0] / TILE))
        summary.copy_(_blur(rows) @ summary @ _blur(columns).T * _SMOOTH_GAINS[1])

    def forward(self, images: Tensor) -> Tensor:
        scales = self.scales.detach()[:, :, None, None]
        cells = (self.down @ (images @ self.across) - scales[0]) * scales[1]
        return self.norm(self.summary(self.convolution(cells).relu().flatten(1))).tanh()


def _blur(size: int) -> Tensor:
    """[size, size]: a Gaussian blur along one axis, which keeps the variance of white noise."""
    places = torch.linspace(0, 1, size)
    return nn.functional.normalize((-0.5 * ((places[:, None] - places) / _BLUR).square()).exp())


def _means(corners: np.ndarray, cell: int, size: int) -> Tensor:
    """[cells, size]: the matrix that averages each cell's pixels along one axis."""
    beyond = np.arange(size) - corners.reshape(-1, 1)
    return torch.tensor(((beyond >= 0) & (beyond < cell)) / cell, dtype=torch.float32)


def deep_camera(shape: Shape, features: int) -> nn.Sequential:
    """Halves the image until it is at most 6 pixels across."""
    (channels, height, width), layers = shape, list[nn.Module]()
    while min(height, width) > 1 and (not layers or max(height, width) > 6):
        wider = 32 if layers else 16
        layers += [_convolution(channels, wider, 4, stride=2, padding=1), nn.ReLU()]
        channels, height, width = wider, height // 2, width // 2
    summary = nn.Linear(channels * height * width, features)
    return nn.Sequential(*layers, nn.Flatten(), summary, nn.LayerNorm(features), nn.Tanh())


def _convolution(channels: int, filters: int, size: int, stride: int, padding: int = 0) -> nn.Conv2d:
    convolution = nn.Conv2d(channels, filters, size, stride, padding)
    nn.init.kaiming_normal_(convolution.weight, nonlinearity="relu")
    nn.init.zeros_(convolution.get_parameter("bias"))
    return convolution
