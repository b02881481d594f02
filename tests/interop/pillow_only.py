"""Runs exported modules under `python -I -S`, where only Pillow can be imported.

Its argument is a folder with PIL. It reads a list of jobs as JSON, and prints the images in hex.
"""

import json
import runpy
import sys
from importlib.util import find_spec
from types import SimpleNamespace

sys.path.append(sys.argv[1])
assert not any(map(find_spec, ["numpy", "jax", "aajax"]))

from PIL import Image  # noqa: E402


def run(path, mode, size, images, choices):
    module = SimpleNamespace(**runpy.run_path(path))
    for index, pixels in enumerate(images):
        image = Image.frombytes(mode, size, bytes.fromhex(pixels))
        own = module.transform(image)
        assert (own.mode, own.size) == (image.mode, image.size)
        result = module.apply(image, module.from_choices(SimpleNamespace(**choices), index))
        assert image.tobytes().hex() == pixels
        yield result.tobytes().hex()


print(json.dumps([list(run(**job)) for job in json.load(sys.stdin)]))
