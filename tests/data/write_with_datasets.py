"""Saves the class folders `folder` and `splits` in every way that `datasets` can."""

import os
import shutil
import sys
from pathlib import Path


def main(root):
    os.environ.update(HF_HUB_OFFLINE="1", HF_DATASETS_OFFLINE="1", HF_HOME=str(root / "home"))
    import datasets
    from datasets import ClassLabel, Dataset, Features, Image, Sequence, Value
    from datasets.table import embed_table_storage

    def embedded(dataset):  # what `push_to_hub` does before it writes a shard
        return dataset.with_format("arrow").map(embed_table_storage, batched=True).with_format(None)

    whole = datasets.load_dataset("imagefolder", data_dir=root / "folder")["train"].shuffle(seed=0)
    splits = datasets.load_dataset("imagefolder", data_dir=root / "splits")
    names = whole.features["label"].names

    whole.to_parquet(root / "paths.parquet")
    embedded(whole).to_parquet(root / "one.parquet")
    as_text = whole.flatten_indices().add_column("class", [names[at] for at in whole["label"]])
    embedded(as_text.remove_columns("label")).to_parquet(root / "text.parquet")
    whole.save_to_disk(root / "saved", num_shards=2)
    splits.save_to_disk(root / "saved_splits")
    for name, split in splits.items():
        for index in range(2):
            path = root / f"repo/data/{name}-{index:05}-of-00002.parquet"
            embedded(split.shard(2, index)).to_parquet(path)
        folder = root / "metadata" / name
        folder.mkdir(parents=True)
        files = [
            image["path"] for image in split.cast_column("image", Image(decode=False))["image"]
        ]
        columns = {
            "file_name": [Path(shutil.copy(file, folder)).name for file in files],
            "label": [names[at] for at in split["label"]],
        }
        if name == "train":
            Dataset.from_dict(columns).to_csv(folder / "metadata.csv")
        else:
            Dataset.from_dict(columns).to_json(folder / "metadata.jsonl")

    embedded(whole).to_parquet(root / "withheld/data/train-00000-of-00001.parquet")
    withheld = embedded(whole).map(lambda _: {"label": -1}, features=whole.features)
    withheld.to_parquet(root / "withheld/data/test-00000-of-00001.parquet")

    lists = {"image": list(whole["image"])[:3], "seen": [[0, 1], [], [1]], "group": [5, 5, 6]}
    seen = Sequence(ClassLabel(names=["dog", "cat"]))
    features = Features(image=Image(), seen=seen, group=Value("int64"))
    lists["image"] = [image.copy() for image in lists["image"]]
    Dataset.from_dict(lists, features).to_parquet(root / "lists.parquet")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
