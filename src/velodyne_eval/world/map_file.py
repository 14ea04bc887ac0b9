"""Read a map_server map, which is a YAML file and the image that it names, by map_server's own rules."""

from __future__ import annotations

import io
import math
import os
import warnings
from pathlib import Path, PureWindowsPath
from typing import Literal, NamedTuple, Tuple

import numpy as np
from PIL import Image
from pydantic import BaseModel, ConfigDict, Field, field_validator

from velodyne_eval.errors import InputError
from velodyne_eval.user_files import YamlFile, read_bytes
from velodyne_eval.world import cells
from velodyne_eval.world.geometry import Grid, World

MODEL = "walls"  # What a map's solid cells are called, in `hit` and in Gazebo.
HEIGHT_M = 50.0  # Higher than the steepest ring of any lidar reaches.
MAX_CELLS = 6_000 * 6_000
MAX_CORNERS = 2_000_000  # Of the outline between free cells and solid ones.
MAX_REACH_M = 10_000
_MAX_YAML_BYTES = 1 << 20
_MAX_IMAGE_BYTES = 256 << 20
_FORMATS = ("PPM", "PNG", "BMP", "JPEG", "GIF", "TIFF")  # To Pillow, PGM and PBM are kinds of PPM.
_WHITE = 255
_UNKNOWN_GREY = 205  # As map_saver writes a cell that was never seen.
_USUAL_FREE_THRESH = 0.196  # Just below that grey's occupancy.
_FULL_RAW = 100  # In raw mode a pixel is the occupancy in percent, and any higher value is unknown.


class _MapFile(BaseModel):
    model_config = ConfigDict(extra="ignore", allow_inf_nan=False)
    image: str = Field(min_length=1)
    resolution: float = Field(ge=0.001, le=10)
    origin: Tuple[float, float, float]
    negate: bool
    occupied_thresh: float
    free_thresh: float
    mode: Literal["trinary", "scale", "raw"] = "trinary"

    @field_validator("mode", mode="before")
    @classmethod
    def _ignore_case(cls, mode: object) -> object:
        return mode.lower() if isinstance(mode, str) else mode

    @field_validator("origin", mode="before")
    @classmethod
    def _read_origin(cls, origin: object) -> object:
        if not isinstance(origin, list) or len(origin) < 3:
            raise ValueError("Expected [x, y, yaw]")
        return origin[:3]


class _Pixels(NamedTuple):
    """An image, with its last row first."""

    colour_sums: np.ndarray  # Of red, green and blue.
    alpha: np.ndarray | None


def read_map(path: Path) -> World:
    """Read a map. Its occupied and unknown cells are solid. Raises `InputError` for a bad or oversized one."""
    document = YamlFile(path, _MAX_YAML_BYTES)
    if isinstance(document.content, dict) and not {"image", "resolution"} & document.content.keys():
        raise InputError(f"{path} is no map_server map: it has no `image` and no `resolution`.")
    described = document.checked(_MapFile, _MapFile.model_fields)
    image_path = path.parent / described.image
    if not os.path.exists(image_path):
        name = PureWindowsPath(described.image).name  # This takes either kind of slash.
        hint = f" One is beside the map: write `image: {name}`." if os.path.isfile(path.parent / name) else ""
        raise document.error_at(("image",), f"the image {image_path} does not exist.{hint}")
    pixels = _read_pixels(image_path)
    free = _free_cells(pixels, described)
    if not free.any():
        raise InputError(f"{path} has no free cell. Check its negate, mode and free_thresh against {image_path.name}.")

    grey = _WHITE - _UNKNOWN_GREY if described.negate else _UNKNOWN_GREY
    unexplored = free & (pixels.colour_sums == 3 * grey)
    is_mistaken = unexplored.any() and (free & ~unexplored).any()
    grid = _cropped(~free, unexplored if is_mistaken else None, described)
    _require_within_limits(grid, path)
    notices = (_grey_notice(path, described, pixels, unexplored),) if is_mistaken else ()
    return World(path.name, (grid,), {MODEL: (0.0, 0.0, 0.0, 0.0)}, notices=notices)


def _grey_notice(path: Path, described: _MapFile, pixels: _Pixels, unexplored: np.ndarray) -> str:
    causes = []
    remedies = []
    if pixels.alpha is not None and described.mode == "trinary":
        causes.append("the image's alpha channel, which map_server averages in")
        remedies.append("save the image without alpha")
    if described.free_thresh > _USUAL_FREE_THRESH or not causes:
        causes.append(f"a free_thresh of {described.free_thresh:g}")
        remedies.append(f"set `free_thresh: {_USUAL_FREE_THRESH}`")
    area_m2 = unexplored.sum() * described.resolution**2
    return (
        f"In {path.name}, {area_m2:,.1f} m2 has the grey of unknown cells but is free, because of "
        f"{', and '.join(causes)}. No start or goal is drawn there, but the lidar and the robot pass through it. "
        f"To make it solid, {' and '.join(remedies)}."
    )


def _read_pixels(path: Path) -> _Pixels:
    too_large = f"a map may have {MAX_CELLS:,} cells, such as 6,000 by 6,000. Crop it, or make its cells larger."
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # Our own limit is lower.
            image = Image.open(io.BytesIO(read_bytes(path, _MAX_IMAGE_BYTES)), formats=_FORMATS)
        if image.width * image.height > MAX_CELLS:
            raise InputError(f"{path} has {image.width:,} by {image.height:,} pixels; {too_large}")
        return _decoded(image)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} has too many pixels; {too_large}") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{path} is not an image in PGM, PNG, BMP, JPEG, GIF or TIFF format.") from error
    except (OSError, ValueError, SyntaxError) as error:
        raise InputError(f"The image {path} is damaged or cut short: {error}.") from error


def _decoded(image: Image.Image) -> _Pixels:
    if image.mode.startswith("I"):  # Grey of 16 bits, which a conversion would clip and not scale.
        return _Pixels(3 * (np.asarray(image)[::-1] >> 8).astype(np.uint16), None)
    if image.mode in ("1", "L"):
        return _Pixels(3 * np.asarray(image.convert("L"))[::-1].astype(np.uint16), None)
    has_alpha = "A" in image.mode or "transparency" in image.info
    values = np.asarray(image.convert("RGBA" if has_alpha else "RGB"))[::-1]
    colour_sums = values[..., 0].astype(np.uint16) + values[..., 1] + values[..., 2]
    return _Pixels(colour_sums, values[..., 3] if has_alpha else None)


def _free_cells(pixels: _Pixels, described: _MapFile) -> np.ndarray:
    """Say which cells are free. One between the thresholds is unknown or partly occupied, and so is not."""
    sums = pixels.colour_sums
    channels = 3
    if pixels.alpha is not None and described.mode == "trinary":  # map_server takes alpha for one more colour.
        sums = sums + pixels.alpha
        channels = 4
    means = np.arange(channels * _WHITE + 1) / channels  # The rule is worked out once for each possible sum.
    if described.negate:
        means = _WHITE - means
    occupancy = np.floor(means) / _FULL_RAW if described.mode == "raw" else (_WHITE - means) / _WHITE
    is_free = (occupancy < described.free_thresh) & (occupancy <= described.occupied_thresh)
    if described.mode == "raw":
        is_free = (occupancy == 0) | (is_free & (occupancy < 1))
    return np.asarray(is_free[sums])


def _cropped(solid: np.ndarray, unexplored: np.ndarray | None, described: _MapFile) -> Grid:
    """Keep the free cells and one more all round. Whatever lies beyond an image is solid anyway."""
    rows = np.flatnonzero(~solid.all(axis=1))
    columns = np.flatnonzero(~solid.all(axis=0))
    bottom = max(int(rows[0]) - 1, 0)
    left = max(int(columns[0]) - 1, 0)
    kept = np.s_[bottom : rows[-1] + 2, left : columns[-1] + 2]
    x, y, yaw = described.origin
    x += described.resolution * (left * math.cos(yaw) - bottom * math.sin(yaw))
    y += described.resolution * (left * math.sin(yaw) + bottom * math.cos(yaw))
    return Grid(
        model=MODEL,
        solid=solid[kept].copy(),
        resolution_m=described.resolution,
        origin=(round(x, 9) + 0.0, round(y, 9) + 0.0, yaw + 0.0),  # Rounded, so that every machine has one digest.
        height=HEIGHT_M,
        unexplored=None if unexplored is None else unexplored[kept].copy(),
    )


def _require_within_limits(grid: Grid, path: Path) -> None:
    if np.abs(cells.image_outline(grid).bounds).max() > MAX_REACH_M:
        raise InputError(f"{path} reaches more than {MAX_REACH_M:,} m from (0, 0). Give it an origin nearer to that.")
    for layer in (grid.solid, grid.unexplored):
        if layer is None:
            continue
        corners = int(np.abs(np.diff(np.diff(layer.astype(np.int8), axis=0), axis=1)).sum())
        if corners > MAX_CORNERS:
            raise InputError(
                f"The walls and specks of {path} have {corners:,} corners; the limit is {MAX_CORNERS:,}. "
                "Clean the image of noise, crop it, or check its thresholds."
            )
