"""Selects the reader for a file: by its first bytes where a format has a signature, else by its suffix."""

import re
from collections.abc import Callable, Iterable
from itertools import chain

from samebits.diagnosis.files import (
    archives,
    arrays,
    checkpoints,
    columnar,
    databases,
    delimited,
    figures,
    hdf5,
    images,
    json_files,
    onnx_models,
    orbax_checkpoints,
    spreadsheets,
    tensorboard_events,
    tensorflow_metadata,
)
from samebits.diagnosis.files.buffers import Buffer, read_digest, read_lines, unzipped
from samebits.diagnosis.files.contents import (
    Contents,
    Entries,
    Entry,
    Source,
    join_names,
    split_structured_arrays,
)
from samebits.diagnosis.files.refusals import MAX_ARCHIVE_DEPTH, Refused, check_expansion, check_limit
from samebits.diagnosis.tensors.arrays import Array

Reader = Callable[[Source], Iterable[tuple[str, Entry]]]

_HEAD_BYTES = 8192
_CONTROL_CHARACTER = re.compile(rb"[\x00-\x06\x0e-\x1a\x1c-\x1f]")
_PICKLE_SUFFIXES = ".pkl", ".pickle", ".pck", ".joblib", ".p", ".sav"
_PICKLE_PROTOCOL = re.compile(rb"\x80[\x02-\x05]")
_FIRST_PICKLE_OPCODES = b"\x80()]}cFGIJKLMNSVX"
SIGNATURE_SUFFIXES = (
    *(".pt", ".pth", ".ckpt", ".safetensors", ".npy", ".npz", ".keras", ".h5", ".hdf5", ".parquet"),
    *images.FORMATS,
)
"""A file with one of these suffixes and no known signature is damaged."""
_READERS_BY_NAME: dict[str, Reader] = {
    "_CHECKPOINT_METADATA": orbax_checkpoints.read_checkpoint_metadata,
    "fingerprint.pb": tensorflow_metadata.read_fingerprint,
}
_TEXT_READERS: dict[str, Reader] = {
    **dict.fromkeys((".csv", ".tsv"), delimited.read_delimited),
    **dict.fromkeys((".json", ".geojson", ".ipynb"), json_files.read_json),
    **dict.fromkeys((".jsonl", ".ndjson"), json_files.read_json_lines),
    ".svg": figures.read_svg,
}


def read_source(source: Source) -> Entries | None:
    """None for plain text."""
    if not len(source.data):
        return iter(())
    reader = select_reader(source)
    return split_structured_arrays(reader(source)) if reader else None


def select_reader(source: Source) -> Reader | None:
    """None for plain text."""
    head = source.data[:_HEAD_BYTES].tobytes()
    if head.startswith(b"version https://git-lfs"):
        raise Refused("is a Git LFS pointer. Fetch the file with `git lfs pull`")
    if head.startswith(b"%PDF-"):
        return figures.read_pdf
    if source.suffix == ".onnx":
        return onnx_models.read_onnx
    if source.name == "checkpoint" and head.startswith(tensorflow_metadata.CHECKPOINT_STATE_SIGNATURE):
        return tensorflow_metadata.read_checkpoint_state
    if source.name == "commit_success.txt" and head.startswith(orbax_checkpoints.COMMIT_MESSAGE):
        return orbax_checkpoints.read_commit_marker
    if source.name in _READERS_BY_NAME:
        return _READERS_BY_NAME[source.name]
    is_binary = _CONTROL_CHARACTER.search(head) is not None
    if is_binary and (reader := _select_binary_reader(source, head)):
        return reader
    if source.suffix in _PICKLE_SUFFIXES and head[0] in _FIRST_PICKLE_OPCODES:
        return _adapt_reader(checkpoints.read_pickles)
    if (is_binary or source.suffix in images.FORMATS) and images.is_image(source.data):
        return images.read_image
    if source.suffix in SIGNATURE_SUFFIXES:
        raise Refused(f"is truncated or damaged: it does not begin like a {source.suffix} file")
    return read_digest if is_binary else _TEXT_READERS.get(source.suffix)


def _select_binary_reader(source: Source, head: bytes) -> Reader | None:
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        return _read_zip
    if head[257:262] == b"ustar":
        return lambda archive: _read_members(archive, archives.list_tar_members(archive.data))
    if head.startswith(b"\x93NUMPY"):
        return _adapt_reader(arrays.read_npy)
    if head.startswith(b"\x89HDF"):
        return _adapt_reader(hdf5.read_hdf5)
    if checkpoints.LEGACY_MAGIC in head[:32]:
        return _adapt_reader(checkpoints.read_legacy)
    if head[4:9] == b"\0\0\0\0{" and (source.suffix == ".safetensors" or head[9:10] in (b'"', b"}")):
        return _adapt_reader(arrays.read_safetensors)
    if head.startswith((columnar.PARQUET_SIGNATURE, columnar.ARROW_SIGNATURE)) or (
        source.suffix in (".arrow", ".arrows") and head.startswith(b"\xff\xff\xff\xff")
    ):
        return columnar.read_columnar
    if head.startswith(b"SQLite format 3\0"):
        return databases.read_sqlite
    if "tfevents" in source.name:
        return tensorboard_events.read_events
    if _PICKLE_PROTOCOL.match(head) and source.data[-1] == ord("."):
        return _adapt_reader(checkpoints.read_pickles)
    return _read_compressed if archives.is_compressed(head) else None


def _adapt_reader(read_contents: Callable[[Buffer], Contents]) -> Reader:
    return lambda source: _check_size(read_contents(source.data), source)


def _check_size(contents: Contents, source: Source) -> Entries:
    size = sum(entry.stored.nbytes for entry in contents.values() if isinstance(entry, Array))
    check_expansion(size, len(source.data), "of tensors, with views expanded")
    return iter(contents.items())


def _read_zip(source: Source) -> Entries:
    members = unzipped(source.data)
    if hdf5.IN_KERAS_ARCHIVE in members and "metadata.json" in members:
        return _check_size(hdf5.read_hdf5(members[hdf5.IN_KERAS_ARCHIVE]), source)
    if all(name.endswith(".npy") for name in members):
        return _check_size(arrays.read_npz(members), source)
    if checkpoints.is_checkpoint(members):
        return _check_size(checkpoints.read_zip(members), source)
    if "policy.pth" in members and "data" in members:  # Stable-Baselines3, whose `data` holds start times.
        members = {name: data for name, data in members.items() if name.endswith(".pth")}
    if "[Content_Types].xml" in members:  # Office Open XML, such as .xlsx.
        members.pop("docProps/core.xml", None)
        others = sorted(item for item in members.items() if not spreadsheets.is_cell_data(item[0]))
        return chain(spreadsheets.read_worksheets(members), _read_members(source, others))
    return _read_members(source, sorted(members.items()))


def _read_compressed(source: Source) -> Entries:
    name = re.sub(r"\.(gz|gzip|bz2|xz|z)$", "", source.name, flags=re.IGNORECASE)
    return _read_member(source, name, archives.decompress(source.data))


def _read_members(archive: Source, members: Iterable[tuple[str, Buffer]]) -> Entries:
    for member_name, data in members:
        if not len(data):
            yield member_name, "an empty file"
        for name, entry in _read_member(archive, member_name, data):
            yield join_names(member_name, name, "/"), entry


def _read_member(archive: Source, name: str, data: Buffer) -> Entries:
    check_limit(archive.archive_depth + 1, MAX_ARCHIVE_DEPTH, "levels of nested archives")
    if name.rpartition("/")[2].startswith("._"):  # AppleDouble metadata has the suffix of another file.
        return read_digest(Source(data, name))
    member = Source(data, name, archive_depth=archive.archive_depth + 1)
    entries = read_source(member)
    return read_lines(member) if entries is None else entries
