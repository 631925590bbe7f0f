"""A folder whose files are already the splits, such as train.jsonl, valid.jsonl and test.jsonl."""

import re
from pathlib import Path

from engine.data.files.archives import Folder
from engine.data.files.folders import PROSE, TABLES
from engine.data.files.reading import ending

SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}
# This finds ptb.train.txt, train-00001.parquet and train/good/1.txt, but not "The night train.md".
SPLIT_WORD = re.compile(rf"(?<![^/._-])({'|'.join(SPLIT_OF_WORD)})(?![^/._\d-])", re.IGNORECASE)


def divided(folder: Folder, files: list[Path]) -> dict[str, list[Path]]:
    """The files of each split, or nothing if the names only happen to have such words in them."""
    by_split: dict[str, list[Path]] = {}
    prefixes: dict[str, set[str]] = {"train": set(), "val": set(), "test": set()}
    for file in files:
        name = file.relative_to(folder.root).as_posix()
        if ending(file) in PROSE | TABLES and (found := SPLIT_WORD.search(name)):
            split = SPLIT_OF_WORD[found[1].lower()]
            by_split.setdefault(split, []).append(file)
            prefixes[split].add(name[: found.start()])
    # Splits are named alike, which night-train.txt and acid-test.txt are not.
    if prefixes["train"].isdisjoint(prefixes["val"] | prefixes["test"]):
        return {}
    named = [file for part in by_split.values() for file in part]
    # Among many notes, train.md and test.md are just two more. But the uncut text may lie beside splits.
    is_large_share = 3 * sum(map(folder.size, named)) > sum(map(folder.size, files))
    return by_split if is_large_share or all(ending(file) in TABLES for file in named) else {}


def own_folder(root: Path, files: list[Path]) -> Path | None:
    """The folder such as train/ that holds all of a split's files, if there is one."""
    parents = reversed(files[0].relative_to(root).parents)
    named = next((root / parent for parent in parents if SPLIT_WORD.search(parent.name)), None)
    return named if named and all(file.is_relative_to(named) for file in files) else None
