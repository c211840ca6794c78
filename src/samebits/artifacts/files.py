"""Digests a written file by content, one field for each column, key or tensor."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache, partial
from pathlib import Path

from xxhash import xxh3_64

from samebits.artifacts import labels
from samebits.artifacts.columns import Column, ValueBudget
from samebits.artifacts.exclusions import Exclusions
from samebits.artifacts.lines import CHUNK_BYTES, LineDigester, read_line_chunks
from samebits.artifacts.masking import RunContext, mask_directories
from samebits.diagnosis.files.contents import Entry
from samebits.diagnosis.files.entries import read_entries
from samebits.diagnosis.files.shards import read_shards
from samebits.diagnosis.files.stored_paths import mask_path_key
from samebits.diagnosis.tensors.arrays import Array
from samebits.recording.artifacts import VALUE_SEPARATOR, Field, FieldLabel

_LOG_NAME = re.compile(r"(?i)\.(out|err)$|(?<![a-z])logs?(?![a-z])|std(out|err)")
# Text with none of these is a column of plain numbers.
_NOISE_MARKER = re.compile(rf"[^-+.\de{VALUE_SEPARATOR}]|\d-\d")
_CACHED_SCALARS = 4096
_GENERATOR_NAME = re.compile(r"(?i)rng|random_?state")
_TORCH_STATES = {("uint8", (5056,))}
_MERSENNE_TWISTER_SHAPES = {(624,), (625,)}
_POSITIONAL_WORDS = frozenset({"column", "value", "values", "arr", "data", "args", "state"})


def read_blocks(path: Path, start: int = 0) -> Iterator[bytes]:
    with path.open("rb") as file:
        file.seek(start)
        yield from iter(partial(file.read, CHUNK_BYTES), b"")


def digest_file_bytes(paths: Sequence[Path], start: int) -> int:
    state = xxh3_64()
    for path in paths:
        for block in read_blocks(path, start):
            state.update(block)
    return state.intdigest()


def has_log_name(path: Path) -> bool:
    return bool(_LOG_NAME.search(path.name))


def digest_file_fields(
    paths: Sequence[Path],
    start: int,
    is_log: bool,
    context: RunContext,
    budget: ValueBudget,
    exclusions: Exclusions,
) -> list[Field]:
    """Reads one file from the byte offset `start`, or the shards of one. Raises SamebitsError on damage."""
    path = paths[0]
    entries = read_shards(paths) if paths[1:] else read_entries(path, start)
    if entries is not None:
        return _digest_entries(entries, path.stem, context, budget)
    digester = LineDigester(context, budget, exclusions, is_log)
    for text in read_line_chunks(read_blocks(path, start)):
        digester.add_text(text)
    fields = list(digester.get_fields())
    for field in fields:
        if field.label == "none":
            field.label = _label_field("", path.stem)
    return fields


def _digest_entries(
    entries: Iterable[tuple[str, Entry]], file_stem: str, context: RunContext, budget: ValueBudget
) -> list[Field]:
    columns: defaultdict[str, Column] = defaultdict(lambda: Column(context, budget))
    mask_scalar = lru_cache(_CACHED_SCALARS)(lambda text: context.mask_value(mask_directories(text)))
    for name, entry in entries:
        column = columns[context.mask_value(mask_path_key(name)) if "/" in name else name]
        if isinstance(entry, Array):
            column.add_array(entry)
        elif isinstance(entry, float):
            column.add_texts([repr(entry)])
        elif isinstance(entry, str):
            column.add_texts([mask_scalar(entry)])
        elif entry:
            joined = VALUE_SEPARATOR.join(entry)
            may_hold_noise = _NOISE_MARKER.search(joined)
            column.add_texts(context.mask_value(joined).split(VALUE_SEPARATOR) if may_hold_noise else entry)
    fields = [column.to_field(name, name, _label_field(name, file_stem)) for name, column in columns.items()]
    return _remove_generator_states(fields)


def _label_field(name: str, file_stem: str) -> FieldLabel:
    """The innermost component of `name` that has a word decides. An outer one can only raise a doubt."""
    components = [labels.split_words(component) for component in name.split(".")]
    named = [words for words in components if words and not _POSITIONAL_WORDS.issuperset(words)]
    label = labels.label_words(named[-1]) if named else "none"
    outer_labels = {labels.label_words(words) for words in (*named[:-1], labels.split_words(file_stem))}
    if label in ("other", "none") and outer_labels & {"timer", "measurement"}:
        return "measurement"
    return label


def _remove_generator_states(fields: list[Field]) -> list[Field]:
    """A checkpoint holds the state of every generator, also of an unseeded one that nothing draws from."""
    prefixes = set()
    for field in fields:
        is_twister = field.shape in _MERSENNE_TWISTER_SHAPES and field.dtype in ("uint32", "int64")
        is_named = _GENERATOR_NAME.search(field.name) and field.dtype == "uint8"
        if is_twister and (field.dtype == "uint32" or field.shape == (625,)) and "." in field.name:
            prefixes.add(field.name.rpartition(".")[0] + ".")
        elif is_named or (field.dtype, field.shape) in _TORCH_STATES:
            prefixes.add(field.name + ".")
    state_prefixes = tuple(prefixes)
    return [field for field in fields if not f"{field.name}.".startswith(state_prefixes)]
