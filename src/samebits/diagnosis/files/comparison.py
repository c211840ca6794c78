"""Compares two files, or two directories, by content."""

import filecmp
import tempfile
import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from samebits.artifacts.exclusions import Exclusions
from samebits.artifacts.files import has_log_name
from samebits.diagnosis.files.buffers import map_path, read_digest
from samebits.diagnosis.files.columns import collect_fields
from samebits.diagnosis.files.contents import Source
from samebits.diagnosis.files.fields import compare_fields
from samebits.diagnosis.files.findings import Findings
from samebits.diagnosis.files.formats import SIGNATURE_SUFFIXES, select_reader
from samebits.diagnosis.files.image_comparison import compare_images
from samebits.diagnosis.files.images import read_image
from samebits.diagnosis.files.noise import excuse_noise
from samebits.diagnosis.files.refusals import Refused, reading
from samebits.diagnosis.files.shards import find_shards, group_shards, read_shards
from samebits.diagnosis.files.text import compare_text
from samebits.diagnosis.tensors.chunks import in_threads
from samebits.diagnosis.tensors.gaps import Tolerance
from samebits.errors import SamebitsError
from samebits.report.result import Gap, Result

_IMAGE, _TEXT, _BINARY, _DATA = "an image", "plain text", "a binary file of unknown format", "a data file"
_DIRECTORY, _EMPTY = "a directory", "an empty file"
_KINDS_BY_READER: dict[object, str] = {None: _TEXT, read_image: _IMAGE, read_digest: _BINARY}


def diff_files(a: Path, b: Path, tolerance: Tolerance | None, exclusions: Exclusions | None = None) -> Result:
    exclusions = exclusions or Exclusions()
    # Pillow and NumPy warn about odd files that they go on to read, or that are refused here.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        if a.is_dir() and b.is_dir():
            findings = _compare_directories(a, b, tolerance, exclusions)
        else:
            kinds = [_detect_kind(path) for path in (a, b)]
            if kinds[0] != kinds[1] and {_IMAGE, _DIRECTORY}.intersection(kinds):
                raise SamebitsError(f"{a} is {kinds[0]} and {b} is {kinds[1]}. Give two of one kind.")
            findings = _compare_groups(find_shards(a), find_shards(b), "", tolerance)
            # Of a file that the user names, every value counts unless it is a log's.
            if findings.may_be_noise and (exclusions.has_patterns or (has_log_name(a) and has_log_name(b))):
                findings = excuse_noise(findings, [a], [b], a.name, exclusions)
        return findings.result((str(a), str(b)), tolerance)


def _detect_kind(path: Path) -> str:
    with reading(path):
        if path.is_dir():
            return _DIRECTORY
        source = Source(map_path(path), path.name, path)
        if not len(source.data):
            if source.suffix in SIGNATURE_SUFFIXES:
                raise Refused("is empty")
            return _EMPTY
        return _KINDS_BY_READER.get(select_reader(source), _DATA)


def _compare_groups(a: list[Path], b: list[Path], name: str, tolerance: Tolerance | None) -> Findings:
    """`a` and `b` are single files or groups of shards. `name` is empty outside a directory."""
    kind_a, kind_b = (_detect_kind(paths[0]) if len(paths) == 1 else _DATA for paths in (a, b))
    findings, label = Findings(), name or a[0].name
    if kind_a == kind_b == _IMAGE:
        return compare_images(a[0], b[0], label, tolerance)
    if {kind_a, kind_b} <= {_TEXT, _EMPTY}:
        findings.add("text file", compare_text(a[0], b[0], label))
    elif kind_a == kind_b == _BINARY:
        gap = Gap(name=label, outside=1, mismatch="different bytes, in an unknown format")
        findings.add("binary file", None if _have_equal_bytes(a, b) else gap)
    elif kind_a != kind_b:
        findings.add("file", Gap(name=label, outside=1, mismatch=f"{kind_a} against {kind_b}"))
    else:
        with tempfile.TemporaryFile() as spool:
            fields_a, fields_b = (collect_fields(read_shards(paths) or iter(()), spool) for paths in (a, b))
            findings = compare_fields(fields_a, fields_b, name and f"{name}: ", tolerance)
    return findings


def _have_equal_bytes(a: list[Path], b: list[Path]) -> bool:
    with reading(a[0]):
        return len(a) == len(b) and all(map(_compare_bytes, a, b))


def _compare_bytes(a: Path, b: Path) -> bool:
    filecmp.clear_cache()  # Its key is the size and the modification time.
    return filecmp.cmp(a, b, shallow=False)


def _compare_directories(a: Path, b: Path, tolerance: Tolerance | None, exclusions: Exclusions) -> Findings:
    groups_a, groups_b = _list_groups(a, exclusions), _list_groups(b, exclusions)

    def compare_group(name: str) -> Findings:
        try:
            paths = groups_a[name], groups_b[name]
            findings = _compare_groups(*paths, name, tolerance)
            return excuse_noise(findings, *paths, name, exclusions) if findings.may_be_noise else findings
        except SamebitsError as error:
            unreadable = Findings(read_errors=[str(error)])
        with suppress(SamebitsError):
            if _have_equal_bytes(groups_a[name], groups_b[name]):
                return Findings(compared=Counter({"binary file": len(groups_a[name])}))
        return unreadable

    findings = Findings()
    for name in sorted(groups_a.keys() ^ groups_b.keys()):
        findings.add_unpaired("file", name, in_a=name in groups_a)
    for part in in_threads(compare_group, sorted(groups_a.keys() & groups_b.keys())):
        findings.merge(part)
    return findings


def _list_groups(directory: Path, exclusions: Exclusions) -> dict[str, list[Path]]:
    names = (path.relative_to(directory).as_posix() for path in _files(directory))
    groups = group_shards(name for name in names if not exclusions.matches_file(name))
    return {name: [directory / path for path in paths] for name, paths in groups.items()}


def _files(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Follows links, except those that lead back up."""
    with reading(folder):
        if (real := folder.resolve()) not in above:
            for path in folder.iterdir():
                yield from _files(path, (*above, real)) if path.is_dir() else [path]
