"""`samebits run` and `samebits.seed`."""

import json
import re
import signal

import pytest
from conftest import wait_until
from hypothesis import given
from hypothesis import strategies as st

from samebits.probe.supply import rekey

EVERY_SOURCE = """
    import json, multiprocessing, os, random, subprocess, sys
    import numpy as np

    def draws():
        found = {
            "random": random.random(),
            "numpy": np.random.rand(),
            "Random": random.Random().random(),
            "default_rng": np.random.default_rng().random(),
            "RandomState": np.random.RandomState().rand(),
            "PCG64": np.random.Generator(np.random.PCG64()).random(),
        }
        random.seed(), np.random.seed()
        return found | {"random again": random.random(), "numpy again": np.random.rand()}

    def report(queue):
        queue.put(draws())

    if sys.argv[1:]:
        print(json.dumps(draws()))
    elif __name__ == "__main__":
        found = {"subprocess": json.loads(subprocess.check_output([sys.executable, __file__, "child"]))}
        for method in ("fork", "spawn", "forkserver"):
            context = multiprocessing.get_context(method)
            queues = [context.SimpleQueue() for _ in range(2)]
            children = [context.Process(target=report, args=(queue,)) for queue in queues]
            [child.start() for child in children]
            found |= {f"{method} {n}": queue.get() for n, queue in enumerate(queues)}
        print(json.dumps(found | {"main": draws()}))
    """


def values(output):
    return [value for process in json.loads(output).values() for value in process.values()]


def manifest_of(project):
    return max(project.folder.glob(".samebits/runs/*.json"), key=lambda path: path.stat().st_mtime_ns)


def test_every_generator_in_every_process_repeats_with_a_stream_of_its_own(project):
    project.write(EVERY_SOURCE)
    first = values(project.run())

    assert len(set(first)) == len(first) == 64
    assert not set(first) & set(values(project.run("--seed", "1")))
    project.write("# A comment changes no result.\n" + project.folder.joinpath("main.py").read_text())
    assert values(project.run()) == first


def test_pytorch_and_its_loader_workers_repeat(project):
    project.write(
        """
        import numpy as np, torch
        class Noise(torch.utils.data.Dataset):
            def __len__(self):
                return 2
            def __getitem__(self, index):
                own = torch.Generator()
                own.seed()
                return torch.cat([torch.rand(1), torch.rand(1, generator=own), torch.tensor([np.random.default_rng().random()])])
        if __name__ == "__main__":
            found = torch.cat([*torch.utils.data.DataLoader(Noise(), None, num_workers=2), torch.rand(1)]).tolist()
            print(*found, torch.seed(), torch.rand(1).item())
        """
    )
    first = project.run()

    assert project.run() == first
    assert len(set(first.split())) == 9


def test_ranks_get_different_streams(project):
    project.write("import random; print(random.random())")

    assert project.run(RANK="0") != project.run(RANK="1")


def test_seed_0_keeps_the_scripts_seeds_and_another_changes_them(project):
    project.write(
        """
        import random, numpy as np, torch
        for seed in (1, 2, 1):
            random.seed(seed), np.random.seed(seed), torch.manual_seed(seed)
            print(random.random(), np.random.rand(), torch.rand(1).item())
        """
    )
    plain, other = project.output("python", "main.py"), project.run("--seed", "5")

    assert project.run() == plain
    assert not set(other.split()) & set(plain.split())
    one, two, one_again = other.splitlines()
    assert one == one_again and not set(one.split()) & set(two.split())


@given(st.integers(-(2**63), 2**64 - 1), st.integers(0, 2**32 - 1), st.integers().filter(bool))
def test_rekeying_keeps_seeds_distinct_and_in_range(seed, small, run_seed):
    assert rekey(seed, 0) == seed != rekey(seed, run_seed)
    assert (rekey(seed, run_seed) == rekey(small, run_seed)) == (seed == small)
    assert -(2**63) <= rekey(seed, run_seed) < 2**64 and 0 <= rekey(small, run_seed) < 2**32


def test_secrets_and_names_stay_unpredictable(project):
    project.write(
        """
        import multiprocessing, os, random, secrets, tempfile, uuid
        print(secrets.token_hex(), os.urandom(8).hex(), uuid.uuid4(), tempfile.mktemp())
        print(random.SystemRandom().random(), multiprocessing.current_process().authkey.hex())
        print(uuid.uuid4())
        """
    )
    first, second = (project.run("--pin", "main.py:4").split() for _ in range(2))

    assert [one == other for one, other in zip(first, second, strict=True)] == [False] * 6 + [True]


def test_a_pin_that_pins_nothing_is_reported(project):
    project.write("pass")

    assert "had no effect" in project.samebits("run", "--pin", "main.py:1", "python", "main.py").stderr


def test_hash_seed_and_directory_order(project):
    for name in "qwertyuiop":
        project.write("", f"data/{name}")
    project.write(
        """
        import glob, os, pathlib
        data = pathlib.Path("data")
        for names in os.listdir(data), next(os.walk(data))[2], glob.glob("data/*"), data.iterdir(), data.glob("*"):
            print("".join(os.path.basename(name) for name in names))
        print(hash("text"))
        """
    )
    *listings, hashed = project.run().split()

    assert set(listings) == {"eiopqrtuwy"}
    assert project.run("--set", "file_order=reversed").split() == ["ywutrqpoie"] * 5 + [hashed]
    assert project.run(PYTHONHASHSEED="9") != project.run()


def test_output_and_exit_code_pass_through(project):
    project.write("import sys; print(sys.argv[1:]); print('warned', file=sys.stderr); sys.exit(7)")
    done = project.samebits("run", "python", "main.py", "--seed", "3", "--help")

    assert (done.returncode, done.stdout) == (7, "['--seed', '3', '--help']\n")
    assert done.stderr.startswith("warned\n")


def test_a_signal_reaches_the_command(project):
    project.write(
        """
        import signal, sys, time
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(42))
        open("ready", "w").close()
        time.sleep(1000)
        """
    )
    with project.start("samebits", "run", "python", "main.py") as run:
        wait_until((project.folder / "ready").exists)
        run.send_signal(signal.SIGTERM)
        run.communicate()

    assert run.returncode == 42


def test_a_python_that_escapes_is_an_error(project):
    done = project.samebits("run", "python", "-I", "-c", "pass")

    assert done.returncode == 2 and "PYTHONPATH" in done.stderr


def test_a_lucky_run_can_be_had_again(project):
    project.write("import os, random; print(random.random(), os.environ['OMP_NUM_THREADS'])")
    lucky = project.samebits("run", "--seed", "random", "--set", "threads=3", "python", "main.py")
    seed = re.search(r"--seed (\d+)", lucky.stderr)[1]
    again = project.samebits("run", "--from", str(manifest_of(project)), "python", "main.py")

    assert again.stdout == lucky.stdout == project.run("--seed", seed, "--set", "threads=3")
    assert "nothing has changed" in again.stderr


def test_from_lists_what_has_changed(project):
    project.write("import torch")
    project.output("git", "init")
    project.output("git", "add", ".")
    project.output("git", "-c", "user.name=t", "-c", "user.email=t@example.com", "commit", "-m", "start")
    project.run()
    path = manifest_of(project)
    manifest = json.loads(path.read_text())
    manifest["environment"]["packages"]["numpy"] = "1.0"
    path.write_text(json.dumps(manifest), encoding="utf-8-sig")
    project.write("import torch  # edited")
    done = project.samebits("run", "--from", str(path), "python", "main.py", "--lr=2", MKL_CBWR="AUTO")

    listed = {line.strip().partition(":")[0] for line in done.stderr.splitlines() if line.startswith("  ")}
    assert listed == {"command", "uncommitted changes", "MKL_CBWR", "numpy"}


def test_a_manifest_holds_no_secret(project):
    project.write("pass")
    words = ["--token", "hunter1", "--key=hunter2", "-phunter3", "user=hunter4", "--", "https://hunter5@host"]
    project.output(
        "samebits", "run", "--set", "API_KEY=hunter6", "python", "main.py", *words, HF_TOKEN="hunter7"
    )
    text = manifest_of(project).read_text()

    assert "hunter" not in text
    assert json.loads(text)["command"][:3] == ["python", "main.py", "--token"]


def test_a_manifest_cannot_make_samebits_load_anything(project):
    project.write("import os; print(os.environ.get('PYTHONSTARTUP'))")
    project.run()
    path = manifest_of(project)
    settings = {"PYTHONSTARTUP": "planted.py", "python": "planted"}
    path.write_text(json.dumps(json.loads(path.read_text()) | {"settings": settings}))

    assert project.run("--from", str(path)) == "None\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{", "is not a manifest"),
        ('{"format": 1}', "is not a manifest"),
        ('{"format": 99}', "Upgrade samebits"),
    ],
)
def test_a_bad_manifest_is_refused(project, text, message):
    project.write(text, "bad.json")
    done = project.samebits("run", "--from", "bad.json", "python", "-c", "print('ran')")

    assert (done.returncode, done.stdout) == (2, "") and message in done.stderr


def test_seed_from_inside_reaches_every_generator_and_process(project):
    project.write(
        EVERY_SOURCE.replace(
            '        found = {"subprocess"',
            '        __import__("samebits").seed(4)\n        found = {"subprocess"',
        )
    )

    assert project.output("python", "main.py") == project.output("python", "main.py")


def test_seed_as_a_block_puts_everything_back(project):
    project.write(
        """
        import os, random, numpy as np, torch, samebits
        def draws():
            return random.random(), np.random.rand(), torch.rand(1).item()
        def flags():
            return torch.are_deterministic_algorithms_enabled(), torch.backends.cudnn.benchmark, os.getenv("PYTHONPATH")
        def seed_all():
            random.seed(1), np.random.seed(1), torch.manual_seed(1)
        seed_all()
        expected = draws()
        seed_all()
        torch.backends.cudnn.benchmark = True
        before = flags()
        with samebits.seed(7):
            inside = draws(), np.random.default_rng().random()
            assert flags()[:2] == (True, False)
        with samebits.seed(7, mode="fast"):
            assert (draws(), np.random.default_rng().random()) == inside
            assert flags()[:2] == (False, True)
        assert (flags(), draws()) == (before, expected)
        torch.backends.cudnn.benchmark = False
        assert not torch.backends.cudnn.benchmark
        print(inside)
        """
    )

    assert project.output("python", "main.py") == project.output("python", "main.py")


@pytest.mark.parametrize(
    ("use", "variables", "warns"),
    [
        ("list(words)", {}, True),
        ("sorted(words)", {}, False),
        ("list(words)", {"PYTHONHASHSEED": "1"}, False),
    ],
)
def test_seed_says_when_it_is_too_late_for_the_hash_seed(project, use, variables, warns):
    project.write(
        f"""
        import os, samebits
        os.environ.setdefault("PYTHONHASHSEED", "0")
        samebits.seed(0)
        words = set("a b c".split())
        vocabulary = {use}
        """
    )
    done = project.call("python", "main.py", **variables)

    assert done.returncode == 0
    assert ("main.py:3: TooLateWarning: main.py:5" in done.stderr) == warns


@pytest.mark.parametrize(
    ("before", "warns"),
    [("", False), ("torch.nn.Linear(2, 2)", True), ("torch.manual_seed(1); torch.rand(1)", False)],
)
def test_seed_says_when_it_comes_after_unseeded_draws(project, before, warns):
    project.write(f"import torch, samebits\n{before}\nsamebits.seed(0)")

    assert ("already drawn" in project.call("python", "main.py").stderr) == warns


@pytest.mark.parametrize("seeds", ["1 2 1 - -", "- 1 2 1 -"])
def test_children_of_a_fork_server_follow_the_seed_of_their_own_block(project, seeds):
    project.write(
        """
        import contextlib, multiprocessing, random, sys, samebits
        def draw():
            print(random.Random().random())
        if __name__ == "__main__":
            for seed in sys.argv[1:]:
                with contextlib.nullcontext() if seed == "-" else samebits.seed(int(seed)):
                    (child := multiprocessing.get_context("forkserver").Process(target=draw)).start()
                    child.join()
        """
    )
    runs = [project.output("python", "main.py", *seeds.split()).split() for _ in range(2)]
    seeded = [[draw for draw, seed in zip(run, seeds.split(), strict=True) if seed != "-"] for run in runs]

    assert seeded[0] == seeded[1] and seeded[0][0] == seeded[0][2] != seeded[0][1]
    assert len({*runs[0], *runs[1]}) == 2 + 4


def test_importing_and_seeding_load_no_framework(project):
    project.write("import sys, samebits; samebits.seed(0); print({'torch', 'numpy'} & set(sys.modules))")

    assert project.output("python", "main.py") == project.run() == "set()\n"


def test_only_a_run_that_succeeded_is_offered_for_repeating(project):
    good, bad = (project.samebits("run", "python", "-c", f"exit({code})").stderr for code in (0, 5))

    assert "to repeat this run" in good and "to repeat" not in bad
    assert (project.folder / re.search(r"exit code 5\. Its manifest is (.*)\.", bad)[1]).exists()
