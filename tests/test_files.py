"""A check leaves the user's files as they were."""

import os
import shutil
import signal
from pathlib import Path

import psutil
import pytest
from conftest import Project, wait_until
from hypothesis import given
from hypothesis import strategies as st

from samebits.launch import workspace
from samebits.launch.changes import Changes
from samebits.probe.journal import Journal

OVERWRITE_AND_WAIT = """
    import os, time
    open("weights.txt", "w").write("half trained")
    open("notes.txt", "w").write("the launch's")
    os.mkdir("logs")
    open("logs/pid", "w").write(str(os.getpid()))
    open("ready", "w").close()
    time.sleep(1000)
    """


def test_every_kind_of_change_is_undone(project, tmp_path):
    for name in (
        "overwritten",
        "appended",
        "deleted",
        "renamed",
        "replaced",
        "cut",
        "locked",
        "tree/a/b",
        "old/c",
    ):
        project.write(f"the user's {name}", name)
    (tmp_path / "outside").write_text("elsewhere")
    (project.folder / "link").symlink_to(tmp_path / "outside")
    (project.folder / "latest").symlink_to("tree")
    os.link(project.folder / "overwritten", project.folder / "hard link")
    project.write(
        f"""
        import os, pathlib, random, shutil, sqlite3, samebits
        open("overwritten", "w").write("new")
        open("appended", "a").write("more")
        open("link", "w").write("through the link")
        open({str(tmp_path / "created outside")!r}, "w").close()
        os.truncate("cut", 2)
        os.chmod("locked", 0o400)
        if os.path.exists("deleted"):
            os.remove("deleted")
            os.rename("renamed", "replaced")
            shutil.rmtree("tree")
            os.rename("old", "new")
            os.remove("latest")
            os.symlink("new", "latest")
            pathlib.Path("made/deep").mkdir(parents=True)
        pathlib.Path("made/deep/result").write_text("result")
        with sqlite3.connect("runs.db") as database:
            database.execute("create table if not exists runs (id)")
        samebits.mark("value", random.random())
        """
    )
    before = project.files()
    report = project.check()

    assert report["repeat_command"]
    assert project.files() == before
    assert (tmp_path / "outside").read_text() == "elsewhere" and not (tmp_path / "created outside").exists()
    assert (project.folder / "overwritten").samefile(project.folder / "hard link")
    (kept,) = project.folder.glob(".samebits/set-aside/*/made/deep/result")
    assert kept.read_text() == "result"


@pytest.mark.parametrize(
    "change",
    [
        'shutil.move("out", "moved"); os.symlink("moved", "out")',
        'shutil.rmtree("out"); os.symlink("big", "out")',
        'os.link("out/x", "copy"); open("copy", "a").write("more")',
        'os.chmod("out", 0o700); pathlib.Path("big/x").touch()',
        'os.environ["TORCH_HOME"] = "."; open("result", "w").close()',
    ],
)
def test_links_modes_and_times_mislead_no_restore(project, change):
    project.write("one", "out/x")
    project.write("other", "big/x")
    project.write(
        f"""
        import os, pathlib, random, shutil, samebits
        if not os.path.exists("done"):
            {change}
            open("done", "w").close()
        samebits.mark("value", random.random())
        """
    )
    before = project.files()

    assert project.check()["repeat_command"]
    assert project.files() == before


def test_a_restore_that_was_cut_off_is_finished_by_the_next(tmp_path, monkeypatch):
    path = tmp_path / "weights"
    path.write_text("original")
    changes = Changes(Journal.create(tmp_path / "journal"))
    changes.journal.keep(str(path))
    path.write_text("the launch's")
    changes.seal()

    def disk_full(source, target, **options):
        Path(target).write_text("ori")
        if Path(target) == path:
            raise OSError("no space left")

    with monkeypatch.context() as patched, pytest.raises(OSError, match="no space"):
        patched.setattr(shutil, "copyfile", disk_full)
        changes.undo(tmp_path / "aside", tmp_path)

    assert not changes.undo(tmp_path / "aside", tmp_path).conflicts and path.read_text() == "original"


def test_native_writers_are_guarded(project):
    for name in ("model.pt", "model.safetensors", "script.pt", "array.npy", "tokenizer.json"):
        project.write("a week of training", name)
    project.write(
        """
        import numpy as np, tokenizers, torch, toy
        from safetensors.torch import save_file
        tokenizers.Tokenizer(tokenizers.models.BPE()).save("tokenizer.json")
        net = toy.model()
        torch.save(net.state_dict(), "model.pt")
        torch.save(obj=net, f="new.pt")
        save_file(net.state_dict(), "model.safetensors")
        save_file(net.state_dict(), filename="new.safetensors")
        torch.jit.script(net).save("script.pt")
        np.save("array.npy", np.ones(3))
        """
    )
    before = project.files()

    assert project.check()["verdict"] == "same"
    assert project.files() == before


def test_what_an_unseen_writer_overwrites_is_not_lost(project):
    for name in ("out/result", "gone", "log", "untouched"):
        project.write("a week of training", name)
    project.write("import samebits; samebits.mark('value', 1); open('new', 'w').close()")

    done = project.samebits("check", "sh", "-c", "python main.py > out/result; rm -f gone; echo more >> log")

    (kept,) = project.folder.glob(".samebits/recovered/*")
    rescued = {
        path.relative_to(kept).as_posix(): path.read_text() for path in kept.rglob("*") if path.is_file()
    }
    assert rescued == dict.fromkeys(("out/result", "gone"), "a week of training")
    assert "gone and 1 more changed" in done.stderr and "as they were" not in done.stdout


def test_a_library_cache_keeps_its_downloads(project, tmp_path):
    project.write(
        """
        import os, samebits
        os.makedirs(os.environ["HF_HOME"], exist_ok=True)
        open(os.environ["HF_HOME"] + "/model", "a").close()
        samebits.mark("value", 1)
        """
    )
    project.check(HF_HOME=str(tmp_path / "hub"))

    assert (tmp_path / "hub/model").exists()


def test_the_workspace_ignores_itself_in_git(project):
    project.write("import samebits; samebits.mark('value', 1); open('log', 'w').close()")
    project.output("git", "init")
    project.check()

    assert ".samebits" not in project.output("git", "status", "--porcelain")


@pytest.fixture
def interrupted(project):
    """A check in the middle of its first launch, and the files as they were before it."""
    project.write("a week of training", "weights.txt")
    project.write("the user's", "notes.txt")
    project.write(OVERWRITE_AND_WAIT)
    before = project.files()
    with project.start("samebits", "check", "python", "main.py") as check:
        wait_until((project.folder / "ready").exists)
        launch = psutil.Process(int((project.folder / "logs/pid").read_text()))
        yield check, launch, before
        check.kill()
        check.communicate()


def is_gone(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_files_are_restored_after_a_signal(project, interrupted, number):
    check, launch, before = interrupted
    check.send_signal(number)

    assert check.wait() not in (0, 1)
    assert project.files() == before and is_gone(launch)


@pytest.mark.parametrize(
    ("watchdog_too", "command"),
    [(False, "run python -c pass"), (True, "run python -c pass"), (False, "lint")],
)
def test_the_next_command_restores_files_after_a_kill(project, interrupted, watchdog_too, command):
    check, launch, before = interrupted
    for process in psutil.Process(check.pid).children() if watchdog_too else ():
        process.kill()
    check.kill()
    check.communicate()  # The watchdog holds the same pipes.
    wait_until(lambda: is_gone(launch))
    done = project.samebits(*command.split())

    assert project.files() == before
    assert "restored your files" in done.stderr


@pytest.mark.parametrize("carry", [shutil.move, shutil.copytree])
def test_files_are_restored_where_the_project_lies_now(project, interrupted, carry):
    check, _, before = interrupted
    check.kill()
    check.communicate()
    old, left_behind = project.folder, project.files()
    project.folder = old.with_name("moved [1]")
    carry(old, project.folder)
    project.output("samebits", "run", "python", "-c", "pass")

    assert project.files() == before
    project.folder = old
    assert project.files() == (left_behind if carry is shutil.copytree else {})


def test_a_file_that_changed_after_a_kill_is_kept_beside_its_original(project, interrupted):
    check, _, _ = interrupted
    check.kill()
    check.communicate()
    project.write("edited since", "notes.txt")
    project.write("a real run's", "logs/real")
    done = project.samebits("run", "python", "-c", "pass")

    texts = {path.as_posix(): state[0] for path, state in project.files().items() if isinstance(state, tuple)}
    assert texts["notes.txt"] == b"edited since" and texts["notes.txt.samebits-original"] == b"the user's"
    assert texts["weights.txt"] == b"a week of training" and texts["logs/real"] == b"a real run's"
    assert "logs/pid" not in texts and "notes.txt.samebits-original" in done.stderr


def test_what_is_set_aside_stays_bounded(tmp_path, monkeypatch):
    monkeypatch.setattr(workspace, "SET_ASIDE_BYTES", 250)
    place = workspace.Workspace(tmp_path)
    for number in range(4):
        monkeypatch.setattr(workspace, "stamp", lambda number=number: str(number))
        with place.occupied():
            place.new_journal().journal.keep(str(tmp_path / "output"))
            (tmp_path / "output").write_bytes(bytes(100))
            place.finish()

    assert sorted(path.name for path in (place.folder / "set-aside").iterdir()) == ["2", "3"]


NAMES = st.sampled_from(["a", "b", "a/c", "b/c", "a/c/d"])
ACTIONS = st.lists(
    st.tuples(st.sampled_from(["write", "remove", "mkdir", "link"]), NAMES, st.binary(max_size=3)),
    max_size=12,
)


def _perform(actions, root, keep):
    for action, name, content in actions:
        path = root / name
        if not path.parent.is_dir() or path.parent != path.parent.resolve():
            continue
        keep(str(path))
        if action == "remove" and path.is_dir() and not path.is_symlink():
            for inner in path.rglob("*"):
                keep(str(inner))
            shutil.rmtree(path)
        elif action == "remove":
            path.unlink(missing_ok=True)
        elif action == "write" and not (path.is_dir() or path.is_symlink()):
            path.write_bytes(content)
        elif not os.path.lexists(path):
            path.mkdir() if action == "mkdir" else path.symlink_to("nowhere")


@given(users=ACTIONS, launch=ACTIONS)
def test_any_changes_can_be_undone_and_made_again(tmp_path_factory, users, launch):
    base = Path(tmp_path_factory.mktemp("journal"))
    project = Project(base / "project")
    _perform(users, project.folder, keep=lambda path: None)
    before = project.files()
    changes = Changes(Journal.create(base / "first"))
    _perform(launch, project.folder, changes.journal.keep)
    changes.seal()
    after = project.files()

    undone = changes.undo(base / "aside", project.folder)
    assert project.files() == before and not undone.conflicts
    again = Changes(Journal.create(base / "second"))
    again.redo(undone)
    assert project.files() == after
    again.undo(base / "aside again", project.folder)
    assert project.files() == before
