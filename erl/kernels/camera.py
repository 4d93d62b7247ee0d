"""The shallow camera's forward and backward pass over N images. `erl/nets/cameras.py` is the same in PyTorch.

The convolution is a layer over a batch of tiles x N. Its output [filters, tiles * N] is [filters * tiles, N] too,
which is what the second layer takes.
"""

from math import prod
from typing import NamedTuple

import numpy as np

from erl.encoding import FILTERS, Tiling
from erl.kernels.activations import RELU, TANH, f32
from erl.kernels.compiler import kernel
from erl.kernels.mlp import OFFSET, Tape, add, add_backward, forward, new_tape
from erl.kernels.products import Arithmetic, aligned_zeros, as_matrix, product

_CONVOLUTION, _SUMMARY = range(2)
_TOGETHER = 16  # images, whose cells fill a cache line


class Camera(NamedTuple):
    first_pixel: int
    """In a row."""
    offset: int
    """Of its weights."""
    width: int
    cell_height: int
    cell_width: int
    taps: np.ndarray  # [9 * tiles]: each cell's first pixel, in its channel
    layers: np.ndarray  # [2, 1, 6]
    sums: np.ndarray  # [1 + images that are read together, pixels of a channel]
    cells: np.ndarray  # [channels * 9, tiles * N]
    grad: np.ndarray  # [features, N]
    convolution: Tape
    summary: Tape


def new_camera(tiling: Tiling, features: int, first_pixel: int, offset: int, images: int, how: Arithmetic) -> Camera:
    (channels, *size), (down, across) = tiling.image, tiling.corners
    taps = down.T[:, None, :, None] * size[1] + across.T[None, :, None, :]
    convolution = offset + 2 * channels
    summary = convolution + FILTERS * (tiling.tile_values + 1)
    layers = np.array(
        [
            [(tiling.tile_values, FILTERS, convolution, False, RELU, 0)],
            [(FILTERS * tiling.tiles, features, summary, True, TANH, 0)],
        ]
    )
    return Camera(
        first_pixel,
        offset,
        size[1],
        tiling.cell[0],
        tiling.cell[1],
        taps=taps.reshape(-1).astype(np.uint32),
        layers=layers,
        sums=aligned_zeros((1 + min(images, _TOGETHER), prod(size))),
        cells=aligned_zeros((tiling.tile_values, tiling.tiles * images)),
        grad=aligned_zeros((features, images)),
        convolution=new_tape(layers[_CONVOLUTION], tiling.tiles * images, how),
        summary=new_tape(layers[_SUMMARY], images, how),
    )


@kernel
def look(params: np.ndarray, camera: Camera, pixels: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """The features [features, N] of the images in those rows [N] of `pixels`."""
    cells = camera.cells.reshape(-1, len(camera.taps), len(rows))
    sums, area = camera.sums[1:], camera.sums.shape[1]
    for channel in range(len(cells)):
        shift, scale = params[camera.offset + channel], params[camera.offset + len(cells) + channel]
        factor, first = scale / f32(255 * camera.cell_height * camera.cell_width), camera.first_pixel + channel * area
        for start in range(0, len(rows), len(sums)):
            together = rows[start : start + len(sums)]
            for n, row in enumerate(together):
                _sum_cells(pixels[row, first : first + area], camera, sums[n])
            for k, tap in enumerate(camera.taps):
                for n in range(len(together)):
                    cells[channel, k, np.uintp(start + n)] = sums[n, tap] * factor - shift * scale
    filtered = forward(params, camera.layers[_CONVOLUTION], camera.cells, camera.convolution)
    return forward(params, camera.layers[_SUMMARY], filtered.reshape(-1, len(rows)), camera.summary)


@kernel
def _sum_cells(image: np.ndarray, camera: Camera, out: np.ndarray) -> None:
    """At each pixel of one channel, the sum of the cell that begins there. Whole passes vectorise, and cells don't."""
    down = camera.sums[0]
    for i in range(len(image)):
        down[i] = image[i]
    for step in range(1, camera.cell_height):
        below = image[step * camera.width :]
        for i in range(len(below)):
            down[i] += f32(below[i])
    for i in range(len(down)):
        out[i] = down[i]
    for step in range(1, camera.cell_width):
        add(down[step:], out[: len(out) - step])


@kernel
def look_backward(params: np.ndarray, camera: Camera, grads: np.ndarray, spare: np.ndarray) -> None:
    """Add to `grads` what follows from `camera.grad`, the gradient of the last `look`. `spare` is room like it."""
    summary, tape, images = camera.layers[_SUMMARY], camera.convolution, camera.grad.shape[1]
    filtered, passed = tape.output[0, :FILTERS].reshape(-1, images), tape.grad[0, :FILTERS]
    grad = add_backward(params, summary, filtered, camera.summary, camera.grad, grads, spare)
    weight = as_matrix(params[summary[0, OFFSET] :], len(grad), len(filtered))
    product(weight, np.bool_(True), grad, passed.reshape(-1, images), tape.how)
    add_backward(params, camera.layers[_CONVOLUTION], camera.cells, tape, passed, grads, spare)
