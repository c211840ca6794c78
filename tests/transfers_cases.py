"""One statement for each way in which CUDA copies or waits, and for each that only seems to.

The comment says what it does: `u`pload, `d`ownload or `w`ait, once for each letter.
"""

SET_UP = """
import copy, io, numpy as np, torch
import torch.nn.functional as F
net = torch.nn.Linear(4, 4).cuda()
adam = torch.optim.Adam(net.parameters())
x, y, i = torch.rand(4, device="cuda"), torch.ones((), device="cuda"), torch.arange(2, device="cuda")
mask, host, buffer, host_index, array = x > 0.5, torch.rand(4), torch.empty(4), torch.arange(2), np.ones(4)
"""

STATEMENTS = """
host.to("cuda")  # u
host.cuda(0)  # u
host.to(x)  # u
host.type_as(x)  # u
host.type(torch.cuda.FloatTensor)  # u
x.copy_(host)  # u
x.new_tensor([1, 2])  # u
x.new([1, 2])  # u
torch.cuda.FloatTensor([1, 2])  # u
torch.as_tensor(array, device="cuda")  # u
torch.tensor([1, 2], device=0)  # u
x[[0, 1]]  # u
x[host_index]  # u
x[0] = 1.0  # u
x[i] = 1.0  # u
x.cpu()  # d
x.to("cpu", torch.float64)  # d
buffer.copy_(x)  # d
buffer[0] = y  # d
x.numpy(force=True)  # d
x.tolist()  # d
y.item()  # d
bool(y)  # d
int(y)  # d
float(y)  # d
range(i[1])  # d
x[i[0]]  # d
f"{y:.2f}"  # d
str(x)  # d
y in x  # d
torch.tensor([y, y])  # dd
torch.equal(x, x)  # d
torch.allclose(x, x)  # d
x.masked_fill(mask, y)  # d
F.one_hot(i)  # d
x.nonzero()  # w
torch.where(mask)  # w
x[mask]  # w
x[mask] = y  # w
x.masked_select(mask)  # w
x.unique()  # w
i.repeat_interleave(i)  # w
torch.cuda.synchronize()  # w
torch.cuda.current_stream().synchronize()  # w
x.to("cuda")
x.cuda()
x.to(torch.float64).half().type(torch.float32)
host.cpu().double()
x * torch.tensor(2.0)
x[:2] = 1.0
x[mask] = 1.0
x[i] = y
x[i]
torch.where(mask, 1.0, x)
F.one_hot(i, 3)
x.repeat_interleave(2)
i.repeat_interleave(i, output_size=1)
torch.zeros(3, device="cuda"), torch.randn_like(x), x.new_zeros(2), x.new(2, 2), torch.cuda.FloatTensor(2)
torch.as_tensor(x, device="cuda")
copy.deepcopy(x)
host.sum().item(), host[host > 0], host.numpy()
"""


def script():
    """Runs them in each step, and again in each call of a loop in inference mode."""
    body = "".join(f"    {line}\n" for line in STATEMENTS.strip().splitlines())
    training = (
        "    net(x).sum().backward(); torch.nn.utils.clip_grad_norm_(net.parameters(), 1.0); adam.step()\n"
    )
    return (
        f"{SET_UP}for _ in range(4):\n{body}{training}"
        f"torch.inference_mode().__enter__()\nfor _ in range(4):\n{body}    net(x)\n"
    )
