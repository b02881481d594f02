"""Draws the pictures in this folder. README.md beside it has the command and the credits."""

import tempfile
from importlib.resources import files
from pathlib import Path

from PIL import Image

import aajax
from aajax.report.preview import preview

PHOTOS = ("chelsea.png", "coffee.png", "rocket.jpg")  # scikit-image's samples
POLICIES = {
    "mild-policy.jpg": [
        [("Rotate", 1.0, 4), ("Color", 1.0, 6)],
        [("Brightness", 1.0, 6), ("Rotate", 1.0, 2)],
        [("Color", 1.0, 2), ("Brightness", 1.0, 3)],
    ],
    "white-balance.jpg": [[("Temperature", 1.0, 3)], [("Temperature", 1.0, 6)], [("Tint", 1.0, 3)]],
}


def main() -> None:
    photos = [str(files("skimage") / "data" / name) for name in PHOTOS]
    with tempfile.TemporaryDirectory() as folder:
        for name, rows in POLICIES.items():
            policy = aajax.Policy.from_sub_policies(rows)
            with Image.open(preview(policy, photos, Path(folder) / "preview.png")) as picture:
                picture.convert("RGB").save(Path(__file__).parent / name, quality=85)


if __name__ == "__main__":
    main()
