"""Each sample marks the findings that it must get with `# finds: RULE`, and must get no others."""

import re
import textwrap
from pathlib import Path

import pytest

from samebits.lint.linter import lint
from samebits.lint.selection import RULES

HEADER = """
import glob, os, random, time
import numpy as np
import torch
import torch.nn.functional as F
from pathlib import Path
"""

SAMPLES = {
    "factories": """
        import jax.numpy as jnp
        from torch import zeros as blank
        SCALE = [0.5, 2.0]
        weights = torch.tensor([1.0, 2.0]).to(device)
        def forward(x, data, generator, dtype):
            blank(3).to(x)  # finds: factory-then-move
            torch.tril(2 * torch.ones(3, 3)).float().cuda()  # finds: factory-then-move
            ids = torch.arange(3)
            ids = ids[None].to(x.device)  # finds: factory-then-move
            torch.randn(3).to(x.device)  # finds: random-then-move
            torch.tensor(SCALE).to(x.device)  # finds: constant-then-move
            torch.FloatTensor([1, -2] * len(x)).cuda()  # finds: constant-then-move
            filled = torch.zeros(3)
            filled[0] = data
            filled.to(x.device), torch.tensor(data).to(x.device), jnp.zeros(3).to(x.device)
            torch.zeros(3).to(dtype), torch.zeros(3).to(torch.half), torch.zeros(3).to(dtype=x.dtype)
            torch.zeros(3).to("cpu"), torch.zeros(3, device=x.device).to(x)
            torch.randn(3, generator=generator).to(x.device)
        def shadows(torch, blank):
            return torch.zeros(3).cuda(), blank(3).cuda()
    """,
    "a star import": """
        from torch import *
        ones(3).cuda()  # finds: factory-then-move
    """,
    "a missed generator": """
        def set_seed(seed):
            torch.manual_seed(seed)  # finds: missed-seed
        set_seed(0)
        order = np.random.permutation(10)
    """,
    "only the device seeded": """
        torch.cuda.manual_seed_all(0)  # finds: missed-seed
        model = torch.nn.Linear(2, 2)
    """,
    "a split that draws from NumPy": """
        from sklearn.model_selection import train_test_split
        random.seed(0)  # finds: missed-seed
        a, b = train_test_split(rows)
    """,
    "draws that do no harm": """
        from sklearn.model_selection import train_test_split
        torch.manual_seed(0)
        name = random.choice(["a", "b"])
        log = open(f"{name}.log")
        print(rows[np.random.choice(10, 3)])
        a, b = train_test_split(rows, random_state=0)
    """,
    "a library's helper": """
        import lightning as L
        L.seed_everything(0)
        torch.manual_seed(1)
        random.shuffle(rows)
    """,
    "a worker's seed": """
        def start(number):
            np.random.seed(torch.initial_seed() % 2**32)
        noise = torch.randn(3)
    """,
    "keras": """
        import tensorflow as tf
        from tensorflow.keras import layers
        np.random.seed(0)
        tf.random.set_seed(0)  # finds: keras-seed
        tf.config.experimental.enable_op_determinism()
        layer = layers.Dense(3)
    """,
    "keras seeded": """
        import tensorflow as tf
        tf.random.set_seed(0)
        tf.keras.utils.set_random_seed(0)
        layer = tf.keras.layers.Dense(3)
    """,
    "a seed after a new head": """
        import timm, transformers
        from transformers import AutoConfig, AutoModelForSequenceClassification as Classifier, set_seed
        class Net(torch.nn.Module):
            def __init__(self):
                super().__init__()
                self.body = timm.create_model(name, pretrained=True, num_classes=10)  # finds: late-seed
        net = Net()
        model = Classifier.from_pretrained(name, num_labels=2)  # finds: late-seed
        config = AutoConfig.from_pretrained(name, id2label=labels)
        transformers.BertForTokenClassification.from_pretrained(name, config=config)  # finds: late-seed
        timm.create_model(name)  # finds: late-seed
        transformers.AutoTokenizer.from_pretrained(name), Classifier.from_pretrained(tuned)
        transformers.AutoModelForCausalLM.from_pretrained(name, config=config)
        timm.create_model(name, True), timm.create_model(name, pretrained=True, num_classes=0)
        timm.create_model(name, **options), timm.create_model(name, num_classes=10, checkpoint_path=path)
        set_seed(0)
        Classifier.from_pretrained(name, num_labels=2).train()
    """,
    "only a Trainer's seed": """
        from transformers import AutoModelForSequenceClassification as Classifier, Trainer
        class Weighted(Trainer): ...
        def model_init():
            return Classifier.from_pretrained(name, num_labels=2)
        def main():
            model = Classifier.from_pretrained(name, num_labels=2)  # finds: late-seed
            Weighted(model).train(), Weighted(model_init=model_init).train()
    """,
    "a head among a Trainer's arguments": """
        from transformers import AutoModelForSequenceClassification as Classifier, Trainer
        Trainer(
            Classifier.from_pretrained(name, num_labels=2),  # finds: late-seed
            model_init=lambda: Classifier.from_pretrained(name, num_labels=2),
        ).train()
    """,
    "a seed before a new head": """
        from transformers import AutoModelForSequenceClassification as Classifier, Trainer
        def prepare():
            torch.manual_seed(0)
        prepare()
        Trainer(Classifier.from_pretrained(name, num_labels=2)).train()
    """,
    "a head that is only evaluated": """
        from transformers import AutoModelForSequenceClassification as Classifier, Trainer
        model = Classifier.from_pretrained("out/best", num_labels=2)
        Trainer(model).evaluate()
    """,
    "generators": """
        from numpy.random import default_rng as make
        a = make()  # finds: unseeded-generator
        b = np.random.Generator(np.random.PCG64(None))  # finds: unseeded-generator
        c = random.Random()
        c.seed(1)
        d, e, f = make(0), np.random.RandomState(seed=1), torch.Generator()
        f.seed()  # finds: unseeded-generator
        class Noise:
            def __init__(self, seed=None):
                self.rng = make(seed)  # finds: unseeded-generator
        def optional(seed=None):
            return make(seed)
        Noise(), optional(3)
    """,
    "clocks": """
        from datetime import datetime
        def set_seed(seed):
            random.seed(seed)
        now = int(time.time())  # finds: clock-seed
        set_seed(now % 1000)
        fit(random_state=datetime.now().microsecond)  # finds: clock-seed
        started = time.time()
    """,
    "variables": """
        os.environ["PYTHONHASHSEED"] = "0"  # finds: late-hash-seed
        os.environ.setdefault("OMP_NUM_THREADS", "1")  # finds: late-threads
        os.environ.update({"MKL_NUM_THREADS": "1"})  # finds: late-threads
        for name in ("OPENBLAS_NUM_THREADS",):
            os.environ[name] = "1"  # finds: late-threads
        os.environ["NUMBA_NUM_THREADS"] = "1"
        import numba
        child = dict(os.environ)
        child["PYTHONHASHSEED"] = os.environ["PYTHONHASHSEED"]
    """,
    "a script that starts itself again": """
        if os.environ.get("PYTHONHASHSEED") != "0":
            os.environ["PYTHONHASHSEED"] = "0"
            os.execv(sys.executable, [sys.executable, *sys.argv])
    """,
    "TensorFlow's threads": """
        import tensorflow as tf
        def data():
            return tf.constant(1)
        tf.config.threading.set_inter_op_parallelism_threads(1)
        data()
        tf.config.threading.set_intra_op_parallelism_threads(1)  # finds: late-threads
    """,
    "cudnn": """
        from torch.backends import cudnn
        def repeat():
            cudnn.deterministic = True
            cudnn.benchmark = False
        repeat()
        torch.backends.cudnn.benchmark = True  # finds: cudnn-benchmark
        cudnn.enabled = False  # finds: cudnn-disabled
    """,
    "cudnn in order": """
        cudnn = torch.backends.cudnn
        def either(fast):
            if fast:
                cudnn.benchmark = True
            else:
                torch.use_deterministic_algorithms(True)
        def undone(seed):
            cudnn.benchmark = True
            if seed:
                cudnn.deterministic, cudnn.benchmark = True, False
        def around():
            cudnn.enabled = False
            step()
            cudnn.enabled = True
    """,
    "arguments": """
        torch.load("a.pt", weights_only=True)  # finds: load-without-map-location
        torch.load("a.pt", "cpu"), torch.load("a.pt", map_location=device), torch.load("a.pt", **options)
        scheduler.load_state_dict(torch.load(path))
        images, labels = torch.load(data_file)
        model.load_state_dict(torch.load(data_dir / "best.pt"))  # finds: load-without-map-location
        def forward(self, x):
            x = F.dropout(x, 0.1)  # finds: dropout-without-training
            x = torch.nn.functional.alpha_dropout(x, p=0.1)  # finds: dropout-without-training
            x = F.dropout(x, 0.1, self.training) + F.dropout(x, training=True) + self.dropout(x)
            x = F.dropout(x, p=0.1 if self.training else 0.0)
            return F.dropout(x) if self.training else x
    """,
    "sets": """
        def vocabulary(words, other):
            unique = set(words) - {"a"}
            index = {word: number for number, word in enumerate(unique)}  # finds: set-order
            for word in unique:  # finds: set-order
                index[word] = len(index)
            return index, list(index.keys() & other)  # finds: set-order
        classes = [name.lower() for name in set(names).union(more)]  # finds: set-order
        def unique(values):
            return list(set(values))  # finds: set-order
        random.shuffle(unique(rows))
        def build_vocab(text):
            return list(set(text))  # finds: set-order
        def skipped_modules(names):
            return list(set(names))
        options = list(set(names))
        options[-1] = "and " + options[-1]
        assert name in skipped_modules(names), options
        def harmless(words):
            words = list(set(words))
            words.sort()
            known = list(set(words))
            rest = set(words)
            rest = sorted(rest)
            for word in set(words):
                print(word, word in known, len(known))
            return words, list(rest), sorted(list(set(words))), list(set(range(9))), sorted(zip(set(words), rest))
    """,
    "folders": """
        class Photos:
            def __init__(self, root):
                self.paths = glob.glob(root + "/*.png")  # finds: directory-order
                self.masks = [p for p in Path(root).rglob("*.npy")]  # finds: directory-order
                self.labels = sorted(os.listdir(root))
            def __getitem__(self, index):
                return self.paths[index], self.masks[index]
        def gather(root):
            found, ordered = [], []
            for name in os.listdir(root):  # finds: directory-order
                found.append(name)
            for folder, _, names in os.walk(root):  # finds: directory-order
                found += [os.path.join(folder, name) for name in names]
            for name in os.listdir(root):
                ordered.append(name)
                os.remove(name)
            if not os.listdir(root) or "a" in os.listdir(root):
                print(os.listdir(root), len(glob.glob("*")))
            return found, sorted(ordered)
    """,
}


def findings(*files):
    return lint(files, lambda file: set(RULES), "report").findings


@pytest.mark.parametrize("name", SAMPLES)
def test_a_sample_gets_what_it_marks(project, name):
    source = HEADER.lstrip() + textwrap.dedent(SAMPLES[name])
    marked = [
        (number, line.partition("# finds: ")[2])
        for number, line in enumerate(source.splitlines(), 1)
        if "# finds: " in line
    ]
    assert [(one.line, one.rule) for one in findings(project.write(source))] == marked


def test_each_rule_has_a_sample_and_a_section():
    manual = (Path(__file__).parents[1] / "docs/lint.md").read_text(encoding="utf-8")
    assert set(re.findall(r"^### (.+)", manual, re.MULTILINE)) == {*RULES, "syntax-error"}
    assert set(re.findall(r"# finds: (.+)", "".join(SAMPLES.values()))) == set(RULES)


def test_seeds_and_draws_are_followed_into_the_modules_beside_a_script(project):
    project.write(
        """
        import random, numpy, torch
        def set_seed(seed):
            torch.manual_seed(seed)
            _seed_numpy(seed)
        def _seed_numpy(seed):
            numpy.random.seed(seed)
        def seed_the_rest(seed):
            random.seed(seed)
        """,
        "tools/seeds.py",
    )
    project.write("from .seeds import set_seed, seed_the_rest", "tools/__init__.py")
    project.write(
        """
        import random, numpy
        def mix(rows):
            random.shuffle(rows)
        def noise():
            return numpy.random.rand()
        """,
        "data.py",
    )
    start = "import data, tools\nfrom tools.seeds import set_seed\nset_seed(0)\nx = data.noise()\n"
    assert findings(project.write(start, "quiet.py")) == []
    assert findings(project.write(start + "tools.seed_the_rest(0)\ndata.mix(x)", "seeded.py")) == []
    [missed] = findings(project.write(start + "data.mix(x)"))
    assert (missed.rule, missed.line) == ("missed-seed", 3)
    assert "random.shuffle at data.py:3" in missed.message
