"""Cameras and grids, as each package sends them."""

import numpy as np
import pytest

import erl
from tests.unity.playing import opened, play_genomes, player_log

COLUMNS = np.indices((6, 8))[1]


def first_record(collector):
    collector.env.arenas.reset()
    return collector.env.arenas.receive()[0].records[0]


@pytest.mark.parametrize(
    ("camera", "package", "settings"),
    [
        ("png", "2.3.0", {}),
        ("png", "4.0.1", {}),
        ("raw", "2.3.0", {}),
        ("raw", "3.0.0-exp.1", {}),
        ("raw", "4.0.0", {}),
        ("raw", "4.0.1", {}),
        ("raw,chw", "4.0.0", {"image_order": "chw"}),
    ],
)
def test_cameras_arrive_channel_first(camera, package, settings):
    with opened("--camera", camera, "--package", package, no_graphics=False, **settings) as collector:
        pixels = play_genomes(collector, 1)[1][0].pixels.reshape(-1, 3, 6, 8)
    t, c, y, x = np.indices(pixels.shape)
    np.testing.assert_array_equal(pixels, 80 * c + 8 * y + x + t)


@pytest.mark.parametrize("camera", ["grey", "grey,fragile"])
def test_a_camera_gets_graphics_even_if_it_crashes_without(camera):
    with opened("--camera", camera) as collector:
        assert first_record(collector).observations[0][0, 1, 2] == 80 + 8 + 2
    assert "graphics on" in player_log()


@pytest.mark.parametrize(
    ("grid", "settings"), [("Food-OneHot", {}), ("stacked", {}), ("Walls", {"sensors": {"Walls": "grid"}})]
)
def test_a_grid_with_one_tag_reads_full_and_needs_no_display(grid, settings):
    with opened("--grid", grid, "--no-display", **settings) as collector:
        cells = first_record(collector).observations[0]
    assert cells.dtype == np.uint8 and (cells == 255 * (COLUMNS % 2)).all()


def test_a_grid_of_tags_keeps_its_values_as_numbers():
    with opened("--grid", "tags", sensors={"GridSensor": "numbers"}) as collector:
        vector = play_genomes(collector, 1)[1][0].vector
    np.testing.assert_array_equal(vector[0, :48].reshape(6, 8), COLUMNS % 4)


@pytest.mark.parametrize(
    ("arguments", "settings", "pattern"),
    [
        ("--grid tags", {}, r"GridSensor .* from 0 to 3.*env_kwargs\.sensors=\{GridSensor: numbers\}"),
        ("--grid Walls", {"sensors": {"Wals": "grid"}}, "no sensor Wals.*Did you mean Walls"),
        ("--grid Walls --no-display", {}, r"(?s)Unable to open a display.*Walls.*env_kwargs\.no_graphics=true"),
        ("--camera fragile", {"no_graphics": True}, r"(?s)status 139.*env_kwargs\.no_graphics=false"),
    ],
)
def test_a_sensor_that_cannot_work_is_explained(arguments, settings, pattern):
    with pytest.raises(erl.ErlError, match=pattern):
        opened(*arguments.split(), **settings)
