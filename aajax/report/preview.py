"""One picture of a policy or a recipe at work, laid out as the paper's Figures 1 and 2."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

import jax
import numpy as np

from aajax.checks import checked_choice, checked_count
from aajax.errors import InputError
from aajax.files import PathLike, as_path, write_atomically
from aajax.ops.augment import augment
from aajax.ops.pixel_format import full_range
from aajax.policy.display import in_units
from aajax.policy.table import Policy
from aajax.report.box_files import BOX_FORMATS
from aajax.report.pictures import Display, through_sub_policy
from aajax.report.recipe_views import through_recipe
from aajax.report.scenes import Scene, SceneFiles, SceneReader, as_batch
from aajax.report.sheet import Column, draw_sheet
from aajax.transforms import Transform
from aajax.transforms.preprocessing import policies_of, require_fit

COLUMNS = 5  # by default, as in the paper
LARGEST = 224  # pixels a side for a policy, by default
MAX_SIDE = 1024
MAX_ROWS = 30
MAX_COLUMNS = 30

Batch = Mapping[str, np.ndarray]


def preview(
    policy: Policy | Transform,
    images: Sequence[PathLike],
    out: PathLike,
    *,
    masks: Sequence[PathLike] | None = None,
    boxes: Sequence[PathLike] | None = None,
    box_format: str = "yolo",
    sub_policies: Sequence[int] | None = None,
    draws: int | None = None,
    image_size: int | None = None,
    bands: int | None = None,
    seed: int = 0,
) -> Path:
    """Writes a PNG file that shows a policy or a recipe on these image files, and returns its path.

    `masks` has an image file for each image, and `boxes` a text file in `box_format`.
    """
    files, out = _scene_files(images, masks, boxes), as_path(out)
    numbers = _column_numbers(policy, sub_policies)
    draws = (3 if len(files) == 1 else 1) if draws is None else draws
    checked_choice("box_format", box_format, BOX_FORMATS)
    checked_count("seed", seed, 0, 2**31 - 1)
    checked_count("draws", draws, 1, 500)
    if bands is not None:
        checked_count("bands", bands, 1, 65535)
    if image_size is not None:
        checked_count("image_size", image_size, 1, MAX_SIDE)
    if (rows := draws * len(files)) > MAX_ROWS or len(numbers) > MAX_COLUMNS:
        raise InputError(
            f"a preview has at most {MAX_ROWS} rows (images times `draws`) and {MAX_COLUMNS} "
            f"sub-policies, got {rows} and {len(numbers)}"
        )
    if out.suffix.lower() != ".png":
        raise InputError(f"`out` must name a .png file, got {out}")
    if Path(out).resolve() in (Path(path).resolve() for each in files for path in each if path):
        raise InputError(f"{out} is one of the images; give another `out`")

    reader = SceneReader([each.image for each in files], bands, box_format)
    keeps_shape = isinstance(policy, Transform) and not image_size
    scenes = _like_the_first(reader, files) if keeps_shape else _small(reader, files, image_size)
    batch = as_batch(scenes)
    channels = batch["image"].shape[-1]
    display = Display.of(batch["image"], bands := None if channels == 3 else channels)
    for each in policies_of(policy):
        require_fit(each.operations, batch["image"].dtype.name, bands)
    originals = {name: values.repeat(draws, axis=0) for name, values in batch.items()}
    if isinstance(policy, Transform):
        columns = _recipe_columns(policy, batch, draws, seed, bands)
    else:
        columns = _policy_columns(policy, originals, numbers, seed, bands)
    write_atomically(out, draw_sheet([Column("Original", originals), *columns], display))
    return out


def _scene_files(
    images: Sequence[PathLike], masks: Sequence[PathLike] | None, boxes: Sequence[PathLike] | None
) -> list[SceneFiles]:
    lists: list[Sequence[Path | None]] = []
    for name, paths in {"images": images, "masks": masks, "boxes": boxes}.items():
        if isinstance(paths, str | os.PathLike) or not images:
            raise InputError(f"`{name}` must be a list of one or more files")
        if paths and len(paths) != len(images):
            raise InputError(
                f"`{name}` needs a file for each of the {len(images)} image(s), in their order; "
                f"got {len(paths)}"
            )
        lists.append(list(map(as_path, paths)) if paths else [None] * len(images))
    return list(map(SceneFiles._make, zip(*lists, strict=True)))


def _column_numbers(policy: Policy | Transform, chosen: Sequence[int] | None) -> Sequence[int]:
    if isinstance(policy, Transform):
        if chosen:
            raise InputError("a recipe is shown as a whole, so leave out `sub_policies`")
        return range(COLUMNS)
    count = len(policy.codes)
    if missing := [number for number in chosen or () if not 0 <= number < count]:
        raise InputError(f"there is no sub-policy {missing[0]}; they are 0 to {count - 1}")
    return chosen or np.linspace(0, count - 1, min(count, COLUMNS), dtype=int).tolist()


def _small(reader: SceneReader, files: Sequence[SceneFiles], size: int | None) -> list[Scene]:
    """Small images of one size stay as they are, and others become squares.

    A large image is made a square at once, so that only one is ever held at its full size.
    """
    scenes, most = [], size or LARGEST
    for each in files:
        scene = reader.read(each, detail=2 * most)
        side, is_large = (
            min(most, *scene.picture.size),
            max(scene.picture.size) > max(most, LARGEST),
        )
        scenes.append(scene.fitted(side, side) if is_large else scene)
    if size or len({scene.picture.size for scene in scenes}) > 1:
        side = size or max(min(scene.picture.size) for scene in scenes)
        return [scene.fitted(side, side) for scene in scenes]
    return scenes


def _like_the_first(reader: SceneReader, files: Sequence[SceneFiles]) -> list[Scene]:
    """A recipe has lengths in pixels, so its images keep their size as far as they can."""
    scenes: list[Scene] = []
    for each in files:
        scene = reader.read(each, detail=MAX_SIDE)
        size = (scenes[0] if scenes else scene).picture.size
        factor = min(MAX_SIDE / max(size), 1)
        scenes.append(scene.fitted(*(max(round(side * factor), 1) for side in size)))
    return scenes


def _policy_columns(
    policy: Policy, batch: Batch, numbers: Sequence[int], seed: int, bands: int | None
) -> Iterator[Column]:
    _, height, width, _ = batch["image"].shape
    try:
        for number in numbers:
            caption = "\n".join(
                f"{name}, p = {probability:g}\n"
                + in_units(name, magnitude, policy.scale, policy.bins, (height, width))
                for name, probability, magnitude in policy.sub_policies[number]
            )
            results = through_sub_policy(batch, policy, number, seed, bands)
            yield Column(f"Sub-policy {number}", results, caption)
        if policy.sampling.chains:  # No single sub-policy shows what AugMix does.
            key, value_range = jax.random.key(seed), full_range(batch["image"].dtype)
            mixed = augment(batch, policy, key, bands=bands, value_range=value_range)
            yield Column("Mixed", jax.device_get(mixed))
    except ValueError as error:  # Some operations cannot move masks or boxes.
        raise InputError(str(error)) from None


def _recipe_columns(
    recipe: Transform, batch: Batch, draws: int, seed: int, bands: int | None
) -> Iterator[Column]:
    """The images take turns in the recipe's batch, so that each is mixed with another."""
    count = len(batch["image"])
    in_turns = {name: np.concatenate([values] * draws) for name, values in batch.items()}
    rows = np.arange(draws * count).reshape(draws, count).T.ravel()
    for number in range(COLUMNS):
        key = jax.random.fold_in(jax.random.key(seed), number)
        results = through_recipe(in_turns, recipe, key, bands)
        yield Column(f"Draw {number + 1}", {name: each[rows] for name, each in results.items()})
