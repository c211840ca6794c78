"""`samebits diff` on the files and directories that runs write."""

import json
import pickle
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import save_file

from samebits.diagnosis.diff import diff
from samebits.diagnosis.files import columnar
from samebits.diagnosis.files.shards import group_shards


@pytest.fixture
def sides(tmp_path):
    for name in "ab":
        (tmp_path / name).mkdir()
    return tmp_path / "a", tmp_path / "b"


@pytest.fixture
def diff_contents(sides):
    def write_and_diff(name, a, b, atol=None):
        for directory, content in zip(sides, (a, b), strict=True):
            (directory / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return diff(*sides, None, atol)

    return write_and_diff


def get_differences(result):
    return {gap.name: gap.mismatch or gap.differing for gap in result.gaps}


def test_csv_numbers_are_measured_and_text_is_shown(diff_contents):
    a, b = "loss,label\n3,cat\n4,dog\n", "loss,label\n3,cat\n4.5,dog\n"
    (gap,) = diff_contents("m.csv", a, b).gaps
    assert (gap.name, gap.differing, gap.largest, gap.relative_error) == ("m.csv: loss", 1, 0.5, 0.1)
    assert diff_contents("m.csv", a, b, atol=0.5).verdict == "same"
    result = diff_contents("m.csv", a, a.replace("dog", "cow"), atol=9)
    assert get_differences(result) == {"m.csv: label": "row 2: dog against cow"}
    assert get_differences(diff_contents("m.csv", a, a + "5,cow\n"))["m.csv: loss"] == "2 against 3 rows"
    assert diff_contents("m.csv", f"{2**53}", f"{2**53 + 1}", atol=0).verdict == "differs"


def test_every_chunk_of_a_numeric_column_counts(sides, monkeypatch):
    monkeypatch.setattr(columnar, "_get_batch_row_count", lambda column_count: 2)
    for last, directory in enumerate(sides):
        pd.DataFrame({"x": [1, 2, 3, 4, last], "y": np.ones(5)}).to_parquet(directory / "t.parquet")
    (gap,) = diff(*sides, None, None).gaps
    assert (gap.name, gap.size, gap.differing) == ("t.parquet: x", 5, 1)


def test_json_of_other_tools_is_not_taken_for_a_samebits_file(diff_contents, sides):
    a, b = (json.dumps({"format": 1, "samples": [1], "acc": acc}) for acc in (0.5, 0.75))
    assert get_differences(diff_contents("manifest.json", a, b)) == {"manifest.json: acc": "0.5 against 0.75"}
    assert get_differences(diff(*(side / "manifest.json" for side in sides), None, None)) == {
        "acc": "0.5 against 0.75"
    }


@pytest.mark.parametrize(
    ("name", "a", "b", "expected"),
    [
        ("words.txt", "a\r\nb", "a\nc", "line 2: 'b' against 'c'"),
        ("words.txt", "", "a", "line 1: the end of the file against 'a'"),
        ("model.xyz", b"\0\1", b"\0\2", "different bytes, in an unknown format"),
        ("m.csv", "", "1", "an empty file against a data file"),
    ],
)
def test_no_file_is_skipped(diff_contents, name, a, b, expected):
    assert diff_contents(name, a, a).verdict == "same"
    assert get_differences(diff_contents(name, a, b)) == {name: expected}


def test_an_unreadable_file_is_inconclusive_unless_bytes_or_other_files_decide(diff_contents):
    assert diff_contents("m.json", "{", "{").verdict == "same"
    result = diff_contents("m.json", "{", "[")
    assert (result.exit_code, result.complete) == (3, False)
    assert "m.json is truncated or damaged" in result.notes[0]
    assert diff_contents("words.txt", "a", "b").verdict == "differs"


def test_stored_paths_do_not_count(diff_contents):
    def dump_checkpoint(directory, score=0.5):
        state = {
            "dirpath": Path(directory),
            "url": f"s3:/{directory}",
            "best": {f"{directory}/1.ckpt": score},
        }
        return pickle.dumps({"w": np.ones(2), "callback": state})

    result = diff_contents("m.pkl", dump_checkpoint("/logs/v0"), dump_checkpoint("/logs/v1"))
    assert result.exit_code == 0 and result.summary.startswith("Equal weights.")
    assert "m.pkl: callback.dirpath" in result.notes[0]
    assert (
        diff_contents("m.pkl", dump_checkpoint("/logs/v0"), dump_checkpoint("/logs/v1", 1.0)).exit_code == 1
    )


@pytest.mark.parametrize(
    ("paths", "verdict"),
    [
        (["/mnt/cat/1.png", "/mnt/dog/1.png"], "same"),
        (["/data/dog/1.png", "/data/cat/1.png"], "differs"),
        (["/data/dog/1.png", "/data/dog/1.png"], "differs"),
        (["/mnt/cat/2.png", "/mnt/dog/1.png"], "differs"),
    ],
)
def test_a_list_of_paths_may_move_but_not_change(diff_contents, paths, verdict):
    original = json.dumps(["/data/cat/1.png", "/data/dog/1.png"])
    assert diff_contents("split.json", original, json.dumps(paths)).verdict == verdict


def save_shards(directory, shards):
    weight_map = {}
    for number, shard in enumerate(shards, 1):
        name = f"model-{number:05}-of-{len(shards):05}.safetensors"
        save_file(shard, directory / name, {"format": "np", "note": "x"})
        weight_map |= dict.fromkeys(shard, name)
    (directory / "model.safetensors.index.json").write_text(json.dumps({"weight_map": weight_map}))


def test_shard_boundaries_do_not_count(sides):
    a, b = sides
    save_file({"x": np.ones(1), "y": np.ones(2)}, a / "model.safetensors", {"note": "x"})
    save_shards(b, [{"y": np.ones(2)}, {"x": np.ones(1)}])
    assert diff(a, b, None, None).verdict == "same"
    assert diff(a / "model.safetensors", b / "model.safetensors.index.json", None, None).verdict == "same"
    save_shards(b, [{"y": np.zeros(2)}, {"x": np.ones(1)}])
    assert get_differences(diff(a, b, None, None)) == {"model.safetensors: y": 2}
    (b / "model-00002-of-00002.safetensors").unlink()
    assert diff(a, b, None, None).verdict == "inconclusive"


def test_group_shards_assigns_every_path():
    expected = {
        "m/pytorch_model.bin": ["m/pytorch_model-00001-of-00001.bin", "m/pytorch_model.bin.index.json"],
        "model.safetensors": ["model.safetensors"],
        "model.safetensors (shards)": ["model-00001-of-00001.safetensors"],
        "logs/events.out.tfevents": ["logs/events.out.tfevents.1700000000.host.7.0"],
        "d/.metadata": ["d/.metadata", "d/__0_0.distcp"],
        "o/manifest.ocdbt": ["o/manifest.ocdbt", f"o/ocdbt.process_0/d/{'a' * 32}"],
        "__0_0.distcp": ["__0_0.distcp"],
    }
    assert group_shards(path for paths in expected.values() for path in paths) == expected


def test_distributed_checkpoints_are_compared_by_tensor(sides):
    import torch
    from torch.distributed import checkpoint

    def save_and_diff(value):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # There is no process group.
            for directory, thread_count, bias in zip(sides, (1, 2), (0.0, value), strict=True):
                state = {"model": {"w": torch.ones(2, 2), "bias": torch.full((2,), bias)}, "epoch": 1}
                writer = checkpoint.FileSystemWriter(directory, thread_count=thread_count)
                checkpoint.save(state, storage_writer=writer)
        return diff(*sides, None, None)

    assert save_and_diff(0.0).summary == "Same bits in 2 tensors and 1 other value."
    assert get_differences(save_and_diff(1.0)) == {".metadata: model.bias": 2}


def test_random_file_names_of_an_ocdbt_store_do_not_count(sides):
    import tensorstore

    def save_and_diff(value):
        for directory, weight in zip(sides, (0.0, value), strict=True):
            store = {"driver": "ocdbt", "base": f"file://{directory}/", "path": "params.w/"}
            array = tensorstore.open(
                {"driver": "zarr", "kvstore": store}, create=True, open=True, dtype="float32", shape=[2]
            )
            array.result().write(np.full(2, weight, np.float32)).result()
        return diff(*sides, None, None)

    assert save_and_diff(0.0).summary == "Same bits in 1 tensor."
    assert get_differences(save_and_diff(1.0)) == {"manifest.ocdbt: params.w": 2}


@pytest.mark.parametrize(
    ("name", "template", "expected"),
    [
        ("train.log", "2026-03-01 10:11:{0} loss 0.5 in {0} ms\n", "same"),
        ("train.log", "2026-03-01 10:11:{0} loss 0.{0}\n", "differs"),
        ("metrics.json", '{{"loss": 0.5, "train_runtime": {0}.5}}', "same"),
        ("metrics.csv", "loss,waiting_time\n0.5,{0}\n", "inconclusive"),
    ],
)
def test_timings_in_a_directory_are_noise(tmp_path, name, template, expected):
    for side, value in (("a", 12), ("b", 34)):
        (tmp_path / side).mkdir()
        (tmp_path / side / name).write_text(template.format(value))
    assert diff(tmp_path / "a", tmp_path / "b", None, None).verdict == expected
