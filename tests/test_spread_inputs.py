"""`spread` resumes only while the inputs of its command are unchanged."""

import json
import os
import sys
from pathlib import Path

import numpy as np
import pytest

from samebits.diagnosis.luck import inventory
from samebits.diagnosis.luck.inputs import Inputs

PRINT_SCORE = "import random; print('score', random.random())"
OPTIONS = "--pattern", "score", "--seeds", "2"


def run_spread(project, *command, **variables):
    """Returns the number of launches, and the messages."""
    done = project.samebits(
        "spread", "--json", "-", *OPTIONS, *(command or ("python", "main.py")), **variables
    )
    assert done.returncode == 0, done.stderr + done.stdout
    return json.loads(done.stdout)["launches"], done.stderr


def find_changes(project, command=("python", "main.py")):
    """What would prevent resuming the latest ledger, without a launch."""
    inputs = Inputs(project.folder, command)
    inputs.load(max(project.folder.glob(".samebits/spread/*/inputs.json")))
    return inputs.find_changes()


def assert_change_is_found(project, path, command=("python", "main.py")):
    """Creates the file or flips a bit in its middle, keeping its size and mtime, and then restores it."""
    if path.exists():
        content, status = path.read_bytes(), path.stat()
        middle = len(content) // 2
        path.write_bytes(content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :])
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        changes = find_changes(project, command)
        path.write_bytes(content)
    else:
        path.write_text("1")
        changes = find_changes(project, command)
        path.unlink()
    assert str(path) in changes
    assert find_changes(project, command) == []


@pytest.fixture
def external(tmp_path):
    """A directory outside the project. Scripts compute its path, so that no literal names it."""
    (directory := tmp_path / "external").mkdir()
    return directory


EXTERNAL_ROOT = "import os; root = os.path.dirname(os.getcwd()) + os.sep + 'lanretxe'[::-1]\n"


def test_a_new_data_file_starts_afresh_and_unrelated_files_do_not(project):
    project.write(f"import glob; glob.glob('*.csv'); glob.glob('data/*.txt'); {PRINT_SCORE}")
    project.write("1", "data/a.txt")
    project.write("1", "logs/old.log")
    project.output(
        "samebits", "spread", "--json", "report.json", "--html", "a.html", *OPTIONS, "python", "main.py"
    )
    for name in (
        "notes.txt",
        "train.log",
        "logs/old.log",
        "logs/new.log",
        "plots/a.png",
        "plot.py",
        "toy.py",
    ):
        project.write("unrelated = 1", name)
    (project.folder / "data/a.txt").touch()

    assert run_spread(project)[0] == 0
    project.write("2", "data/b.txt")
    launch_count, messages = run_spread(project)
    assert launch_count == 2 and "starting afresh: data/b.txt changed since" in messages


def test_paths_that_python_reads_lists_or_tests_for_are_tracked(project, external):
    for name in ("listed", "globbed/inner", "walked/inner", "many", "linked"):
        (external / name).mkdir(parents=True)
    for index in range(300):
        (external / f"many/{index}").write_text("1")
    for name in ("worker", "listed/old", "linked/a", ".hidden"):
        (external / name).write_text("1")
    (external / "large").write_bytes(bytes(130 << 20))
    (project.folder / "link").symlink_to(external / "linked")
    project.write(
        EXTERNAL_ROOT
        + f"""
import multiprocessing, pathlib, numpy
if __name__ == "__main__":
    os.listdir(root + "/listed"), list(os.walk(root + "/walked")), list(pathlib.Path(root, "globbed").rglob("*.x"))
    os.path.exists(root + "/flag"), pathlib.Path(root, "other flag").is_file(), open(root + "/.hidden")
    [open(f"{{root}}/many/{{index}}").read() for index in range(300)]
    numpy.memmap(root + "/large", mode="r")
    try:
        import local_settings
    except ImportError:
        pass
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.map(pathlib.Path.read_text, [pathlib.Path(root, "worker")])
    {PRINT_SCORE}
"""
    )
    run_spread(project)

    for name in ("listed/new", "globbed/inner/a.x", "walked/inner/a", "flag", "other flag", ".hidden"):
        assert_change_is_found(project, external / name)
    for name in ("many/299", "large", "worker"):
        assert_change_is_found(project, external / name)
    for name in ("link/a", "link/b", "local_settings.py"):
        assert_change_is_found(project, project.folder / name)
    (external / "globbed/inner/a.y").touch()
    (external / "listed/old").unlink()
    assert find_changes(project) == [str(external / "listed/old")]


def test_files_that_native_libraries_read_are_tracked(project, external):
    import cv2
    import h5py
    import polars

    for name in ("shards/0.parquet", "dataset/0.parquet"):
        (external / name).parent.mkdir()
        polars.DataFrame({"x": [1]}).write_parquet(external / name)
    (external / "a.csv").write_text("x\n1\n")
    cv2.imwrite(str(external / "a.png"), np.zeros((2, 2), np.uint8))
    h5py.File(external / "a.h5", "w").close()
    project.write(
        EXTERNAL_ROOT
        + f"""
import cv2, h5py, polars, pyarrow.csv, pyarrow.parquet
polars.scan_parquet(root + "/shards/*.parquet").collect(), pyarrow.parquet.read_table(root + "/dataset")
pyarrow.csv.read_csv(root + "/a.csv"), cv2.imread(root + "/a.png"), h5py.File(root + "/a.h5")
{PRINT_SCORE}
"""
    )
    run_spread(project)

    for name in ("shards/0.parquet", "shards/1.parquet", "dataset/0.parquet", "dataset/1.parquet"):
        assert_change_is_found(project, external / name)
    for name in ("a.csv", "a.png", "a.h5"):
        assert_change_is_found(project, external / name)


def test_files_that_a_shell_reads_are_tracked(project, external, monkeypatch):
    for name in ("a", "b", "c"):
        (external / name).mkdir()
        (external / name / "data").write_text("1")
    monkeypatch.setenv("DATA_ROOT", str(external / "b"))
    project.write(EXTERNAL_ROOT + f"os.system(f'cat {{root}}/c/data {{root}}/c/optional'); {PRINT_SCORE}")
    project.write("sh inner.sh; python main.py | tee train.log", "run.sh")
    project.write(
        'cat ../external/a/* "$DATA_ROOT"/data *.tsv; [ -f extra.cfg ] && cat extra.cfg', "inner.sh"
    )
    project.write("1", "unnamed/data")
    command = "sh", "run.sh"
    run_spread(project, *command, DATA_ROOT=os.environ["DATA_ROOT"])

    for name in ("a/data", "a/new", "b/data", "c/data", "c/optional"):
        assert_change_is_found(project, external / name, command)
    for name in ("inner.sh", "new.tsv", "extra.cfg", "unnamed/data", "unnamed/new"):
        assert_change_is_found(project, project.folder / name, command)


def test_two_sides_that_overwrite_one_log_are_resumed(project):
    project.write(PRINT_SCORE)
    words = "--b", "GAP=1", "--", "sh", "-c", "python main.py | tee train.log; date +%N >> train.log"
    reports = [project.report("spread", *OPTIONS, *words) for _ in range(2)]

    assert [report["launches"] for report in reports] == [4, 0]
    assert not any("changed while" in note for note in reports[0]["notes"])


@pytest.mark.parametrize("seed", [1, 2])
def test_a_file_that_appears_during_a_run_is_not_mixed_in_silently(project, external, seed):
    project.write(
        EXTERNAL_ROOT
        + f"""
import json, subprocess
os.listdir(root)
if json.loads(os.environ["SAMEBITS_PLAN"])["seed"] == {seed}:
    subprocess.run([{sys.executable!r}, "-I", "-c", "open('new', 'w')"], cwd=root)
{PRINT_SCORE}
"""
    )
    report = project.report("spread", *OPTIONS, "python", "main.py")

    assert "new changed while the seeds were running" in " ".join([report["summary"], *report["notes"]])
    assert find_changes(project) == [str(external / "new")]


def test_a_ledger_without_an_inventory_is_kept_but_not_resumed(project):
    project.write(PRINT_SCORE)
    run_spread(project)
    (ledger,) = project.folder.glob(".samebits/spread/*/ledger.json")
    ledger.with_name("inputs.json").unlink()
    fields = json.loads(ledger.read_text())
    del fields["notes"]
    ledger.write_text(text := json.dumps(fields))
    launch_count, messages = run_spread(project)

    assert launch_count == 2 and "cannot be verified" in messages
    assert ledger.read_text() == text


def test_a_rescan_reads_only_changed_files_and_uses_timestamps_beyond_the_budget(tmp_path, monkeypatch):
    for name, size in (("small", 1), ("touched", 2), ("large", 100)):
        (tmp_path / name).write_bytes(bytes(size))
    monkeypatch.setattr(inventory, "_DIGEST_BUDGET_BYTES", 10)
    inputs = Inputs(tmp_path, ["true"])
    inputs.take_snapshot()
    digested, digest_content = [], inventory._digest_content
    monkeypatch.setattr(
        inventory, "_digest_content", lambda path: digested.append(path) or digest_content(path)
    )
    for name in ("touched", "large"):
        os.utime(tmp_path / name, (1, 1))

    assert inputs.find_changes() == [str(tmp_path / "large")]
    assert [Path(path).name for path in digested] == ["touched"]
