"""Scripts that repeat, however suspicious they look."""

import pytest

CLEAN = {
    "names, timings and sets that reach nothing": """
        import os, random, tempfile, time, uuid, numpy as np, samebits
        with tempfile.TemporaryDirectory(prefix=uuid.uuid4().hex) as folder:
            print(folder, os.getpid(), time.time())
        unused = random.random(), np.random.default_rng().random()
        words = set("the quick brown fox".split())
        lengths = {word: len(word) for word in words}
        samebits.mark("lengths", [lengths[word] for word in sorted(words)])
        samebits.mark("words", words)
        """,
    "scores that are keyed by the run's own folder": """
        import os, numpy as np, samebits
        samebits.mark("best", {os.path.abspath(f"version_{os.getpid()}/last.ckpt"): np.ones(1)})
        """,
    "one set in two loops that agree with each other": """
        import samebits
        names = {"spam", "ham"}
        keys = list(names)
        values = [len(name) for name in names]
        samebits.mark("value", dict(zip(keys, values))["spam"])
        """,
    "script that restarts itself to fix the hash seed": """
        import os, sys, samebits
        if "PYTHONHASHSEED" not in os.environ:
            os.environ["PYTHONHASHSEED"] = "1"
            os.execv(sys.executable, [sys.executable, *sys.argv])
        samebits.mark("order", list(set("abcdefgh")))
        """,
    "restored state of an unseeded generator": """
        import random, numpy as np, samebits
        for get, put, draw in [
            (random.getstate, random.setstate, random.random),
            (np.random.get_state, np.random.set_state, np.random.rand),
        ]:
            state = get()
            first = draw()
            put(state)
            samebits.mark("gap", first - draw())
        """,
    "pool whose results are kept in order": """
        import multiprocessing, numpy as np, samebits
        def work(seed):
            samebits.mark("task", np.random.default_rng(seed).random())
        if __name__ == "__main__":
            for method in ("fork", "forkserver"):
                with multiprocessing.get_context(method).Pool(3) as pool:
                    pool.map(work, range(40), chunksize=1)
        """,
    "script that calls samebits.seed": """
        import random, numpy as np, samebits
        samebits.seed(3)
        samebits.mark("values", [random.random(), np.random.rand(), np.random.default_rng().random()])
        """,
    "throwaway models, unused memory, and generator states in a checkpoint": """
        import numpy as np, time, torch, toy
        spare = torch.nn.Linear(4, 4)
        spare(torch.randn(2, 4))
        net = toy.model()
        net.register_buffer("bank", torch.empty(100, 4))
        net.bank[:3] = 1
        net.register_buffer("cache", torch.full((1,), time.time() % 1), persistent=False)
        toy.fit(net=net)
        torch.save({"weights": net[0].state_dict(), "numpy": np.random.get_state(), "at": time.time()}, "last.pt")
        """,
    "threads that each train their own model": """
        import toy
        from concurrent.futures import ThreadPoolExecutor
        nets = [toy.model(seed) for seed in range(6)]
        with ThreadPoolExecutor(3) as pool:
            list(pool.map(lambda net: toy.train(net, [toy.data()] * 5), nets))
        """,
    "lazy layers, and an export with a random example": """
        import numpy as np, torch, toy
        torch.manual_seed(0)
        net = torch.nn.Sequential(torch.nn.LazyBatchNorm1d(), torch.nn.LazyLinear(1))
        net(toy.data()[0])
        toy.fit(net=net)
        torch.jit.trace(net.eval(), torch.from_numpy(np.random.rand(30, 4)).float())
        """,
    "TorchScript and torch.compile": """
        import time, torch, toy
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.layers = toy.model()
            def forward(self, x):
                out = torch.empty(x.shape[0], 4)
                out[:] = x
                for layer in self.layers:
                    out = layer(out)
                return out
        toy.fit(net=torch.jit.script(Net()))
        graphs = []
        toy.fit(net=torch.compile(Net(), backend=lambda graph, _: graphs.append(graph) or graph, fullgraph=True))
        assert len(graphs) == 1
        """,
}


@pytest.mark.parametrize("source", CLEAN.values(), ids=CLEAN)
def test_is_the_same_in_two_launches(project, source):
    project.write(source)
    report = project.check()

    assert (report["verdict"], report["exit_code"], report["launches"]) == ("same", 0, 2)
    assert report["complete"]
    assert report["causes"] == []


def test_harmless_variation_and_printed_lines_are_mentioned(project):
    project.write(
        """
        import time, samebits
        print("began", time.time())
        print("steady")
        samebits.mark("value", 1)
        """
    )
    report = project.check()

    assert report["harmless"] == [{"kind": "clock", "file": "main.py", "line": 2}]
    ((one, other),) = report["printed"]
    assert one.startswith("began") and other.startswith("began")


def test_a_cache_is_made_once_and_then_questioned_once(project, tmp_path):
    project.write(
        f"""
        import os, sys, numpy as np, samebits
        if not os.path.exists("features.npy"):
            os.system("echo made >> {tmp_path / "count"}")
            np.save("features.npy", np.arange(5))
        samebits.mark("features", np.load("features.npy"))
        """
    )
    report = project.check("--runs", "2")

    assert (report["verdict"], report["launches"]) == ("same", 3)
    assert (tmp_path / "count").read_text().split() == ["made", "made"]


def test_a_hash_seed_that_the_user_has_fixed_stays_fixed(project):
    project.write("import samebits; samebits.mark('order', list({'spam', 'ham'}))")

    assert project.check(PYTHONHASHSEED="7")["verdict"] == "same"
    assert project.check("--set", "hash_seed=7")["verdict"] == "same"


@pytest.mark.parametrize("value", ["random.choice([1])", "time.time() > 0"])
def test_what_can_agree_by_luck_gets_more_launches(project, value):
    project.write(f"import random, time, samebits\nsamebits.mark('fold', {value})")
    report = project.check()

    assert (report["verdict"], report["launches"]) == ("same", 5)
    assert "can agree by luck" in report["notes"][0]


def test_runs_asks_for_more_launches(project):
    project.write("import samebits; samebits.mark('value', 1)")

    assert project.check("--runs", "4")["launches"] == 4


def test_run_can_itself_be_checked(project):
    project.write("import random, samebits; samebits.mark('value', [random.random(), *set('abcdef')])")

    assert project.check(command=["samebits", "run", "python", "main.py"])["verdict"] == "same"


def test_saved_timings_are_no_difference_and_hide_none(project):
    source = """
        import os, time, numpy as np
        began = time.perf_counter()
        os.makedirs("out", exist_ok=True)
        np.savetxt("out/timings.csv", [time.perf_counter() - began])
        np.save("out/result.npy", np.random.default_rng({}).random(20))
        """
    project.write(source.format(0))
    report = project.check()
    assert report["verdict"] == "same" and "main.py:4 saves holds timings" in report["notes"][0]

    project.write(source.format(None))
    report = project.check()
    assert [(cause["kind"], cause["line"]) for cause in report["causes"]] == [("entropy", 5)]
    assert report["repeat_command"]


def test_making_an_output_folder_costs_no_launch(project):
    project.write(
        """
        import os, pathlib, samebits
        if not os.path.exists("logs"):
            os.mkdir("logs")
        pathlib.Path("out").mkdir(exist_ok=True)
        samebits.mark("value", 1)
        """
    )

    assert project.check()["launches"] == 2
