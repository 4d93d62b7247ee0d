"""The shapes of the built-in encoder, which its PyTorch modules and its kernels share."""

from dataclasses import dataclass
from functools import cached_property
from math import ceil

import numpy as np

TILE = 3
"""Cells across a tile."""
FILTERS = 16
"""Of the convolution that reads each tile."""


@dataclass(frozen=True)
class Tiling:
    """An image as at most `most` x `most` tiles, spread evenly over it. Each is 3x3 cells.

    In a grid a cell is a pixel, and the tiles overlap as a usual 3x3 convolution's do. In a larger image they move
    apart. Once they would leave gaps, a cell is the mean of several pixels. So no image has more tiles than that.
    """

    image: tuple[int, int, int]
    """Channels, height and width."""
    most: int

    @cached_property
    def cell(self) -> tuple[int, ...]:
        """Its height and width in pixels."""
        return tuple(ceil(size / (TILE * self.most)) for size in self.image[1:])

    @cached_property
    def corners(self) -> list[np.ndarray]:
        """Down, and then across: the first pixel of each cell, [tiles, 3]."""
        corners = []
        for size, cell in zip(self.image[1:], self.cell, strict=True):
            last = max(size - TILE * cell, 0)
            tiles = np.linspace(0, last, min(self.most, last + 1)).round().astype(np.int64)
            corners.append(np.minimum(tiles[:, None] + cell * np.arange(TILE), size - cell))
        return corners

    @property
    def is_photograph(self) -> bool:
        """Whether it has more pixels than cells."""
        return max(self.cell) > 1

    @property
    def tiles(self) -> int:
        return len(self.corners[0]) * len(self.corners[1])

    @property
    def tile_values(self) -> int:
        return self.image[0] * TILE * TILE

    def weights(self, features: int) -> int:
        """Each channel's shift and scale, the convolution, and a normalised layer of so many features."""
        return 2 * self.image[0] + FILTERS * (self.tile_values + 1) + features * (FILTERS * self.tiles + 3)

    def multiplications(self, features: int) -> int:
        return self.tiles * FILTERS * (self.tile_values + features) + int(np.prod(self.image)) * sum(self.cell)


@dataclass(frozen=True)
class EncoderShape:
    """One agent's built-in cameras and GRU, and where they lie in a row and in the team's encoding."""

    vector: slice
    pixels: slice
    action: slice
    """Empty where the GRU doesn't see the last action."""
    features: slice
    offset: int
    """Of its weights: the cameras', and then the GRU's."""
    cameras: tuple[Tiling, ...]
    image_features: int
    history: int
    state: int
    """The width of the GRU, or 0."""

    @property
    def frame(self) -> int:
        return self.vector.stop - self.vector.start + self.image_features * len(self.cameras)

    @property
    def core_inputs(self) -> int:
        return self.frame + self.action.stop - self.action.start

    @property
    def core_offset(self) -> int:
        return self.offset + sum(camera.weights(self.image_features) for camera in self.cameras)

    @property
    def end(self) -> int:
        """Of its weights."""
        return self.core_offset + 3 * self.state * (self.core_inputs + self.state + 2)
