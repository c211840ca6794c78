"""Scripts of many kinds, model-labelled. A comment names the rule of each line that has one to show.

No other line may be blamed.
"""

import re
import textwrap
from pathlib import Path

import pytest

from samebits.transfers.rules import RULES

IMPORTS = """
import copy, random
import numpy as np, torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import DataLoader, Dataset, TensorDataset
device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
torch.manual_seed(0), np.random.seed(0), random.seed(0)
"""
SCRIPTS = {
    "gan": """
        from torch.autograd import Variable
        Tensor = torch.cuda.FloatTensor if torch.cuda.is_available() else torch.FloatTensor
        class opt: latent = 4
        G = nn.Sequential(nn.Linear(4, 16), nn.BatchNorm1d(16), nn.ReLU(), nn.Linear(16, 2)).cuda(); D = nn.Sequential(nn.Linear(2, 16), nn.ReLU(), nn.Linear(16, 1), nn.Sigmoid()).cuda()
        og, od = torch.optim.Adam(G.parameters()), torch.optim.Adam(D.parameters())
        noise = torch.FloatTensor(32, 4)
        for i, real in enumerate(DataLoader(torch.randn(1280, 2), 32, shuffle=True)):
            real = Variable(real.type(Tensor))
            real = real[:, [1, 0]]  # host-index
            valid = Variable(Tensor(real.size(0), 1).fill_(1.0), requires_grad=False)
            fake = torch.zeros(real.size(0), 1).cuda()  # host-factory
            z = Variable(Tensor(np.random.normal(0, 1, (real.shape[0], opt.latent))))  # host-random
            ld = F.binary_cross_entropy(D(real), valid) + F.binary_cross_entropy(D(G(z).detach()), fake)
            od.zero_grad(); ld.backward(); od.step()
            if i % 5 == 0:
                noise.normal_()
                lg = F.binary_cross_entropy(D(G(noise.cuda())), valid)  # host-random
                og.zero_grad(); lg.backward(); og.step()
            if i % 20 == 0:
                print(ld.item(), lg.item())
        """,
    "replay": """
        from collections import deque
        class Env:
            def reset(self):
                self.s = np.random.uniform(-1, 1, 4); self.t = 0
                return self.s
            def step(self, a):
                self.s = self.s + 0.1 * (a - 0.5) + np.random.randn(4) * 0.01; self.t += 1
                return self.s, 1.0, False
        class Agent:
            def __init__(self):
                self.q = nn.Sequential(nn.Linear(4, 16), nn.ReLU(), nn.Linear(16, 2)).to(device)
                self.target = copy.deepcopy(self.q); self.opt = torch.optim.RMSprop(self.q.parameters()); self.memory = deque(maxlen=500)
            def act(self, obs):
                if random.random() < 0.1:
                    return random.randrange(2)
                with torch.no_grad():
                    q = self.q(torch.as_tensor(obs, dtype=torch.float32, device=device))
                return q.argmax().item()  # action
            def learn(self):
                s, a, r, s2, d = zip(*random.sample(self.memory, 16))
                s = torch.tensor(np.array(s), dtype=torch.float32).to(device)
                a = torch.LongTensor(a).to(device)
                r = torch.tensor(r, device=device)
                s2 = torch.FloatTensor(np.array(s2)).to(device)
                d = torch.tensor(d, dtype=torch.float32).to(device)
                gamma = torch.tensor(0.99).to(device)  # host-constant
                y = r + gamma * (1 - d) * self.target(s2).max(1).values.detach()
                loss = F.smooth_l1_loss(self.q(s)[torch.arange(16), a], y)  # host-index
                self.opt.zero_grad(); loss.backward(); self.opt.step()
                return loss.item()  # scalar-read
        env, agent, losses = Env(), Agent(), []
        for episode in range(4):
            obs = env.reset()
            for t in range(20):
                action = agent.act(obs)
                nxt, reward, done = env.step(action)
                agent.memory.append((obs, action, reward, nxt, done))
                obs = nxt
                if len(agent.memory) >= 16:
                    losses.append(agent.learn())
            agent.target.load_state_dict(agent.q.state_dict())
        """,
    "metrics": """
        from sklearn.metrics import accuracy_score
        X = np.random.randn(512, 8).astype("f4"); Y = np.zeros(512, dtype=np.int64)
        class_weights = torch.tensor([1.0, 2.0, 0.5])
        net = nn.Linear(8, 3).to(device); opt = torch.optim.SGD(net.parameters(), 0.1, momentum=0.9); total = 0; running = 0
        for epoch in range(3):
            for i in range(0, 512, 32):
                xb = torch.from_numpy(X[i:i + 32]).to(device)
                yb = torch.from_numpy(Y[i:i + 32]).to(device)
                out = net(xb)
                loss = F.cross_entropy(out, yb, weight=class_weights.to(device))  # repeated-upload
                onehot = F.one_hot(yb, 3).float()
                opt.zero_grad(); loss.backward(); opt.step()
                acc = accuracy_score(Y[i:i + 32], out.argmax(1).cpu().numpy())  # download
                correct = 0
                for p, t in zip(out.argmax(1), yb):
                    if p == t:  # element-wise
                        correct += 1
                hard = out[yb == 0].mean()  # dynamic-shape
                out.detach()[out < 0] = 0
                total += loss  # kept-graph
                running += float(loss.detach())  # scalar-read
            with torch.no_grad():
                print(net(torch.from_numpy(X).to(device)).mean().item())
        """,
    "round trips": """
        from scipy.ndimage import gaussian_filter
        def smooth(t):
            arr = t.detach().cpu().numpy()  # download
            return gaussian_filter(arr, 1.0)
        net = nn.Conv2d(1, 1, 3, padding=1).to(device); opt = torch.optim.Adam(net.parameters())
        images = torch.randn(400, 1, 8, 8); betas = torch.linspace(0.1, 0.9, 10)
        for step in range(30):
            idx = np.random.choice(400, 8)
            x = images[idx].to(device)
            t = torch.randint(10, (8,), device=device)
            b = betas.gather(0, t.cpu())  # download
            b = b.to(device)  # round-trip
            out = net(x * b.view(-1, 1, 1, 1))
            target = smooth(out)
            target = torch.from_numpy(np.clip(target, -1, 1)).to(device)  # round-trip
            w = torch.tensor(min(1.0, step / 20), device=device)  # host-scalar
            eps = torch.from_numpy(0.1 * np.random.randn(*x.shape).astype("float32")).to(device)  # host-random
            loss = w * F.mse_loss(out, target + eps)
            opt.zero_grad(); loss.backward(); opt.step()
        """,
    "custom loss": """
        class Loss(nn.Module):
            def __init__(self):
                super().__init__(); self.kernel = np.ones((1, 1, 3), "f4") / 3; self.w = [1.0, 2.0]; self.sigma = 0.1; self.cache = None
            def forward(self, a, b):
                k = torch.from_numpy(self.kernel).to(a.device)  # repeated-upload
                w = torch.Tensor(self.w).cuda()  # repeated-upload
                if self.cache is None:
                    self.cache = torch.eye(8).to(a.device)
                n = torch.tensor(a.size(0)).float().to(a.device)  # host-scalar
                jitter = torch.tensor(np.random.randn(8) * self.sigma, dtype=a.dtype, device=a.device)  # host-random
                lam = np.random.beta(1, 1)
                index = torch.randperm(len(a)).to(a.device)  # host-random
                eps = a.data.new(a.size()).normal_()
                for scale in (1, 2, 4):
                    a = a + torch.tensor([scale]).to(a.device)  # host-constant
                grid = torch.stack(torch.meshgrid(torch.arange(4), torch.arange(2), indexing="ij")).float()
                grid = grid.to(a.device)  # host-factory
                eye = torch.eye(8)
                eye = eye.type_as(a)  # host-factory
                return (F.conv1d((a - lam * b[index] + jitter + eps)[:, None], k).sum() * w[0] / n).square() * 1e-4
        class Data(Dataset):
            def __len__(self): return 100
            def __getitem__(self, i): return {"x": torch.rand(8), "mask": torch.ones(8), "len": 8}
        net, crit = nn.Linear(8, 8).to(device), Loss(); opt = torch.optim.Adam(net.parameters()); loader = DataLoader(Data(), 16)
        for epoch in range(4):
            for batch in loader:
                x = torch.bernoulli(batch["x"]).to(device)
                mask = batch["mask"].to(device)
                rest = {k: v.to(device) for k, v in batch.items()}  # repeated-upload
                noisy = (batch["x"] + torch.randn(len(x), 8)).to(device)
                net.to(device)
                loss = crit(net(x * mask), x)
                opt.zero_grad(); loss.backward(); opt.step()
            with torch.no_grad():
                sample = net(torch.randn(4, 8).to(device)).cpu()
        """,
    "helpers": """
        rng = np.random.default_rng(0); X = np.random.rand(96, 4); seen = {u: {u} for u in range(9)}; users = rng.integers(9, size=96)
        from schedule import draw as timesteps
        class Prior:
            def sample(self, n): return rng.uniform(-1, 1, (n, 4))
        def noise_like(x, scale=0.1): return scale * np.random.randn(*x.shape)
        def causal(n): return np.tril(np.ones((n, n)))
        def binarize(x): return np.random.binomial(1, x)
        def negative(user):
            while True:
                item = np.random.randint(20)
                if item not in seen[user]: return np.array([item])
        def toy_pairs(n): return np.random.randn(n, 4), np.random.randn(n)
        net, prior = nn.Linear(4, 1).cuda(), Prior(); opt = torch.optim.SGD(net.parameters(), 0.01)
        for i in range(0, 96, 8):
            rows = X[i:i + 8]
            x = torch.tensor(rows).float().cuda()
            bits = torch.tensor(binarize(X[i:i + 8])).cuda()
            other = torch.tensor(negative(users[i])).cuda()
            extra = torch.tensor(toy_pairs(8)[0]).cuda()
            eps = torch.tensor(noise_like(rows)).cuda()  # host-random
            z = torch.from_numpy(prior.sample(len(x))).cuda()  # host-random
            order = torch.from_numpy(rng.permutation(8)).cuda()  # host-random
            mask = torch.tensor(causal(2 + i)).cuda()  # host-constant
            t = torch.from_numpy(timesteps(8)).cuda()  # host-random
            opt.zero_grad(); net(x).sum().backward(); opt.step()
        for i in range(20):
            net(torch.from_numpy(prior.sample(8)).float().cuda())
        """,
    "inference": """
        net = nn.Sequential(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 5)).cuda().eval()
        frames = [np.random.rand(4, 3, 8, 8).astype("f4") for _ in range(25)]
        kept, labels = [], []
        with torch.inference_mode():
            for i, frame in enumerate(frames):
                x = torch.from_numpy(frame).cuda()
                mean = torch.tensor([0.4, 0.5, 0.6]).view(1, 3, 1, 1).cuda()  # host-constant
                p = net((x - mean).half().float()).softmax(1)
                kept.append(p)
                for row in p:
                    labels.append(int(row.argmax()))  # scalar-read
                sure = torch.where(p > 0.2)  # dynamic-shape
                p = torch.where(p > 0.2, p, 0.0)
                if i % 10 == 0:
                    print(p.max().item())
                torch.cuda.synchronize()  # synchronize
        print(torch.cat(kept).cpu().numpy().shape)
        """,
    "no module": """
        weights = torch.randn(4, 4).to(device)
        for x in torch.randn(12, 8, 4):
            x = x.to(device)
            y = (x @ weights + torch.ones(4).to(device)).relu()  # host-factory
            print(y.sum().item())  # scalar-read
        """,
    "generation": """
        class LM(nn.Module):
            def __init__(self):
                super().__init__(); self.e = nn.Embedding(30, 8); self.g = nn.GRU(8, 8, batch_first=True); self.o = nn.Linear(8, 30)
            def forward(self, x):
                return self.o(self.g(self.e(x))[0][:, -1])
        m = LM().to(device).eval()
        with torch.no_grad():
            for prompt in ([1, 2], [3], [4, 5, 6]):
                tokens = list(prompt)
                bias = torch.zeros(30).to(device)
                for _ in range(15):
                    x = torch.tensor([tokens], device=device)  # round-trip
                    nxt = torch.multinomial((m(x) + bias).softmax(-1), 1)
                    tokens.append(nxt.item())  # scalar-read
                print(tokens, bias.sum().item())
        """,
    "accumulation and amp": """
        net = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(), nn.Linear(16, 2)).to(0)
        opt = torch.optim.AdamW(net.parameters(), fused=False); scaler = torch.amp.GradScaler(init_scale=16.); sched = torch.optim.lr_scheduler.StepLR(opt, 5)
        loader = DataLoader(TensorDataset(torch.randn(640, 8), torch.randint(2, (640,))), 8, pin_memory=True, num_workers=2, multiprocessing_context="fork")
        print(torch.cuda.get_device_name(0), torch.cuda.max_memory_allocated())
        for i, (x, y) in enumerate(loader):
            x, y = x.cuda(non_blocking=True), y.cuda(non_blocking=True)
            with torch.autocast("cuda", dtype=torch.float16):
                out = net(x); assert out.dtype == torch.float16 and out.softmax(1).dtype == torch.float32
                loss = F.cross_entropy(out, y) / 4
            scaler.scale(loss).backward()
            if torch.isnan(loss):  # scalar-read
                break
            if (i + 1) % 4 == 0:
                scaler.unscale_(opt)
                norm = nn.utils.clip_grad_norm_(net.parameters(), 1.0)
                scaler.step(opt); scaler.update(); opt.zero_grad(); sched.step()
                last = norm.item()  # scalar-read
            if i % 16 == 0:
                print(loss.item())
        """,
    "lightning": """
        import lightning as L
        class M(L.LightningModule):
            def __init__(self):
                super().__init__(); self.net = nn.Linear(8, 2)
            def training_step(self, batch, i):
                x, y = batch
                x = x + torch.randn(x.shape).type_as(x)  # host-random
                loss = F.cross_entropy(self.net(x), y)
                self.log("loss", loss, prog_bar=True)
                self.log("acc", (self.net(x).argmax(1) == y).float().mean().item())  # scalar-read
                return loss
            def validation_step(self, batch, i):
                self.log("val", F.cross_entropy(self.net(batch[0]), batch[1]))
            def configure_optimizers(self):
                return torch.optim.Adam(self.parameters())
        d = TensorDataset(torch.randn(160, 8), torch.randint(2, (160,)))
        L.Trainer(max_epochs=2, accelerator="gpu", devices=1, precision="16-mixed", gradient_clip_val=1.).fit(M(), DataLoader(d, 8), DataLoader(d, 40))
        """,
    "trainer": """
        from transformers import BertConfig, BertForSequenceClassification, Trainer, TrainingArguments
        class T(Trainer):
            def compute_loss(self, model, inputs, return_outputs=False, **kw):
                labels = inputs.pop("labels"); out = model(**inputs)
                loss = F.cross_entropy(out.logits, labels, weight=torch.tensor([1.0, 2.0], device=model.device))  # host-constant
                return (loss, out) if return_outputs else loss
        m = BertForSequenceClassification(BertConfig(vocab_size=50, hidden_size=16, num_hidden_layers=1, num_attention_heads=2, intermediate_size=16))
        d = [{"input_ids": torch.randint(50, (8,)), "attention_mask": torch.ones(8).long(), "labels": i % 2} for i in range(160)]
        t = T(m, TrainingArguments("out", per_device_train_batch_size=4, gradient_accumulation_steps=2, num_train_epochs=1, logging_steps=10, save_steps=10, report_to=[], bf16=True), train_dataset=d, eval_dataset=d[:40])
        t.train()
        print(t.evaluate())
        """,
    "clean": """
        batches = [(torch.randn(16, 8), torch.ones(16, 1)) for _ in range(3)]
        net = nn.DataParallel(nn.Linear(8, 1)).to(device); g = torch.Generator(device=device).manual_seed(1)
        def move(batch):
            return [t.to(device) for t in batch]
        for epoch in range(12):
            for x, y in batches:
                x = x.to(device)
                y = y.to(device)
                loss = F.mse_loss(net(x + torch.randn(x.shape, device=device, generator=g) * torch.tensor(0.1)), y.to(device).double().float())
                loss.backward()
                with torch.no_grad():
                    for p in net.parameters():
                        p -= 0.1 * p.grad; p.grad = None
            print(loss.item())
        """,
}
MORE_SCRIPTS = {
    "transformer": """
        class Model(nn.Module):
            def __init__(self):
                super().__init__()
                self.emb = nn.Embedding(50, 16); self.pe = torch.randn(64, 16)
                self.register_buffer("scale", torch.ones(16))
                self.enc = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)
                self.head = nn.Linear(16, 50)
            def forward(self, x):
                T = x.size(1)
                h = self.emb(x) + self.pe[:T].to(x.device)  # repeated-upload
                h = h * self.scale.to(x.device)
                mask = torch.from_numpy(np.triu(np.ones((T, T)), 1).astype(bool))
                pos = torch.arange(T, device=x.device)
                h = self.enc(h + pos[:, None], mask=mask.to(x.device), src_key_padding_mask=x == 60)  # host-constant
                return self.head(h)
        text = torch.randint(50, (5000,))
        def get_batch():
            T = random.randint(5, 20)
            ix = torch.randint(len(text) - T - 1, (8,))
            x = torch.stack([text[i:i + T] for i in ix]); y = torch.stack([text[i + 1:i + T + 1] for i in ix])
            return x.to(device), y.to(device)
        m = Model().to(device); opt = torch.optim.AdamW(m.parameters())
        for step in range(45):
            x, y = get_batch()
            loss = F.cross_entropy(m(x).flatten(0, 1), y.flatten())
            opt.zero_grad(); loss.backward(); opt.step()
            if step % 10 == 0:
                print(f"{loss:.3f}")
        m.eval()
        with torch.no_grad():
            print(m.enc(torch.rand(2, 4, 16, device=device), src_key_padding_mask=torch.tensor([[False, False, False, True]] * 2, device=device)).sum().item())
        """,
    "element-wise": """
        docs = [[random.randrange(30) for _ in range(random.randint(3, 9))] for _ in range(160)]; tags = [0] * 160
        net = nn.Linear(30, 2).to(device); opt = torch.optim.SGD(net.parameters(), 0.1)
        for start in range(0, 160, 8):
            bow = torch.zeros(8, 30)
            for row, doc in enumerate(docs[start:start + 8]):
                for word in doc:
                    bow[row, word] += 1
            x = bow.to(device)
            y = torch.tensor(tags[start:start + 8], device=device)
            target = torch.zeros(8, 2, device=device)
            for row in range(8):
                target[row, 0] = 1.0  # element-wise
            out = net(x)
            parts = torch.tensor([o.sum() for o in out])  # element-wise
            loss = F.mse_loss(out, target) + out[:, [0, 1]].sum() + F.cross_entropy(out, y)  # host-index
            keep = (torch.rand(8, 2) > 0.5).float().to(device)  # host-random
            z = out.new_tensor([1.0, 2.0])  # host-constant
            z = out.new_zeros(3) + torch.zeros_like(out).sum()
            opt.zero_grad(); loss.backward(); opt.step()
        """,
    "decoder loop": """
        class Dec(nn.Module):
            def __init__(self):
                super().__init__(); self.e = nn.Embedding(10, 8); self.c = nn.GRUCell(8, 8); self.o = nn.Linear(8, 10)
            def forward(self, t, h):
                h = self.c(self.e(t), h); return self.o(h), h
        pairs = [[random.randrange(10) for _ in range(3 + i)] for i in range(5)]
        dec = Dec().to(device); opt = torch.optim.SGD(dec.parameters(), 0.1)
        def tensorize(ids):
            return torch.tensor(ids, dtype=torch.long, device=device).view(-1, 1)
        def train(target):
            h = torch.zeros(1, 8).to(device)  # host-factory
            t = torch.tensor([0], device=device)  # host-constant
            loss = 0
            for i in range(len(target)):
                out, h = dec(t, h)
                loss += F.cross_entropy(out, target[i])
                t = out.argmax(1)
                if t.item() == 11:  # scalar-read
                    break
            opt.zero_grad(); loss.backward(); opt.step()
            return loss.detach()
        for epoch in range(6):
            for ids in pairs:
                l = train(tensorize(ids))
            print(l.item())
        """,
    "data made each epoch": """
        net = nn.Linear(8, 1).to(device); opt = torch.optim.SGD(net.parameters(), 0.01)
        G = torch.randn(96, 8, device=device)
        def stream():
            while True:
                yield torch.randn(4, 8), torch.zeros(4, 1)
        s = stream()
        for epoch in range(10):
            X = torch.randn(96, 8); Y = torch.ones(96, 1); perm = torch.randperm(96)
            for i in range(0, 96, 32):
                x = X[i:i + 32].to(device)
                y = Y[perm[i:i + 32]].to(device)
                g = G[perm[i:i + 32]]
                a, b = next(s)
                a, b = a.to(device), b.to(device)
                loss = F.mse_loss(net(x + g), y)
                opt.zero_grad(); loss.backward(); opt.step()
        """,
    "batches of calls": """
        cell, head = nn.GRUCell(4, 8).cuda(), nn.Linear(8, 2).cuda(); out = []
        for x in DataLoader(torch.randn(60, 12, 4), 6):
            x = x.cuda()
            h = torch.zeros(6, 8).cuda()  # host-factory
            with torch.no_grad():
                for t in range(12):
                    h = cell(x[:, t], h)
            out.extend(h.argmax(1).tolist())  # download
        """,
    "synthetic data": """
        w = np.random.randn(8, 1).astype("f4")
        net = nn.Linear(8, 1).to(device); opt = torch.optim.SGD(net.parameters(), 0.1)
        def make_batch(n):
            x = np.random.randn(n, 8).astype("f4")
            y = x @ w
            return x, y
        for step in range(20):
            x = np.random.randn(32, 8).astype("f4")
            y = x @ w
            x2, y2 = make_batch(4)
            xt = torch.from_numpy(x).to(device)
            yt = torch.from_numpy(y).to(device)
            loss = F.mse_loss(net(xt), yt) + F.mse_loss(net(torch.tensor(x2, device=device)), torch.tensor(y2, device=device))
            opt.zero_grad(); loss.backward(); opt.step()
        """,
    "policy gradient": """
        def env_step(state, action):
            return state * 0.9 + action, float(abs(state).sum())
        policy = nn.Linear(4, 2).to(device); opt = torch.optim.Adam(policy.parameters())
        for episode in range(8):
            state, logps, rewards = np.random.randn(4), [], []
            for t in range(12):
                dist = torch.distributions.Categorical(logits=policy(torch.from_numpy(state).float().to(device)))
                action = dist.sample()
                state, r = env_step(state, action.item())  # action
                logps.append(dist.log_prob(action)); rewards.append(r)
            returns = torch.tensor(np.cumsum(rewards[::-1])[::-1].copy(), device=device)
            loss = -(torch.stack(logps) * returns).sum()
            opt.zero_grad(); loss.backward(); opt.step()
        """,
    "random batches, brief evaluation": """
        def make_batch():
            return torch.randn(16, 8), torch.randint(2, (16,))
        net = nn.Linear(8, 2).to(device); opt = torch.optim.SGD(net.parameters(), 0.1)
        held_out = DataLoader(TensorDataset(torch.randn(80, 8), torch.randint(2, (80,))), 16)
        for step in range(60):
            x, y = make_batch()
            x, y = x.to(device), y.to(device)
            keep = (torch.rand(16, 8) > 0.1).to(device)  # host-random
            opt.zero_grad(); F.cross_entropy(net(x * keep), y).backward(); opt.step()
            if step % 20 == 19:
                right = sum((net(a.to(device)).argmax(1) == b.to(device)).sum().item() for a, b in held_out)
        """,
    "default device": """
        from torch.utils.checkpoint import checkpoint
        torch.set_default_device("cuda")
        class Sq(torch.autograd.Function):
            @staticmethod
            def forward(ctx, x):
                ctx.save_for_backward(x); return x * x
            @staticmethod
            def backward(ctx, g):
                return g * ctx.saved_tensors[0] * torch.full(g.shape, 2.0, device="cpu").to(g.device)  # host-factory
        net = nn.Sequential(nn.Linear(8, 8), nn.Dropout(), nn.Linear(8, 1)); opt = torch.optim.Adam(net.parameters())
        X = torch.randn(256, 8); assert X.is_cuda
        ema = copy.deepcopy(net)
        for step in range(40):
            x = X[torch.randint(256, (16,))] + torch.randn(16, 8) + torch.ones(8)
            k = torch.tensor([1.0, 2.0])  # host-constant
            loss = Sq.apply(checkpoint(net, x, use_reentrant=False)).mean() * k.sum()
            opt.zero_grad(); loss.backward(); opt.step()
            with torch.no_grad():
                for e, p in zip(ema.parameters(), net.parameters()):
                    e.lerp_(p, 0.1)
            if step % 15 == 14:
                torch.save({"m": net.state_dict(), "o": opt.state_dict()}, "c.pt")
                c = torch.load("c.pt"); assert c["m"]["0.weight"].is_cuda
                c = torch.load("c.pt", map_location="cpu"); assert not c["m"]["0.weight"].is_cuda
                net.load_state_dict(c["m"]); opt.load_state_dict(c["o"])
        """,
}


@pytest.mark.parametrize(
    "script",
    [
        *(pytest.param(script, id=name) for name, script in SCRIPTS.items()),
        *(pytest.param(script, id=name, marks=pytest.mark.slow) for name, script in MORE_SCRIPTS.items()),
    ],
)
def test_waste_is_named_and_nothing_else_is_blamed(project, script):
    project.write("import numpy\ndef draw(n): return numpy.random.choice(100, n)", "schedule.py")
    lines = project.write(IMPORTS + textwrap.dedent(script)).read_text().splitlines()
    labels = {(number, line.partition("  # ")[2]) for number, line in enumerate(lines, 1) if "  # " in line}
    report = project.report("transfers", "--simulate", "python", "main.py", OMP_NUM_THREADS="1")

    shown = (f for f in report["findings"] if f["avoidable"] or f["rule"] in ("action", "kept-graph"))
    assert {(finding["line"], finding["rule"]) for finding in shown} == labels
    assert report["exit_code"] == any(RULES[rule].group == "avoidable" for _, rule in labels)


def test_each_rule_has_a_row_in_the_docs():
    page = (Path(__file__).parents[1] / "docs/transfers.md").read_text()
    tables = page.partition("## Rules")[2].partition("## `--fix`")[0]

    assert re.findall(r"^\| `([a-z-]+)` \|", tables, re.MULTILINE) == list(RULES)
