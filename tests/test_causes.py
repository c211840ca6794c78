"""Planted faults. Each script marks the lines that `check` must name, and no others, with `# cause: KIND`.

Scripts that mark a value in place of training a model need no framework, and so start ten times faster.
"""

import sys

import pytest
from conftest import causes

CURED, PROVEN, UNPROVEN = "cured by `run`", "proven", "not proven"

PLAIN = {
    "python generator, after a draw for a name": (
        CURED,
        """
        import random, samebits
        print("run", random.getrandbits(32))
        rows = list(range(40))
        random.shuffle(rows)  # cause: unseeded-rng
        samebits.mark("rows", rows)
        """,
    ),
    "third of four draws": (
        CURED,
        """
        import numpy as np, samebits
        a = np.random.rand(30)
        b = np.random.rand(30)
        c = np.random.rand(30)  # cause: unseeded-rng
        d = np.random.rand(30)
        samebits.mark("c", c)
        """,
    ),
    "generator inside a library": (
        CURED,
        """
        import random, samebits
        from sklearn.utils import shuffle
        random.seed(0)
        samebits.mark("rows", shuffle(list(range(40))))  # cause: unseeded-rng
        """,
    ),
    "python generator reseeds itself in a forked child": (
        CURED,
        """
        import multiprocessing, random, samebits
        def work(queue):
            queue.put(random.random())  # cause: unseeded-rng
        random.seed(0)
        context = multiprocessing.get_context("fork")
        queue = context.SimpleQueue()
        context.Process(target=work, args=(queue,)).start()
        samebits.mark("value", queue.get())
        """,
    ),
    "generator without a seed in a forkserver's child": (
        CURED,
        """
        import multiprocessing, random, samebits
        def work():
            samebits.mark("value", random.Random().random())  # cause: entropy
        if __name__ == "__main__":
            multiprocessing.get_context("forkserver").Process(target=work).start()
        """,
    ),
    "reseeding with None": (
        CURED,
        """
        import numpy as np, samebits
        np.random.seed(0)
        np.random.seed(None)  # cause: entropy
        samebits.mark("noise", np.random.rand(30))
        """,
    ),
    "one of several generators": (
        CURED,
        """
        import numpy as np, samebits
        for_names = np.random.default_rng()
        seeded = np.random.RandomState(1)
        for_noise = np.random.RandomState()  # cause: entropy
        samebits.mark("noise", for_noise.rand(30) + seeded.rand(30))
        """,
    ),
    "seed from secrets": (
        CURED,
        """
        import random, secrets, uuid, samebits
        print("job", uuid.uuid4())
        random.seed(secrets.randbits(32))  # cause: entropy
        samebits.mark("value", random.random())
        """,
    ),
    "uuid as a default": (
        CURED,
        """
        import dataclasses, uuid, samebits
        @dataclasses.dataclass
        class Row:
            value: int
            key: uuid.UUID = dataclasses.field(default_factory=uuid.uuid4)
        rows = [Row(n) for n in range(30)]  # cause: entropy
        samebits.mark("order", [row.value for row in sorted(rows, key=lambda row: row.key)])
        """,
    ),
    "seed from the process id": (
        PROVEN,
        """
        import os, random, samebits
        worker = os.getpid()  # cause: entropy
        random.seed(worker + 1)
        samebits.mark("value", random.random())
        """,
    ),
    "seed from the date and time": (
        PROVEN,
        """
        import random, time, samebits
        from datetime import datetime
        began = time.time()
        stamp = datetime.now().microsecond  # cause: clock
        random.seed(stamp)
        samebits.mark("value", random.random())
        print(time.time() - began)
        """,
    ),
    "clock under another name": (
        PROVEN,
        """
        import samebits
        from time import time_ns as now
        samebits.mark("value", now() % 1000003)  # cause: clock
        """,
    ),
    "seed from the day": (
        PROVEN,
        """
        import datetime, random, samebits
        random.seed(datetime.date.today().toordinal())  # cause: clock
        samebits.mark("value", random.random())
        """,
    ),
    "timestamp as a default": (
        PROVEN,
        """
        import dataclasses, time, samebits
        @dataclasses.dataclass
        class Options:
            seed: int = dataclasses.field(default_factory=time.time_ns)  # cause: clock
        samebits.mark("seed", Options().seed)
        """,
    ),
    "shards sorted by their temporary names": (
        CURED,
        """
        import glob, tempfile, samebits
        with tempfile.TemporaryDirectory() as folder:
            for number in range(20):
                with tempfile.NamedTemporaryFile("w", dir=folder, delete=False) as shard:  # cause: entropy
                    shard.write(str(number))
            samebits.mark("rows", [open(path).read() for path in sorted(glob.glob(f"{folder}/*"))])
        """,
    ),
    "division that skips some elements": (
        PROVEN,
        """
        import numpy as np, samebits
        counts = np.array([2.0, 0.0, 4.0])
        safe = np.divide(1, counts, out=np.zeros(3), where=counts > 0)
        samebits.mark("weights", safe + np.divide(1, counts, where=counts > 0))  # cause: uninitialized-memory
        """,
    ),
    "processes share a counter": (
        UNPROVEN,
        """
        import multiprocessing, time, samebits
        def work(counter):
            for _ in range(20):
                with counter.get_lock():
                    counter.value += 1  # cause: concurrency
                    samebits.mark("ticket", counter.value)
                time.sleep(0.001)
        if __name__ == "__main__":
            counter = multiprocessing.Value("i")
            workers = [multiprocessing.Process(target=work, args=(counter,)) for _ in range(3)]
            [worker.start() for worker in workers]
            [worker.join() for worker in workers]
        """,
    ),
    "tasks append as they finish": (
        UNPROVEN,
        """
        import asyncio, time, samebits
        rows = []
        async def load(number):
            await asyncio.to_thread(time.sleep, 0.001)
            rows.append(number)  # cause: concurrency
        async def main():
            await asyncio.gather(*map(load, range(200)))
        asyncio.run(main())
        samebits.mark("rows", rows)
        """,
    ),
    "folder that is listed in another order": (
        CURED,
        """
        import os, subprocess, tempfile, samebits
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:  # It lists by order of creation.
            subprocess.run("seq 30 | shuf | xargs touch", shell=True, cwd=folder)
            samebits.mark("names", os.listdir(folder))  # cause: file-order
        """,
    ),
    "saved arrays that change places": (
        CURED,
        """
        import numpy as np
        table = {word: np.full(3, ord(word)) for word in "abcdefg"}
        np.savez("table.npz", *[table[word] for word in set(table)])  # cause: hash-order
        """,
    ),
    "saved noise that the clock seeds out of sight": (
        PROVEN,
        """
        import time, numpy as np
        def now():
            return time.time_ns()  # cause: clock
        np.save("noise.npy", np.random.default_rng(now()).random(5))
        """,
    ),
    "ties broken by address": (
        UNPROVEN,
        """
        import samebits
        rows = [[n] for n in range(300)]
        rows.sort(key=lambda row: id(row) % 9973)  # cause: hash-order
        samebits.mark("rows", rows)
        """,
    ),
    "two class names": (
        CURED,
        """
        import samebits
        labels = ["spam", "ham", "ham"]
        ids = {name: n for n, name in enumerate(set(labels))}  # cause: hash-order
        samebits.mark("targets", [ids[label] for label in labels])
        """,
    ),
    "one of three sets": (
        CURED,
        """
        import samebits
        for name in {"loss", "accuracy", "recall"}:
            print(name)
        stop = {"a", "the", "of"}
        lengths = {word: len(word) for word in stop}
        shared = dict.fromkeys("abcdefg").keys() & dict.fromkeys("cdefghi").keys()
        columns = [*shared]  # cause: hash-order
        samebits.mark("columns", columns + [lengths["the"]])
        """,
    ),
    "ties in a sorted set": (
        CURED,
        """
        import samebits
        words = set("one two six ten four five nine".split())
        samebits.mark("words", sorted(words, key=len))  # cause: hash-order
        """,
    ),
    "popping from a set": (
        CURED,
        """
        import samebits
        waiting, order = set("abcdefgh"), []
        while waiting:
            order.append(waiting.pop())  # cause: hash-order
        samebits.mark("order", order)
        """,
    ),
    "set of enum members": (
        CURED,
        """
        import enum, samebits
        Stage = enum.Enum("Stage", "flip crop blur jitter erase")
        samebits.mark("stages", [stage.value for stage in set(Stage)])  # cause: hash-order
        """,
    ),
    "set of objects": (
        PROVEN,
        """
        import samebits
        class Node:
            def __init__(self, number):
                self.number = number
        nodes = {Node(n) for n in range(50)}
        samebits.mark("order", [node.number for node in nodes])  # cause: hash-order
        """,
    ),
    "hashing trick": (
        CURED,
        """
        import samebits
        def bucket(word):
            return hash(word) % 1000  # cause: hash-order
        samebits.mark("buckets", [bucket(word) for word in "a rose is a rose".split()])
        """,
    ),
    "set handed to a library": (
        CURED,
        """
        import heapq, samebits
        names = set("abcdefghijkl")
        merged = heapq.merge(names, [])  # cause: hash-order
        samebits.mark("order", list(merged))
        """,
    ),
    "partly filled array": (
        PROVEN,
        """
        import numpy as np, samebits
        whole = np.empty(8)
        whole[:] = 1
        padded = np.empty(8)  # cause: uninitialized-memory
        padded[:5] = 1
        samebits.mark("sum", whole + padded)
        """,
    ),
    "history that grows with each run": (
        PROVEN,
        """
        import json, pathlib, samebits
        path = pathlib.Path("history.json")
        history = []
        if path.exists():
            history = json.loads(path.read_text())  # cause: leftover-state
        path.write_text(json.dumps([*history, 1]))
        samebits.mark("history", history)
        """,
    ),
    "seed from the number of earlier runs": (
        PROVEN,
        """
        import os, samebits
        os.makedirs("runs", exist_ok=True)
        number = len(os.listdir("runs"))  # cause: leftover-state
        os.mkdir(f"runs/{number}")
        samebits.mark("seed", number)
        """,
    ),
    "a cache hides an unseeded split": (
        CURED,
        """
        import os, numpy as np, samebits
        if not os.path.exists("split.npy"):
            np.save("split.npy", np.random.permutation(40))  # cause: unseeded-rng
        samebits.mark("split", np.load("split.npy"))
        """,
    ),
    "three faults at once": (
        CURED,
        """
        import random, numpy as np, samebits
        a = random.random()  # cause: unseeded-rng
        b = np.random.default_rng().random()  # cause: entropy
        c = list(set("abcdefghij"))  # cause: hash-order
        samebits.mark("all", [a, b, c])
        """,
    ),
    "threads append as they finish": (
        UNPROVEN,
        """
        import os, threading, time, samebits
        results = []
        def work(number):
            time.sleep(0.01)
            results.append(number)  # cause: concurrency
        threads = [threading.Thread(target=work, args=(n,)) for n in range(12)]
        [thread.start() for thread in threads]
        [thread.join() for thread in threads]
        samebits.mark("results", results)
        """,
    ),
    "tasks share a seeded generator": (
        UNPROVEN,
        """
        import time, numpy as np, samebits
        from concurrent.futures import ThreadPoolExecutor
        generator = np.random.default_rng(0)
        def augment(row):
            time.sleep(0.001)
            return row + generator.normal()  # cause: concurrency
        with ThreadPoolExecutor(4) as pool:
            samebits.mark("rows", list(pool.map(augment, range(60))))
        """,
    ),
    "unordered results of a pool": (
        UNPROVEN,
        """
        import multiprocessing, samebits
        def work(n):
            return sum(range(20000)) + n
        if __name__ == "__main__":
            with multiprocessing.Pool(4) as pool:
                rows = list(pool.imap_unordered(work, range(300)))  # cause: concurrency
            samebits.mark("rows", rows)
        """,
    ),
    "a source that samebits does not know": (
        UNPROVEN,
        """
        import samebits
        with open("/dev/urandom", "rb") as device:
            samebits.mark("noise", device.read(8))  # cause: unknown
        """,
    ),
}

TORCH = {
    "no seed at all": (
        CURED,
        """
        import torch, toy
        x = torch.randn(32, 4)  # cause: unseeded-rng
        net = torch.nn.Sequential(torch.nn.Linear(4, 8), torch.nn.Dropout(), torch.nn.Linear(8, 1))
        toy.train(net, [(x[rows], x[rows, :1]) for rows in torch.randperm(32).split(8)])
        print("result", toy.digest(net))
        """,
    ),
    "weights by hand, without a module": (
        CURED,
        """
        import torch, toy
        def main():
            x, y = toy.data()
            w = torch.zeros(4, 1, requires_grad=True)
            generator = torch.Generator()
            generator.seed()  # cause: entropy
            for _ in range(5):
                rows = torch.randint(32, (8,), generator=generator)
                (x[rows] @ w - y[rows]).square().mean().backward()
                w.data -= 0.1 * w.grad
                w.grad = None
            print("result", w.tolist())
        main()
        """,
    ),
    "inference with noise that is never switched off": (
        CURED,
        """
        import torch
        class Encoder(torch.nn.Linear):
            def forward(self, x):
                return super().forward(x) + torch.randn_like(x)  # cause: unseeded-rng
        net = Encoder(4, 4).eval()
        net.load_state_dict({"weight": torch.eye(4), "bias": torch.zeros(4)})
        with torch.inference_mode():
            print("result", net(torch.ones(5, 4)).tolist())
        """,
    ),
    "generator of a loader worker": (
        CURED,
        """
        import numpy as np, torch, toy
        class Rows(torch.utils.data.TensorDataset):
            def __getitem__(self, index):
                x, y = super().__getitem__(index)
                return x * np.random.default_rng().random(), y  # cause: entropy
        if __name__ == "__main__":
            net = toy.train(toy.model(), torch.utils.data.DataLoader(Rows(*toy.data()), 8, num_workers=2))
            print("result", toy.digest(net))
        """,
    ),
    "parameter that is never initialised": (
        PROVEN,
        """
        import torch, toy
        net = toy.model()
        net[0].weight = torch.nn.Parameter(torch.empty(8, 4).normal_())
        net[0].bias = torch.nn.Parameter(torch.FloatTensor(8))  # cause: uninitialized-memory
        toy.fit(net=net)
        """,
    ),
    "buffer that to_empty leaves unwritten": (
        PROVEN,
        """
        import torch, toy
        net = toy.model()
        net.register_buffer("scale", torch.ones(1), persistent=False)
        net.to_empty(device="cpu")  # cause: uninitialized-memory
        net.load_state_dict(toy.model().state_dict())
        toy.fit(scale=net.scale, net=net)
        """,
    ),
    "resuming from the last run": (
        PROVEN,
        """
        import glob, torch, toy
        net = toy.model()
        for path in glob.glob("*.pt"):
            net.load_state_dict(torch.load(path))  # cause: leftover-state
        torch.save(toy.fit(net=net).state_dict(), "last.pt")
        """,
    ),
    "racing kernel": (
        CURED,
        """
        import torch, toy
        torch.set_num_threads(2)
        torch.manual_seed(0)
        table = torch.nn.Linear(16, 20, bias=False)
        rows, targets = torch.randint(20, (60000,)), torch.randn(60000, 16)
        optimizer = torch.optim.SGD(table.parameters(), lr=10)
        for _ in range(20):
            picked = table.weight[rows]  # cause: racy-kernel
            optimizer.zero_grad()
            (picked - targets).square().mean().backward()
            optimizer.step()
        print("result", toy.digest(table))
        """,
    ),
}

MORE_TORCH = {
    "seed after the model is built": (
        CURED,
        """
        import torch, toy
        net = torch.nn.Linear(4, 1)  # cause: unseeded-rng
        torch.manual_seed(0)
        toy.fit(torch.randperm(32), net=net)
        """,
    ),
    "torch.seed": (
        CURED,
        """
        import torch, toy
        net = toy.model()
        torch.seed()  # cause: entropy
        toy.fit(torch.randperm(32), net=net)
        """,
    ),
    "spawned ranks": (
        CURED,
        """
        import tempfile, torch, toy
        def rank(number, store):
            torch.distributed.init_process_group("gloo", f"file://{store}", rank=number, world_size=2)
            net = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))  # cause: unseeded-rng
            toy.train(net, [toy.data()] * 3)
            if number == 0:
                print("result", toy.digest(net))
            torch.distributed.barrier()
            torch.distributed.destroy_process_group()
        if __name__ == "__main__":
            torch.manual_seed(0)
            with tempfile.TemporaryDirectory() as folder:
                torch.multiprocessing.spawn(rank, (f"{folder}/store",), nprocs=2)
        """,
    ),
    "only the averaged model differs": (
        CURED,
        """
        import copy, random, torch, toy
        def main():
            net = toy.model()
            average = copy.deepcopy(net)
            toy.train(net, [toy.data()] * 3)
            for mean, new in zip(average.parameters(), net.parameters()):
                mean.data.lerp_(new.data, random.random())  # cause: unseeded-rng
            print("result", toy.digest(average))
        main()
        """,
    ),
    "set of parameters": (
        PROVEN,
        """
        import torch, toy
        torch.manual_seed(0)
        net = torch.nn.Sequential(*[torch.nn.Linear(4, 4) for _ in range(8)], torch.nn.Linear(4, 1))
        for parameter in set(net.parameters()):  # cause: hash-order
            torch.nn.init.normal_(parameter, std=0.3)
        toy.fit(net=net)
        """,
    ),
    "time budget": (
        PROVEN,
        """
        import time, toy
        def batches():
            began = time.perf_counter()
            while time.perf_counter() - began < 0.3:  # cause: clock
                yield toy.data()
        toy.train(toy.model(), batches())
        """,
    ),
    "time limit inside a library": (
        UNPROVEN,
        """
        import datetime, itertools, lightning, torch, toy
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = toy.model()
            def training_step(self, batch):
                return self.net(batch[0]).square().mean()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters())
        trainer = lightning.Trainer(max_time=datetime.timedelta(seconds=1), accelerator="cpu", logger=False, enable_checkpointing=False)
        trainer.fit(Task(), itertools.repeat(toy.data()))  # cause: clock
        """,
    ),
    "loader that does not keep the order": (
        UNPROVEN,
        """
        import torch, toy
        rows = torch.utils.data.TensorDataset(*toy.data(400))
        loader = torch.utils.data.DataLoader(rows, 2, num_workers=2, in_order=False)  # cause: concurrency
        if __name__ == "__main__":
            toy.train(toy.model(), loader)
        """,
    ),
    "racing kernel and a missing seed": (
        CURED,
        """
        import torch, toy
        torch.set_num_threads(2)
        table = torch.nn.Linear(16, 20, bias=False)  # cause: unseeded-rng
        torch.manual_seed(0)
        rows, targets = torch.randint(20, (60000,)), torch.randn(60000, 16)
        optimizer = torch.optim.SGD(table.parameters(), lr=10)
        for _ in range(20):
            picked = table.weight[rows]  # cause: racy-kernel
            optimizer.zero_grad()
            (picked - targets).square().mean().backward()
            optimizer.step()
        print("result", toy.digest(table))
        """,
    ),
    "lightning with a set of columns": (
        CURED,
        """
        import lightning, torch, toy
        class Task(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = toy.model()
            def training_step(self, batch):
                return torch.nn.functional.mse_loss(self.net(batch[0]), batch[1])
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())
        lightning.seed_everything(0)
        x, y = toy.data()
        columns = ["abcd".index(name) for name in set("abcd")]  # cause: hash-order
        task = Task()
        loader = torch.utils.data.DataLoader(torch.utils.data.TensorDataset(x[:, columns], y), 8, shuffle=True)
        lightning.Trainer(max_epochs=2, accelerator="cpu").fit(task, loader)
        print("result", toy.digest(task))
        """,
    ),
    "transformers model built before the Trainer seeds": (
        CURED,
        """
        import torch, toy, transformers as hf
        config = hf.BertConfig(vocab_size=30, hidden_size=8, num_hidden_layers=1, num_attention_heads=2)
        net = hf.BertForSequenceClassification(config)  # cause: unseeded-rng
        rows = [{"input_ids": torch.arange(n, n + 6), "labels": n % 2} for n in range(16)]
        arguments = hf.TrainingArguments("out", num_train_epochs=2, use_cpu=True, seed=1)
        hf.Trainer(net, arguments, train_dataset=rows).train()
        print("result", toy.digest(net))
        """,
    ),
}


def _cases(table, *marks):
    return [pytest.param(*case, id=name, marks=marks) for name, case in table.items()]


@pytest.mark.parametrize(("expected", "source"), _cases(PLAIN) + _cases(TORCH) + _cases(MORE_TORCH))
def test_names_the_planted_fault(project, expected, source):
    project.write(source)
    before = project.files()
    report = project.check(*(["--runs", "5"] if expected == UNPROVEN else []))  # A race can agree by luck.

    assert (report["verdict"], report["exit_code"]) == ("differs", 1)
    assert causes(report) == project.marked()
    assert {cause["proven"] for cause in report["causes"]} == {expected != UNPROVEN}
    assert bool(report["repeat_command"]) == (expected == CURED)
    assert project.files() == before


def test_one_fault_takes_five_launches_and_its_cure_repeats(project):
    project.write(
        """
        import uuid
        import numpy as np
        keys = [uuid.uuid4().hex for _ in range(30)]
        np.save("order.npy", np.argsort(keys))
        print(np.argsort(keys), flush=True)
        """
    )
    report = project.check()

    assert report["launches"] == 5
    assert report["repeat_command"] == ["samebits", "run", "--pin", "main.py:3", "--", "python", "main.py"]
    assert project.output(*report["repeat_command"]) == project.output(*report["repeat_command"])


def test_report_says_where_the_runs_part_and_why_the_usual_remedy_fails(project):
    project.write(
        """
        import os, torch, toy
        os.environ["PYTHONHASHSEED"] = "0"
        torch.manual_seed(0)
        net = torch.nn.ModuleDict({"embed": torch.nn.Embedding(8, 4), "head": torch.nn.Linear(4, 1)})
        net.forward = lambda ids: net.head(net.embed(ids))
        letters = set("abcdefgh")
        ids = torch.tensor([ord(letter) % 8 for letter in letters])
        with torch.no_grad():
            net(torch.tensor([os.urandom(1)[0] % 8 for _ in range(9)]))
        toy.train(net, [(ids, torch.arange(8.0)[:, None])] * 8)
        """
    )
    report = project.check()

    assert (
        report["first_difference"].items()
        >= {"step": 0, "op": "Embedding", "module": "embed", "line": 5}.items()
    )
    (cause,) = report["causes"]
    assert cause["fix"] == "iterate over sorted(letters)"
    assert "Setting PYTHONHASHSEED at main.py:2 comes too late to change that." in cause["explanation"]
    assert {"kind": "entropy", "file": "main.py", "line": 9} in report["harmless"]
    assert report["repeat_cost"] > 0


def test_a_fault_before_a_race_is_still_proven(project):
    project.write(
        """
        import random, threading, time, toy
        def batches():
            x, y = toy.data()
            yield x * random.random(), y  # cause: unseeded-rng
            yield from [(x, y)] * 5
            rows = []
            def load(row):
                time.sleep(0.01)
                rows.append(row)  # cause: concurrency
            threads = [threading.Thread(target=load, args=(n,)) for n in range(12)]
            [thread.start() for thread in threads]
            [thread.join() for thread in threads]
            yield x[rows], y[:12]
        toy.train(toy.model(), batches())
        """
    )
    report = project.check()

    assert causes(report) == project.marked()
    assert [cause["proven"] for cause in report["causes"]] == [True, False]
    assert report["repeat_command"] is None


@pytest.mark.skipif(sys.version_info < (3, 15), reason="it has the syntax of Python 3.15")
def test_lazy_imports_and_unpacking_comprehensions(project):
    project.write("""
        lazy import samebits
        lazy from numpy.random import default_rng
        words = [*group for group in (set("abcdefgh"), set("stuvwxyz"))]  # cause: hash-order
        samebits.mark("words", frozendict(words=words))
        samebits.mark("noise", default_rng().random())  # cause: entropy
        """)

    assert causes(project.check()) == project.marked()
