"""Small archives in the layouts that the builders of TFDS download.

Each function returns the downloads by file name, and the images and class names that each split
should have.
"""

import io
import tarfile
import zipfile

import numpy as np
from PIL import Image
from scipy.io import savemat

from tests.data.images import encode, noise

CIFAR_IMAGES = np.stack([noise(seed, 32, 32) for seed in range(60)])
CIFAR_NAMES = [f"class {index}" for index in range(100)]


def tar(files, mode="w:gz"):
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return file.getvalue()


def photo(seed):
    return encode(noise(seed, 8 + seed % 3, 12), "JPEG")


def pixels(seed):
    return np.asarray(Image.open(io.BytesIO(photo(seed))))


def _cifar(*labels):
    planes = CIFAR_IMAGES.transpose(0, 3, 1, 2).reshape(60, -1)
    examples = [(x, CIFAR_NAMES[y]) for x, y in zip(CIFAR_IMAGES, labels[-1], strict=True)]
    records = np.column_stack([*labels, planes]).astype("u1")
    return records, {"train": examples[:50], "test": examples[50:]}


def cifar10():
    records, expected = _cifar(np.arange(60) * 7 % 10)
    names = [*(f"data_batch_{index}.bin" for index in range(1, 6)), "test_batch.bin"]
    files = dict(zip(names, map(bytes, np.split(records, 6)), strict=True))
    files["batches.meta.txt"] = "\n".join(CIFAR_NAMES[:10]).encode()
    archive = tar({f"cifar-10-batches-bin/{name}": data for name, data in files.items()})
    return {"cifar-10-binary.tar.gz": archive}, expected


def cifar100():
    records, expected = _cifar(np.arange(60) % 20, np.arange(60) * 7 % 100)
    files = {
        "train.bin": bytes(records[:50]),
        "test.bin": bytes(records[50:]),
        "coarse_label_names.txt": "\n".join(f"group {index}" for index in range(20)).encode(),
        "fine_label_names.txt": "\n".join(CIFAR_NAMES).encode(),
    }
    archive = tar({f"cifar-100-binary/{name}": data for name, data in files.items()})
    return {"cifar-100-binary.tar.gz": archive}, expected


def flowers102():
    ids = {"train": [2, 5, 6], "validation": [1, 7], "test": [3, 4, 8, 9]}
    names = {1: "pink primrose", 102: "blackberry lily"}
    labels = [1, 102, 1, 102, 1, 102, 102, 1, 1]
    savemat(label_file := io.BytesIO(), {"labels": np.uint8([labels])})
    splits = dict(zip(("trnid", "valid", "tstid"), ids.values(), strict=True))
    savemat(split_file := io.BytesIO(), {key: np.uint16([each]) for key, each in splits.items()})
    downloads = {
        "102flowers.tgz": tar({f"jpg/image_{i:05}.jpg": photo(i) for i in range(1, 10)}),
        "imagelabels.mat": label_file.getvalue(),
        "setid.mat": split_file.getvalue(),
    }
    return downloads, {
        split: [(pixels(i), names[labels[i - 1]]) for i in each] for split, each in ids.items()
    }


def caltech101():
    """The builder draws 30 training images for each class, from listings that we sort."""
    files, expected, random = {}, {"train": [], "test": []}, np.random.RandomState(1234)
    for index, name in enumerate(["Faces", "accordion", "yin_yang"]):
        seeds = range(100 * index, 100 * index + 34)
        chosen = random.choice(seeds, 30, replace=False)
        for seed in seeds:
            files[f"101_ObjectCategories/{name}/image_{seed:04}.jpg"] = photo(seed)
            expected["train" if seed in chosen else "test"].append((pixels(seed), name.lower()))
    shuffled = {name: files[name] for name in np.random.RandomState(0).permutation(list(files))}
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("caltech-101/101_ObjectCategories.tar.gz", tar(shuffled))
    return {"caltech-101.zip": file.getvalue()}, expected


def pets():
    breeds = [("Abyssinian", 1, 1), ("yorkshire_terrier", 37, 2)]  # name, class and species
    images, annotations, expected = {}, {}, {}
    for split, listing, seeds in (("train", "trainval", range(4)), ("test", "test", range(4, 7))):
        lines, expected[split] = "", []
        for seed in seeds:
            breed, label, species = breeds[seed % 2]
            lines += f"{breed}_{seed} {label} {species} 1\n"
            images[f"images/{breed}_{seed}.jpg"] = photo(seed)
            annotations[f"annotations/trimaps/{breed}_{seed}.png"] = encode(pixels(seed)[..., 0])
            expected[split].append((pixels(seed), breed))
        annotations[f"annotations/{listing}.txt"] = lines.encode()
    return {"images.tar.gz": tar(images), "annotations.tar.gz": tar(annotations)}, expected


ARCHIVES = {make.__name__: make for make in (cifar10, cifar100, flowers102, caltech101, pets)}
