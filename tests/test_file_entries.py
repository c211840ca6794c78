"""`read_entries` on files as the real libraries write them."""

import bz2
import csv
import gzip
import io
import json
import lzma
import pickle
import sqlite3
import tarfile
import zipfile
from contextlib import closing

import h5py
import joblib
import numpy as np
import onnx
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from samebits.diagnosis.files import columnar, delimited
from samebits.diagnosis.files.entries import read_entries
from samebits.diagnosis.tensors.arrays import Array
from samebits.errors import SamebitsError


def read_fields(path, content=None, start=0):
    """Writes `content` if given, and returns each field with its chunks concatenated."""
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    fields = {}
    for name, entry in read_entries(path, start):
        value = entry.stored.tolist() if isinstance(entry, Array) else entry
        assert name not in fields or isinstance(value, list)
        fields[name] = fields[name] + value if name in fields else value
    return fields


def list_differing_names(a, b):
    return sorted(name for name in a.keys() | b.keys() if a.get(name) != b.get(name))


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    return tmp_path_factory.mktemp("entries")


def test_plain_text_empty_and_unknown_files(tmp_path):
    (tmp_path / "train.log").write_text("P1 BM loss 0.5\n\x1b[0m\r")
    assert read_entries(tmp_path / "train.log") is None
    assert read_fields(tmp_path / "a.csv", "") == {}
    a, b = (read_fields(tmp_path / "a.bin", b"x\x9c\xff\0" + bytes([byte])) for byte in (1, 2))
    assert list_differing_names(a, b) == [""]


@pytest.mark.parametrize(
    "content",
    [
        "loss,time\n0.5,1\n0.25,2\n",
        "\ufeffloss;time\r\n0.5;1\r\n\r\n0.25;2",
        "loss\ttime\n0.5\t1\n0.25\t2\n",
        '"loss","time"\n"0.5",1\n0.25,2\n',
        "# loss time\n0.5 1\n0.25 2\n",
        "Results\n\nloss,time\n0.5,1\n0.25,2\n",
    ],
)
def test_csv_dialects(tmp_path, content):
    fields = read_fields(tmp_path / "a.csv", content)
    assert (fields["loss"], fields["time"]) == (["0.5", "0.25"], ["1", "2"])


def test_csv_without_header_and_with_repeated_names(tmp_path):
    path = tmp_path / "a.csv"
    assert read_fields(path, "1,5;cat\n2,5;dog\n") == {"column 1": ["1,5", "2,5"], "column 2": ["cat", "dog"]}
    assert read_fields(path, "1\n\n2\n") == {"column 1": ["1", "", "2"]}
    assert read_fields(path, "x,x\n1,2\n") == {"(columns)": ["x", "x"], "x": ["1"], "x (2)": ["2"]}


@given(st.lists(st.lists(st.text('a1,"\n ', max_size=3), min_size=1, max_size=4), max_size=8))
def test_csv_fields_do_not_depend_on_the_chunk_size(directory, rows):
    text = io.StringIO()
    csv.writer(text).writerows([["x", "y"], *rows])
    expected = read_fields(directory / "a.csv", text.getvalue())
    assert expected.get("x", []) == [row[0] for row in rows]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delimited, "CHUNK_CELL_COUNT", 32)
        assert read_fields(directory / "a.csv") == expected


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [("a.csv", "loss,n\n1,0\n", "2,0\n"), ("a.jsonl", '{"loss": 1}\n', '{"loss": 2}\n')],
)
def test_only_appended_rows_count(tmp_path, name, old, new):
    assert read_fields(tmp_path / name, old + new, len(old))["loss"] == ["2"]


def test_json_records_become_columns(tmp_path):
    document = {"best": {"acc": 0.5, "name": "x"}, "ids": [1, 2], "log": [{"loss": np.nan}, {"time": 2.0}]}
    assert read_fields(tmp_path / "a.json", json.dumps(document, indent=1)) == {
        "best.acc": 0.5,
        "best.name": "'x'",
        "ids": ["1", "2"],
        "log.*": ["{'loss'}", "{'time'}"],
        "log.*.loss": ["nan"],
        "log.*.time": ["2.0"],
    }
    assert read_fields(tmp_path / "a.json", '{"loss": 1}\n{"loss": 2}\n')["loss"] == ["1", "2"]
    assert len(read_fields(tmp_path / "a.json", json.dumps(dict.fromkeys(range(5000), 1)))) == 3


JSON_VALUES = st.recursive(
    st.sampled_from([None, 0, "0"]),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["a", "a.a", "*", "0", ""]), inner)
    ),
    max_leaves=4,
)


@given(JSON_VALUES, JSON_VALUES)
def test_json_fields_are_equal_only_for_equal_documents(directory, a, b):
    fields = read_fields(directory / "a.json", json.dumps(a))
    assert fields == read_fields(directory / "a.json", json.dumps(a, sort_keys=True, indent=1))
    assert (fields == read_fields(directory / "a.json", json.dumps(b))) == (a == b)


def make_frame(seconds):
    return pd.DataFrame(
        {
            "loss": [0.5, 0.25],
            "seconds": [1.0, seconds],
            "label": ["cat", None],
            "day": pd.to_datetime([0, 1]),
            "end": pd.to_datetime([0, int(seconds)]),
            "kind": pd.Categorical(["a", "b"]),
            "count": pd.array([1, None]),
        }
    ).copy()


FRAME_WRITERS = {
    "a.parquet": pd.DataFrame.to_parquet,
    "a.feather": pd.DataFrame.to_feather,
    "a.pkl.gz": pd.DataFrame.to_pickle,
    **{f"{n}.pkl": lambda frame, path, n=n: frame.to_pickle(path, protocol=n) for n in range(6)},
    "a.joblib": joblib.dump,
    **{
        f"{method}.joblib": lambda frame, path, method=method: joblib.dump(frame, path, compress=method)
        for method in ("zlib", "gzip", "bz2", "xz")
    },
}


@pytest.mark.parametrize("name", FRAME_WRITERS)
def test_each_column_of_a_data_frame_is_a_field(tmp_path, name):
    def write_and_read(seconds):
        FRAME_WRITERS[name](make_frame(seconds), tmp_path / name)
        return read_fields(tmp_path / name)

    a, b = write_and_read(2.0), write_and_read(3.0)
    assert (a["loss"], a["label"]) == ([0.5, 0.25], ["'cat'", "None"])
    assert list_differing_names(a, b) == ["end", "seconds"]


@pytest.mark.parametrize("library", ["pyarrow", "polars"])
def test_parquet_row_groups_do_not_count(tmp_path, monkeypatch, library):
    monkeypatch.setattr(columnar, "find_spec", lambda name: name == library)
    frame = pl.DataFrame({"n": [1, None, 3], "point": [{"x": 0.5}] * 3})
    for row_group_size in 1, 3:
        frame.write_parquet(tmp_path / "a.parquet", row_group_size=row_group_size)
        fields = read_fields(tmp_path / "a.parquet")
        assert (fields["n"], fields["n (null rows)"], fields["point.x"]) == (
            [1, 0, 3],
            ["row 2"],
            ["0.5"] * 3,
        )


@pytest.mark.parametrize("name", ["a.npy", "a.pkl", "a.joblib"])
def test_padding_of_structured_arrays_does_not_count(tmp_path, name):
    values = np.full(32, 255, np.uint8).view(np.dtype([("flag", "u1"), ("value", "f8")], align=True))
    values["flag"], values["value"] = 1, 0.5
    {"a.npy": np.save, "a.pkl": lambda path, x: path.write_bytes(pickle.dumps(x))}.get(
        name, lambda path, x: joblib.dump(x, path)
    )(tmp_path / name, values)
    assert read_fields(tmp_path / name) == {"flag": [1, 1], "value": [0.5, 0.5]}


def test_two_fits_of_a_forest_are_equal(tmp_path):
    from sklearn.ensemble import RandomForestClassifier

    def fit_and_read(seed):
        inputs = np.random.default_rng(0).normal(size=(30, 3))
        forest = RandomForestClassifier(3, random_state=0).fit(inputs + seed, inputs.sum(1) > 0)
        joblib.dump(forest, tmp_path / "a.joblib")
        return read_fields(tmp_path / "a.joblib")

    assert fit_and_read(0) == fit_and_read(0)
    names = list_differing_names(fit_and_read(0), fit_and_read(1))
    assert "estimators_.0.tree_.nodes.threshold" in names


def test_pickled_containers(tmp_path):
    class OrderedAsWritten:
        def __init__(self, members):
            self.members = members

        def __reduce__(self):
            return set, (self.members,)

    path, members = tmp_path / "a.pkl", ["b", frozenset("c"), frozenset("d"), ("a", (1,)), ("a", (2,))]
    a, b = (read_fields(path, pickle.dumps(OrderedAsWritten(order))) for order in (members, members[::-1]))
    assert a == b
    history = [{"loss": np.float32(0.5), "name": "x"} for _ in range(40)]
    assert read_fields(path, pickle.dumps(history)) == {"*.loss": [0.5] * 40, "*.name": ["'x'"] * 40}
    assert read_fields(path, pickle.dumps(1) + pickle.dumps(0.5)) == {"0": "1", "1": 0.5}
    np.savez(tmp_path / "a.npz", labels=np.array(["a", None]), scores={"acc": 0.5})
    assert read_fields(tmp_path / "a.npz") == {"labels": ["'a'", "None"], "scores.acc": 0.5}


def test_empty_items_count_and_memory_addresses_do_not(tmp_path):
    from sklearn.feature_extraction.text import CountVectorizer

    path = tmp_path / "a.pkl"
    assert read_fields(path, pickle.dumps([[1], []])) != read_fields(path, pickle.dumps([[1]]))
    a, b = (CountVectorizer(stop_words=["the"]).fit(["the cat"]) for _ in range(2))
    assert read_fields(path, pickle.dumps(a)) == read_fields(path, pickle.dumps(b))


def test_worksheets_are_read_by_column(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.xlsx", "w") as archive:
        archive.writestr("[Content_Types].xml", "<Types/>")
        archive.writestr("docProps/core.xml", "<created>2020-01-01</created>")
        archive.writestr("xl/sharedStrings.xml", "<sst><si><t>loss</t></si></sst>")
        archive.writestr(
            "xl/worksheets/sheet1.xml",
            '<worksheet xmlns="x"><row r="1"><c r="A1" t="s"><v>0</v></c></row>'
            '<row r="2"><c r="A2"><v>0.5</v></c><c r="B2"><v>7</v></c></row></worksheet>',
        )
    fields = read_fields(tmp_path / "a.xlsx")
    assert (fields["sheet1.A (loss)"], fields["sheet1.B"]) == (["0.5"], ["7"])
    assert "docProps/core.xml" not in fields


def test_tensorflow_checkpoint_times_do_not_count(tmp_path):
    content = 'model_checkpoint_path: "ckpt-1"\nall_model_checkpoint_timestamps: 17.5\n'
    assert read_fields(tmp_path / "checkpoint", content) == {"model_checkpoint_path": ['"ckpt-1"']}


def test_tensors_in_a_plain_pickle(tmp_path):
    import torch

    assert read_fields(tmp_path / "a.pkl", pickle.dumps({"w": torch.ones(2)})) == {"w": [1.0, 1.0]}


def test_onnx_weights_and_graph_count_but_not_stack_traces(tmp_path):
    def export_and_read(weight=1.0, op="Add", trace="a.py", **options):
        node = onnx.helper.make_node(op, ["x", "w"], ["y"], doc_string=trace)
        initializer = onnx.numpy_helper.from_array(np.full(2, weight), "w")
        graph = onnx.helper.make_graph([node], trace, [], [], [initializer])
        onnx.save(onnx.helper.make_model(graph, producer_name=trace), tmp_path / "a.onnx", **options)
        return read_fields(tmp_path / "a.onnx")

    expected = export_and_read()
    assert export_and_read(trace="b.py", save_as_external_data=True, size_threshold=0) == expected
    assert list_differing_names(export_and_read(weight=2.0), expected) == ["w"]
    assert list_differing_names(export_and_read(op="Mul"), expected) == ["(nodes)"]


def test_tensorboard_values_by_tag(tmp_path):
    from torch.utils.tensorboard import SummaryWriter

    def log_and_read(name, wall_time):
        with SummaryWriter(tmp_path / name) as writer:
            for step in 0, 5:
                writer.add_scalar("train/loss", step / 2, step, wall_time, new_style=bool(step))
            writer.add_text("args", json.dumps({"lr": 0.1, "run_name": name}))
        return read_fields(next((tmp_path / name).iterdir()))

    a, b = log_and_read("a", 1.0), log_and_read("b", 2.0)
    assert (a["train/loss"], a["train/loss (steps)"]) == (["0.0", "2.5"], ["0", "5"])
    assert list_differing_names(a, b) == ["args/text_summary.run_name"]


def test_sqlite_includes_the_write_ahead_log(tmp_path):
    with closing(sqlite3.connect(tmp_path / "a.db")) as connection:
        connection.executescript(
            "PRAGMA journal_mode = WAL; CREATE TABLE runs (loss, name); INSERT INTO runs VALUES (0.5, 'x')"
        )
        fields = read_fields(tmp_path / "a.db")
    assert (fields["runs.loss"], fields["runs.name"]) == (["0.5"], ["'x'"])


def test_hdf5_attributes_count(tmp_path):
    with h5py.File(tmp_path / "a.hdf5", "w") as file:
        file["scores"] = [1]
        file["scores"].attrs["accuracy"] = 0.5
    assert read_fields(tmp_path / "a.hdf5") == {"scores": [1], "scores@accuracy": 0.5}


def test_archives_are_read_by_member(tmp_path):
    (tmp_path / "m.csv").write_text("loss\n1\n")
    (tmp_path / "log.txt").write_text("a\nb\n")
    with tarfile.open(tmp_path / "a.tgz", "w:gz") as tar, zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in "m.csv", "log.txt":
            tar.add(tmp_path / name, name)
            archive.write(tmp_path / name, name)
    expected = {"log.txt": ["a", "b"], "m.csv/(columns)": ["loss"], "m.csv/loss": ["1"]}
    assert read_fields(tmp_path / "a.tgz") == read_fields(tmp_path / "a.zip") == expected
    for suffix, module in ("gz", gzip), ("bz2", bz2), ("xz", lzma):
        assert read_fields(tmp_path / f"m.csv.{suffix}", module.compress(b"loss\n1\n"))["loss"] == ["1"]


def test_images_are_read_as_pixels(tmp_path):
    Image.new("L", (2, 1), 7).save(tmp_path / "a.png")
    assert read_fields(tmp_path / "a.png") == {"pixels": [[[7], [7]]]}


@pytest.mark.parametrize("suffix", ["pdf", "svg"])
def test_dates_and_ids_of_figures_do_not_count(tmp_path, monkeypatch, suffix):
    from matplotlib.figure import Figure

    def plot_and_read(value, epoch_seconds):
        monkeypatch.setenv("SOURCE_DATE_EPOCH", str(epoch_seconds))
        axes = (figure := Figure((2, 2))).subplots()
        axes.imshow([[0, 1]])
        axes.scatter([0, 1], [0, value], s=[5, 9], hatch="/")
        figure.savefig(tmp_path / f"a.{suffix}")
        return read_fields(tmp_path / f"a.{suffix}")

    assert plot_and_read(0.1, 0) == plot_and_read(0.1, 10**9) != plot_and_read(0.2, 0)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.json", b'{"loss": '),
        ("a.jsonl", b'{"loss": 1}\n{"lo'),
        ("a.pkl", pickle.dumps([1, 2])[:-2]),
        ("a.csv.gz", gzip.compress(b"loss\n1\n", mtime=0)[:-9]),
        ("a.parquet", b"PAR1\0\0"),
        ("a.onnx", b"\x3a\x10\0"),
        ("events.out.tfevents.1.host", b"\x20" + bytes(15)),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damaged_files_raise(tmp_path, name, content):
    with pytest.raises(SamebitsError, match=f"{name} is truncated or damaged"):
        read_fields(tmp_path / name, content)
