"""Trains once for each function of the recorder, with an exception raised inside that function.

Run as `injecting.py TRAINING first|last`, where the last word names the call that fails. Each training is a
fork of this process, which imports the framework only once and never starts its threads. It prints, as JSON,
the weights that each fault ended with and the folder of its recording.
"""

import importlib
import inspect
import json
import os
import re
import sys
import threading
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

import samebits
from samebits.probe import startup
from samebits.probe.plan import Plan, Window

OWN = str(Path(samebits.__file__).parent) + os.sep
RECORDING = {"seed": 0, "outcomes": True, "evidence": True, "ops": Window(0, 2)}
ROWS = np.linspace(-1, 1, 32, dtype="float32").reshape(8, 4)


class Injected(Exception):
    """Of no kind that some function expects, and has a way round."""


def with_torch():
    import torch
    import toy

    torch.set_num_threads(1)
    with ThreadPoolExecutor(1) as pool:
        net = pool.submit(toy.model).result()
    assert Path("notes.txt").read_text() and os.listdir(".")
    toy.train(net, torch.utils.data.DataLoader(torch.utils.data.TensorDataset(*toy.data()), 8))
    with torch.autocast("cpu"):
        samebits.mark("score", net.eval()(toy.data()[0]).sum().item())
    torch.save(net.state_dict(), "model.pt")
    np.save("array.npy", np.ones(2))
    return toy.digest(net)


def with_ranks():
    import torch
    import toy

    torch.set_num_threads(1)
    store = torch.distributed.FileStore(f"{os.getpid()}.store", 2)
    rank = int(not os.fork())
    try:
        if rank:
            sys.setprofile(None)
        torch.distributed.init_process_group("gloo", store=store, rank=rank, world_size=2)
        net = toy.model()
        toy.train(torch.nn.parallel.DistributedDataParallel(net), [toy.data()] * 3)
        torch.distributed.barrier()
    finally:
        if rank:
            os._exit(0)
    os.wait()
    return toy.digest(net)


def with_jax():
    import jax

    def loss(weights):
        return jax.lax.scan(lambda total, row: (total + jax.numpy.tanh(row @ weights).sum(), 0), 0.0, ROWS)[0]

    step = jax.jit(lambda weights: weights - 0.1 * jax.grad(loss)(weights))
    weights = jax.random.normal(jax.random.key(0), (4, 2))
    for _ in range(3):
        weights = step(weights)
    weights -= jax.grad(lambda weights: weights.sum())(weights)
    return float(jax.jit(loss)(weights))


def with_tensorflow():
    import tensorflow as tf

    tf.random.set_seed(1)
    module = tf.Module()
    module.weights = tf.Variable(tf.random.normal((4, 2)))

    def step(rows):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(rows @ module.weights))
        module.weights.assign_sub(0.1 * tape.gradient(loss, module.weights))

    compiled = tf.function(step, autograph=False)
    for run, rows in zip(
        (step, compiled, compiled), tf.data.Dataset.from_tensors(ROWS).repeat(), strict=False
    ):
        run(rows)
    tf.train.Checkpoint(module=module).write("checkpoint")
    return module.weights.numpy().tolist()


def with_keras():
    import keras

    keras.utils.set_random_seed(1)
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    model.fit(ROWS, ROWS[:, :1], batch_size=3, verbose=0)
    model.evaluate(ROWS, ROWS[:, :1], verbose=0)
    model.save_weights("model.weights.h5")
    return model.predict(ROWS, verbose=0).tolist(), model(ROWS).numpy().tolist()


# All that reads, digests or writes. The patches that call these only pass their arguments on.
CORE = r"recording/|probe/(oplog|arrays|backlog|fingerprints|reads|exchanges|trace)"
TRAININGS = {
    "torch": (with_torch, "torch._dynamo", rf"{CORE}|.*torch/(tensors|facts|models|ops)"),
    "ranks": (with_ranks, "torch._dynamo", r"probe/exchanges|.*/ranks.py (_describe|\w*(replica|sent)\w*)"),
    "jax": (with_jax, "jax", r"probe/(arrays|trace)|.*jax/(tensors|facts|lineage|programs|discards)"),
    "tensorflow": (
        with_tensorflow,
        "tensorflow",
        r"probe/(arrays|trace)|.*flow/(tensors|\w+.py (_step|_record|keyed))",
    ),
    "keras": (
        with_keras,
        "keras",
        r"probe/arrays|.*keras/\w+.py (_step|_output|_read|_weights_of|_describe|bring)",
    ),
}
"""Each training, what it imports, and the functions that fail in it."""


def train_with(fault, folder):
    """`fault` is a function, and which of its calls fails. Also returns how often each one was called."""
    calls, raised = Counter(), []

    def watch(frame, event, argument):
        code = frame.f_code
        if event != "call" or not frame.f_back.f_code.co_filename.startswith(OWN):
            return
        if re.match(
            failing, name := f"{code.co_filename.removeprefix(OWN)} {code.co_name}:{code.co_firstlineno}"
        ):
            calls[name] += 1
            # A generator also gets a "call" when it is discarded, and Python drops what it raises then.
            if [name, calls[name]] == fault and not code.co_flags & inspect.CO_GENERATOR:
                raised.append(name)
                raise Injected

    folder.mkdir(parents=True)
    probe = startup.install(Plan(root=os.getcwd(), recording=str(folder), **RECORDING))
    threading.setprofile(watch)
    sys.setprofile(watch)
    try:
        weights = train()
        probe.outcomes.end()
    except Exception:
        weights = traceback.format_exc()
    sys.setprofile(None)
    return {"fault": raised, "weights": weights, "folder": str(folder), "calls": calls}


def forked(function, *arguments):
    reading, writing = os.pipe()
    if not (child := os.fork()):
        try:
            os.write(writing, json.dumps(function(*arguments)).encode() + b"\n")
        finally:
            os._exit(0)
    os.close(writing)
    with open(reading) as pipe:
        found = json.loads(pipe.readline())
    os.waitpid(child, 0)
    return found


if __name__ == "__main__":
    train, framework, failing = TRAININGS[sys.argv[1]]
    importlib.import_module(framework)
    folder, plain = Path("recordings").resolve(), forked(train)
    calls = forked(train_with, None, folder / "whole")["calls"]
    faults = [[name, 1 if sys.argv[2] == "first" else total] for name, total in calls.items()]
    attempts = [forked(train_with, fault, folder / str(n)) for n, fault in enumerate(faults)]
    print(json.dumps([plain, attempts]))
