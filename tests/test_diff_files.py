"""`samebits diff` on checkpoints, arrays and images, as the real libraries write them."""

import argparse
import collections
import math
import os
import pickle
import struct
import warnings
import zipfile
import zlib

import h5py
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from safetensors.torch import save_file

from samebits.diagnosis.files import pickled_objects, pickles
from samebits.diagnosis.files.comparison import diff_files
from samebits.diagnosis.tensors.gaps import Tolerance
from samebits.errors import SamebitsError
from samebits.report.encoding import as_json

LOOSE = Tolerance(1e9, 1e9)
WRITERS = {
    "pt": torch.save,
    "pth": lambda value, path: torch.save(value, path, _use_new_zipfile_serialization=False),
    "ckpt": lambda value, path: torch.save(value, path, pickle_protocol=5),
    "safetensors": save_file,
    "npz": lambda value, path: np.savez(path, **value),
    "small.npz": lambda value, path: np.savez_compressed(path, **value),
    "npy": lambda value, path: np.save(path, value),
}
PYTORCH = "pt", "pth", "ckpt"


@pytest.fixture(scope="module")
def diff(tmp_path_factory):
    def write_and_compare(a, b, formats=("pt", "pt"), tolerance=None):
        folder = tmp_path_factory.mktemp("files")
        paths = [folder / f"{side}.{suffix}" for side, suffix in zip("ab", formats, strict=True)]
        for value, suffix, path in zip((a, b), formats, paths, strict=True):
            WRITERS[suffix](value, path)
        return diff_files(*paths, tolerance)

    return write_and_compare


def network():
    torch.manual_seed(0)
    return torch.nn.Sequential(torch.nn.Linear(4, 3), torch.nn.BatchNorm1d(3), torch.nn.ReLU())


def found(result):
    return {gap.name: gap.mismatch or gap.differing for gap in result.gaps}


def refusal(a, b=None):
    with pytest.raises(SamebitsError) as caught:
        diff_files(a, b or a, None)
    return str(caught.value)


@pytest.mark.parametrize("suffix", [suffix for suffix in WRITERS if suffix != "npy"])
def test_formats_are_compared_with_each_other(diff, suffix):
    a, b = network().state_dict(), network().state_dict()
    result = diff(a, b, ("pt", suffix))
    assert (result.verdict, result.complete, result.summary) == ("same", True, "Same bits in 7 tensors.")
    b["0.bias"][1] += 1e-3
    b["0.weight"] *= 2
    result = diff(a, b, ("pt", suffix))
    assert result.summary == "They differ in 2 of 7 tensors."
    assert list(found(result).items()) == [("0.weight", 12), ("0.bias", 1)]


@pytest.mark.parametrize(
    "dtype",
    ["bool", "int8", "uint8", "int16", "uint16", "int32", "int64", "uint64", "float16", "bfloat16", "float64", "complex64",
     "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e8m0fnu", "float4_e2m1fn_x2"],
)  # fmt: skip
def test_every_dtype(diff, dtype):
    a, b = (torch.full((2, 16), byte, dtype=torch.uint8).view(getattr(torch, dtype)) for byte in (0, 1))
    assert diff({"x": a}, {"x": a}, ("pt", "safetensors")).verdict == "same"
    assert found(diff({"x": a}, {"x": b}, ("pth", "safetensors"))) == {"x": a.numel()}


@given(st.data(), st.sampled_from(PYTORCH))
def test_views_of_a_shared_storage(diff, data, suffix):
    storage = torch.arange(200.0)
    layout = data.draw(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 9)), max_size=4))
    view = storage.as_strided([n for n, _ in layout], [s for _, s in layout], data.draw(st.integers(0, 50)))
    plain = {"view": view.clone(memory_format=torch.contiguous_format), "all": storage}
    assert diff({"view": view, "all": storage}, plain, (suffix, "safetensors")).verdict == "same"


def test_a_lone_array_in_any_order(diff):
    values = np.arange(12.0).reshape(3, 4)
    assert (
        diff(np.asfortranarray(values.astype(">f8")), torch.tensor(values), ("npy", "pt")).verdict == "same"
    )


@pytest.mark.parametrize("dtype", ["U3", "datetime64[s]", "V8"])
def test_arrays_of_other_things_get_no_tolerance(diff, dtype):
    assert diff(np.zeros(3, dtype), np.zeros(3, dtype), ("npy", "npy")).verdict == "same"
    assert diff(np.zeros(3, dtype), np.ones(3, int).astype(dtype), ("npy", "npy"), LOOSE).verdict == "differs"


def test_wrappers_are_ignored_unless_names_would_collide(diff):
    x, y = torch.ones(2), torch.zeros(2)
    assert diff({"model": {"module._orig_mod.w": x}}, {"model": {"w": x}}).verdict == "same"
    assert found(diff({"module.w": x, "w": x}, {"module.w": y, "w": x})) == {"module.w": 2}
    assert diff({1: x, "1": x}, {1: y, "1": x}).verdict == "differs"


def test_no_dataset_of_an_hdf5_file_hides_another(tmp_path):
    for value, name in enumerate(("a.h5", "b.h5")):
        with h5py.File(tmp_path / name, "w") as file:
            file["layer/w"], file["layer.w"] = [value], [0]
    assert found(diff_files(tmp_path / "a.h5", tmp_path / "b.h5", None)) == {"layer/w": 1}


def test_structure_comes_first_and_no_tolerance_excuses_it(diff):
    x = torch.ones(2)
    result = diff(
        {"far": x, "shape": x, "a": x}, {"far": x * math.nan, "shape": x[:1], "b": x}, tolerance=LOOSE
    )
    expected = {"a": "only in A", "b": "only in B", "shape": "shape (2,) against (1,)", "far": 2}
    assert (result.verdict, list(found(result).items())) == ("differs", list(expected.items()))


def test_a_tolerance_is_a_gate(diff):
    a, b = {"w": torch.ones(3), "loss": 0.5}, {"w": torch.ones(3) + 1e-4, "loss": 0.50001}
    result = diff(a, b, tolerance=Tolerance(1e-3, 0))
    assert (result.verdict, len(result.gaps)) == ("same", 2)
    assert result.summary.startswith("Same within the tolerance (rtol 0.001, atol 0)")
    assert diff(a, b, tolerance=Tolerance(1e-5, 0)).verdict == "differs"
    assert diff(a | {"epoch": 1}, a | {"epoch": 2}, tolerance=LOOSE).verdict == "differs"


@pytest.mark.parametrize("suffix", PYTORCH)
def test_everything_else_in_a_checkpoint_is_compared(diff, suffix):
    def checkpoint(n):
        return {
            "weights": network().state_dict(),
            "epoch": n,
            "optimizer": torch.optim.SGD([torch.ones(1)], lr=n / 10).param_groups[0]["lr"],
            "args": argparse.Namespace(name="x" * 99 + str(n), dtype=[torch.half, torch.float][n - 1]),
            "numpy": (np.full(3, n), np.float32(n), np.array([n, None]), np.empty(0)),
            "history": [n / 2] * 100,
            "bytes": bytes([n]),
            "set": {n},
            "by_pair": collections.defaultdict(list, {(0, n): 0}),
            "sparse": (torch.eye(2) * n).to_sparse(),
            "conjugate": [torch.tensor(1j), torch.tensor(1j).conj()][n - 1],
        }

    assert diff(checkpoint(1), checkpoint(1), ("pt", suffix)).verdict == "same"
    result = diff(checkpoint(1), checkpoint(2), (suffix, suffix))
    assert {name.split(".")[0] for name in found(result)} == checkpoint(1).keys() - {"weights"}
    assert (
        found(result).items()
        >= {"epoch": "1 against 2", "optimizer": "0.1 against 0.2", "history": 100, "numpy.0": 3}.items()
    )
    assert found(result)["args.name"].endswith("x2'") and "epoch (1 against 2)" in result.notes[0]


@pytest.mark.parametrize("suffix", PYTORCH)
def test_a_whole_module_that_refers_to_itself(diff, suffix):
    a, b = network(), network()
    for model in a, b:
        model[0].owner = [model]
    assert diff(a, b, ("pt", suffix)).verdict == "same"
    b[0].bias.data += 1
    b[2] = torch.nn.ReLU6()
    assert found(diff(a, b, (suffix, suffix))).keys() >= {"0.bias", "2.__class__"}


def test_torchscript_and_quantised_tensors(diff, tmp_path):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Both are deprecated.
        for name, scale in ("a", 1), ("b", 2):
            model = network().eval()
            model[0].weight.data *= scale
            torch.jit.save(torch.jit.freeze(torch.jit.script(model)), tmp_path / name)
        a, b = (torch.quantize_per_tensor(torch.ones(3) * n, 0.5, 0, torch.qint8) for n in (1, 2))
        assert diff(a, b, tolerance=LOOSE).verdict == "differs"
    assert diff_files(tmp_path / "a", tmp_path / "b", None).verdict == "differs"


def test_values_without_tensors_count_and_no_values_is_inconclusive(diff):
    assert diff({"epoch": 1}, {"epoch": 1}).summary == "Same bits in 1 value."
    assert diff({}, {}, ("safetensors", "npz")).verdict == "inconclusive"


def test_nothing_in_a_file_is_run(diff, tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    for suffix in PYTORCH:
        assert diff([Trap(), torch.ones(1)], [Trap(), torch.ones(1)], (suffix, suffix)).verdict == "same"
    np.save(tmp_path / "a.npy", np.array([Trap()]))
    np.savez(tmp_path / "a.npz", np.array([Trap()]))
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(Trap()))
    for name in "a.npy", "a.npz", "a.pkl":
        assert diff_files(tmp_path / name, tmp_path / name, None).verdict == "same"
    assert not (tmp_path / "ran").exists()


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    for suffix, write in WRITERS.items():
        write(np.ones(9) if suffix == "npy" else network().state_dict(), folder / f"whole.{suffix}")
    for suffix in "png", "jpg", "gif", "tiff":
        Image.fromarray(pixels()).save(folder / f"whole.{suffix}")
    return sorted(folder.iterdir())


@given(st.floats(0, 0.9))
def test_truncated_files_are_errors(samples, share):
    for whole in samples:
        broken = whole.with_stem("broken")
        broken.write_bytes(whole.read_bytes()[: int(share * whole.stat().st_size)])
        assert broken.name in refusal(whole, broken)


@given(st.floats(0, 1, exclude_max=True), st.integers(1, 255))
def test_damaged_files_give_a_verdict_or_an_error(samples, share, flip):
    for whole in samples:
        data = bytearray(whole.read_bytes())
        data[int(share * len(data))] ^= flip
        (broken := whole.with_stem("broken")).write_bytes(data)
        try:
            as_json(diff_files(whole, broken, None))
        except SamebitsError as error:
            assert broken.name in str(error)


def test_errors_name_the_cause(tmp_path, samples):
    assert "does not exist" in refusal(tmp_path / "missing.pt")
    for content, cause in [
        (b"", "is empty"),
        (b"hello", "does not begin like a .pt file"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (pickle.dumps({}, 2)[:-2] + b".", "truncated or damaged"),
    ]:
        (tmp_path / "x.pt").write_bytes(content)
        assert cause in refusal(tmp_path / "x.pt")
    image, checkpoint = samples[0].with_name("whole.png"), samples[0].with_name("whole.pt")
    assert "is an image and" in refusal(image, checkpoint)
    assert "is a directory and" in refusal(tmp_path, checkpoint)


def test_a_view_past_its_storage_is_an_error(diff):
    class View:
        def __reduce__(self):
            rebuild, (storage, *_) = torch.ones(4).__reduce_ex__(2)
            return rebuild, (storage, 1, (2,), (3,), False, {})

    with pytest.raises(SamebitsError, match="reaches element 4 of a storage of 4"):
        diff(View(), View())


def test_small_files_that_describe_vast_ones_are_refused(diff, tmp_path, monkeypatch):
    monkeypatch.setattr(pickled_objects, "MAX_ENTRIES", 10_000)
    monkeypatch.setattr(pickles, "MAX_PICKLE_STEPS", 10_000)
    deep = wide = [0]
    for level in range(120):
        deep, wide = [deep], [wide, wide] if level < 60 else wide
    for value, limit in [(deep, "nesting"), (wide, "entries"), ([None] * 20_000, "instructions"), (torch.ones(1).expand(10**6, 10**6), "views")]:  # fmt: skip
        with pytest.raises(SamebitsError, match=f"past the limit .* {limit}"):
            diff(value, value)
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"0")
        archive.filelist[0].file_size = 10**12
    assert "once decompressed" in refusal(tmp_path / "a.npz")
    for side in 13_000, 100_000:
        assert "pixels" in refusal(write_png(tmp_path / "a.png", np.zeros((1, 1, 3)), size=(side, side)))


def pixels(channels=3, dtype="u1"):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, (20, 30, channels), dtype)


def write_png(path, values, size=None):
    """With 16 bits a channel, which Pillow does not write."""
    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", *size or (width, height), 16, {1: 0, 2: 4, 3: 2, 4: 6}[channels])
    rows = zlib.compress(b"".join(b"\0" + row.tobytes() for row in values.astype(">u2")))
    chunks = b"IHDR" + header, b"IDAT" + rows, b"IEND"
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    path.write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    return path


def diff_images(folder, a, b, suffixes=("png", "png"), tolerance=None):
    paths = [folder / f"{side}.{suffix}" for side, suffix in zip("ab", suffixes, strict=True)]
    for (first, *more), path in zip((a, b), paths, strict=True):
        first.save(path, **({"save_all": True, "append_images": more} if more else {}))
    return diff_files(*paths, tolerance)


def test_images_are_compared_by_their_pixels(tmp_path):
    palette = Image.fromarray(pixels()).quantize(16)
    assert diff_images(tmp_path, [palette], [palette.convert("RGB")], ("gif", "bmp")).verdict == "same"
    assert diff_images(tmp_path, [palette], [palette.convert("RGBA")], ("png", "tiff")).verdict == "same"
    other = palette.copy()
    other.putpalette([value ^ 1 for value in palette.getpalette()])
    result = diff_images(tmp_path, [palette], [other])
    assert (result.summary, len(result.pictures)) == ("They differ in 1 of 1 image.", 1)
    assert result.gaps[0].psnr == pytest.approx(20 * math.log10(255))
    assert diff_images(tmp_path, [palette], [other], tolerance=Tolerance(0, 1)).verdict == "same"
    faded = palette.convert("RGBA")
    faded.putalpha(254)
    assert found(diff_images(tmp_path, [palette], [faded])) == {"a.png": 600}
    assert "shape" in diff_images(tmp_path, [palette], [palette.resize((9, 9))]).gaps[0].mismatch


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_the_lowest_of_16_bits_counts(tmp_path, channels):
    a, b = pixels(channels, "u2"), pixels(channels, "u2")
    b[3, 4, -1] ^= 1
    (gap,) = diff_files(write_png(tmp_path / "a.png", a), write_png(tmp_path / "b.png", b), None).gaps
    assert (gap.differing, gap.largest) == (1, 1)


def test_16_bits_that_cannot_be_decoded_are_refused(tmp_path):
    (tmp_path / "a.ppm").write_bytes(b"P6 30 20 65535\n" + pixels(3, "u2").tobytes())
    assert "16-bit" in refusal(tmp_path / "a.ppm")
    assert "16-bit" in refusal(write_png(tmp_path / "a.png", pixels(2, "u2")))


@pytest.mark.parametrize("suffix", ["gif", "png", "tiff"])
def test_every_frame_counts(tmp_path, suffix):
    frames = [Image.new("RGB", (8, 8), colour) for colour in ("red", "green", "blue", "white")]
    result = diff_images(tmp_path, frames[:3], [*frames[:2], frames[3]], (suffix, suffix))
    assert (list(found(result)), len(result.pictures)) == ([f"a.{suffix}, frame 2"], 1)
    assert found(diff_images(tmp_path, frames, frames[:3], (suffix, suffix))) == {
        f"a.{suffix}": "4 against 3 frames"
    }


def test_an_array_that_is_an_image_gets_a_picture(diff):
    result = diff(pixels(), pixels() ^ 1, ("npy", "npy"))
    assert result.pictures and result.gaps[0].psnr


def test_folders_are_paired_by_relative_path(tmp_path):
    a, b = tmp_path / "a", tmp_path / "b"
    for folder in a, b:
        (folder / "日本 語").mkdir(parents=True)
        (folder / "loop").symlink_to(folder)
    assert diff_files(a, b, None).verdict == "inconclusive"
    for flip, folder in enumerate((a, b)):
        for index in range(7):
            Image.fromarray(pixels() ^ (flip * index)).save(folder / "日本 語" / f"é {index}.PNG")
        torch.save({"w": torch.ones(1) + flip / 1000}, folder / "model.bin")
    Image.fromarray(pixels()).save(b / "extra.png")
    result = diff_files(a, b, None)
    assert result.summary == "They differ in 6 of 7 images and 1 of 1 tensor and 1 unmatched file."
    assert [gap.name for gap in result.gaps] == [
        "extra.png",
        *(f"日本 語/é {n}.PNG" for n in range(6, 0, -1)),
        "model.bin: w",
    ]
    assert len(result.pictures) == 4


def test_the_checkpoints_inside_a_stable_baselines_archive(tmp_path):
    for name, bias in (("a.zip", 0.0), ("b.zip", 1.0)):
        with zipfile.ZipFile(tmp_path / name, "w") as archive:
            archive.writestr("data", name)
            for member, value in (
                ("policy.pth", {"bias": torch.tensor([bias])}),
                ("pytorch_variables.pth", {}),
            ):
                torch.save(value, tmp_path / member)
                archive.write(tmp_path / member, member)

    assert found(diff_files(tmp_path / "a.zip", tmp_path / "b.zip", None)) == {"policy.pth/bias": 1}
