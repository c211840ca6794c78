"""Groups the files that together hold one checkpoint or log, and reads a group as one file."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePosixPath

from samebits.diagnosis.files.contents import Entries
from samebits.diagnosis.files.distributed_checkpoints import (
    DATA_SUFFIX,
    METADATA_NAME,
    read_distributed_checkpoint,
)
from samebits.diagnosis.files.entries import read_entries, translate_errors
from samebits.diagnosis.files.orbax_checkpoints import MANIFEST_NAME, read_ocdbt
from samebits.diagnosis.files.refusals import reading
from samebits.errors import SamebitsError

_SHARD = re.compile(r"(?P<stem>.+)-(?P<number>\d{5,6})-of-(?P<count>\d{5,6})(?P<suffix>\.(safetensors|bin))")
_INDEX = re.compile(r"(?P<stem>.+)(?P<suffix>\.(safetensors|bin))\.index(?P<variant>\.\w+)?\.json")
_OCDBT_FILE = re.compile(r"(?P<directory>(.*?/)??)(ocdbt\.process_\w+/)?(d/[0-9a-f]{32}|manifest\.ocdbt)")
_EVENT_FILE = re.compile(r"(?P<stem>(.*/)?events\.out\.tfevents)\.\d+\.[^/]*")


def group_shards(relative_paths: Iterable[str]) -> dict[str, list[str]]:
    """Maps each logical name to its sorted POSIX paths. An ordinary file is a group of its own.

    Shards and their index get the name of the unsharded file, such as `model.safetensors`.
    The TensorBoard event files of one directory get the name `events.out.tfevents`.
    The data files of `torch.distributed.checkpoint` belong to its `.metadata`, and those of Orbax to its
    `manifest.ocdbt`.
    """
    paths = sorted(relative_paths)
    existing_paths = set(paths)
    groups = defaultdict(list)
    for path in paths:
        name = _get_logical_name(path)
        if name != path and name in existing_paths:  # An unsharded file lies beside the shards.
            name += " (shards)"
        root_path = _get_root_path(path)
        groups[root_path if root_path in existing_paths else name].append(path)
    return dict(groups)


def _get_logical_name(path: str) -> str:
    if match := _SHARD.fullmatch(path):
        return match["stem"] + match["suffix"]
    if match := _INDEX.fullmatch(path):
        return match["stem"] + (match["variant"] or "") + match["suffix"]
    return match["stem"] if (match := _EVENT_FILE.fullmatch(path)) else path


def _get_root_path(path: str) -> str:
    """Returns the path of the file that would refer to the data file `path`, or else an empty string."""
    if path.endswith(DATA_SUFFIX):
        return str(PurePosixPath(path).with_name(METADATA_NAME))
    return match["directory"] + MANIFEST_NAME if (match := _OCDBT_FILE.fullmatch(path)) else ""


def find_shards(path: Path) -> list[Path]:
    """Returns the group of `path` if it is an index file, and else only `path`."""
    if not _INDEX.fullmatch(path.name):
        return [path]
    with reading(path):
        groups = group_shards(sibling.name for sibling in path.parent.iterdir())
    return next(
        ([path.parent / name for name in names] for names in groups.values() if path.name in names), [path]
    )


def read_shards(paths: Sequence[Path]) -> Entries | None:
    """As `read_entries`, for the files of one group. Raises `SamebitsError` if a shard is missing."""
    root = min(paths, key=lambda path: len(path.parts))
    if len(paths) > 1 and root.name == MANIFEST_NAME:
        return translate_errors(root, read_ocdbt(root))
    if len(paths) > 1 and (metadata_path := root.with_name(METADATA_NAME)) in paths:
        return translate_errors(metadata_path, read_distributed_checkpoint(metadata_path))
    indexes = [path for path in paths if _INDEX.fullmatch(path.name)]
    if len(paths) == 1 and not indexes:
        return read_entries(paths[0])
    shards = [path for path in paths if path not in indexes]
    for index in indexes:
        with reading(index):
            listed_names = set(json.loads(index.read_bytes())["weight_map"].values())
        if not all(map(_SHARD.fullmatch, listed_names)):  # Shards with other names are compared as files.
            return _concatenate_entries(paths)
        if missing_names := listed_names - {shard.name for shard in shards}:
            raise SamebitsError(f"{index} lists the shard {min(missing_names)}, which does not exist.")
        if len(listed_names) < len(shards):
            unlisted_shard = next(shard for shard in shards if shard.name not in listed_names)
            raise SamebitsError(f"{index} does not list the shard {unlisted_shard.name}.")
    return _concatenate_entries(shards)


def _concatenate_entries(paths: Sequence[Path]) -> Entries:
    previous_names: set[str] = set()
    for path in paths:
        entries, names = read_entries(path), set()
        if entries is None:
            raise SamebitsError(f"{path} is truncated or damaged: it holds plain text.")
        for name, entry in entries:
            names.add(name)
            if name not in previous_names or isinstance(entry, list):
                yield name, entry
            elif not name.startswith("__metadata__."):  # Each safetensors shard repeats the metadata.
                yield f"{name} ({path.name})", entry
        previous_names |= names
