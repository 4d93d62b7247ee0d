"""The stand-in's sensors of rank 3, written as each ML-Agents package writes them."""

import io
import os
from itertools import product

from wire import floats, message

HEIGHT, WIDTH = 6, 8
PIXELS = list(product(range(HEIGHT), range(WIDTH)))


def camera(options, step):
    """Pixel (channel, y, x) is 80 * channel + 8 * y + x, plus the step. A grey camera leaves averaging to us."""
    if options.nographics and "fragile" in options.camera:
        os._exit(139)

    def level(channel, y, x):
        return 80 * channel + 8 * y + x + step

    header = (8, "CameraSensor"), *shape(options, 1 if "grey" in options.camera else 3)
    if "raw" in options.camera:
        return message(*header, raw(options, 3, lambda *place: level(*place) / 255))
    return message(*header, (2, 1), (3, png(level)))


def grid(options):
    """Cell (y, x) of `tags` holds x % 4, a tag's index plus 1. In the others, every second cell holds the one tag."""
    if options.grid == "tags":
        return message((8, "GridSensor"), *shape(options, 1), raw(options, 1, lambda channel, y, x: x % 4))
    red = png(lambda channel, y, x: 255 * (channel == 0) * (x % 2))
    if options.grid == "stacked":
        name = "StackingSensor_size2_Food-OneHot"
        return message((8, name), *shape(options, 2), (2, 1), (3, 2 * red), (5, [0, 0, 0, 1, 1, 1]))
    return message((8, options.grid), *shape(options, 1), (2, 1), (3, red))


def shape(options, channels):
    if options.package >= "3":
        return (1, [channels, HEIGHT, WIDTH]), (6, [1, 2, 2])
    return (1, [HEIGHT, WIDTH, channels]), (6, [2, 2, 1])


def raw(options, channels, value):
    if options.package >= "4.0.1" or "chw" in options.camera:
        values = [value(channel, y, x) for channel in range(channels) for y, x in PIXELS]
    else:
        values = [value(channel, y, x) for y, x in PIXELS for channel in range(channels)]
    return 4, message((1, floats(values)))


def png(level):
    from PIL import Image

    file = io.BytesIO()
    levels = bytes(level(channel, y, x) for y, x in PIXELS for channel in range(3))
    Image.frombytes("RGB", (WIDTH, HEIGHT), levels).save(file, "PNG")
    return file.getvalue()
