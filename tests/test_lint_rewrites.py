"""A fix changes no result, and no byte beside it."""

import ast
import json
import textwrap
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from samebits.errors import SamebitsError
from samebits.lint.module import Module
from samebits.lint.rewrites import fix_file, rewrite
from samebits.lint.rules.factories import factory_then_move
from samebits.lint.sources import Source

# The meta device stands in for a GPU where only the place matters, and the CPU where the values do.
SETUP = """
import sys, torch
from torch import ones as full_of_ones
device = torch.device(sys.argv[1] if len(sys.argv) > 1 else "cpu")
name, n, half = "meta", 4, torch.float16
x = torch.ones(2, dtype=torch.float64, device=device)
options, shape = {"dtype": torch.int8}, [2]
other_device = half
class Model:
    def __init__(self, device):
        self.device, self.like = device, x
def grow():
    shape.append(2)
    return x
def cast(device):
    return torch.zeros(2).to(device)
self = Model(device)
def show(t):
    print(t.device, t.dtype, t.shape, t.stride(), t.requires_grad, t.is_leaf, t.is_meta or t.tolist())
torch.manual_seed(0)
"""
SAFE = {
    "torch.zeros(2, 3).to(device)": "torch.zeros(2, 3, device=device)",
    "full_of_ones(*shape, dtype=half).to(name)": "full_of_ones(*shape, dtype=half, device=name)",
    "torch.full((2,), 0.1,).to(x.device).double()": "torch.full((2,), 0.1, device=x.device,).double()",
    "(torch.eye(n)).to(self.device)": "(torch.eye(n, device=self.device))",
    "torch.arange(1, n, 2).to(device=sys.argv[1])": "torch.arange(1, n, 2, device=sys.argv[1])",
    "torch.ones(torch.ones(2).to(name).shape).to('meta')": "torch.ones(torch.ones(2, device=name).shape, device='meta')",
    "torch.ones(\n  2,  # rows\n).to(device)": "torch.ones(\n  2,  # rows\n  device=device,\n)",
    "torch.ones(2)  # why\n  .to(device)\n": "torch.ones(2, device=device)  # why\n",
    "torch.ones(2)  # why\n  .to(device).int()": "torch.ones(2, device=device)  # why\n  .int()",
}
UNSAFE = [
    "torch.rand(2).to(device)",
    "torch.linspace(0, 1, 7).to(device)",
    "torch.arange(0, 1, 0.1).to(device)",
    "torch.arange(n, dtype=half).to(device)",
    "torch.zeros(2).to(x)",
    "torch.zeros(2).to(x.int())",
    "torch.zeros(2).to(self.like)",
    "torch.zeros(2).to(other_device)",
    "cast(half)",
    "torch.full((2,), 0.1).to(device, torch.float64)",
    "torch.zeros(2).to(device, non_blocking=True)",
    "torch.zeros(2, requires_grad=True).to(device)",
    "torch.zeros(2, device='cpu').to(device)",
    "torch.zeros(2, out=torch.empty(2)).to(device)",
    "torch.zeros(2, **options).to(device)",
    "(torch.ones(2) / 3).to(device)",
    "torch.zeros(shape).to(grow().device)",
    "torch.zeros(2).to(  # why\n device)",
    "torch.tensor(len(f'{torch.zeros(2).to(device)=}'))",
]


def script(expressions):
    return SETUP + "".join(f"show({expression})\n" for expression in expressions)


def fixed(text, path):
    source = Source(path, text.encode())
    change = rewrite(source, factory_then_move(Module(source)))
    return change.after.decode() if change else text


def test_a_script_prints_the_same_before_and_after(project):
    path = project.write(script([*SAFE, *UNSAFE]))
    before = [project.output("python", "main.py", device) for device in ("cpu", "meta")]
    fix_file(path).apply()
    assert path.read_text() == script([*SAFE.values(), *UNSAFE]).lstrip()
    assert [project.output("python", "main.py", device) for device in ("cpu", "meta")] == before
    assert fix_file(path) is None


@pytest.mark.parametrize(
    ("move", "device"),
    [
        ("cuda()", '"cuda"'),
        ("cuda(1)", '"cuda:1"'),
        ("to(device)", "device"),
        ("to(place)", "place"),
        ("to(args.device)", "args.device"),
        ("to(next(self.parameters()).device)", "next(self.parameters()).device"),
        ("cuda(gpu)", None),
        ("cuda(non_blocking=True)", None),
        ("to(gpu)", None),
        ("to(*gpu)", None),
        ("to(like_device)", None),
    ],
)
def test_what_counts_as_a_device(tmp_path, move, device):
    start = (
        "import torch\ndef f(self, args, gpu, device, place: torch.device, like_device: torch.Tensor):\n  "
    )
    before = f"{start}torch.eye(2).{move}"
    assert fixed(before, tmp_path / "a.py") == (f"{start}torch.eye(2, device={device})" if device else before)


@given(st.lists(st.sampled_from(["", " ", "\n", "\r\n  ", "\t", "  # é)\n", "\\\n"]), min_size=9, max_size=9))
def test_any_layout_keeps_its_meaning_and_its_comments(gaps):
    tokens = ["(torch.", "full(", "(2,),", "'é'", ")", ".", "to(", "x.device", ")"]
    before = "import torch\ny = " + "".join(map("".join, zip(tokens, gaps, strict=True))) + ")\n"
    after = fixed(before, Path("a.py"))
    assert after.count("# é)") == before.count("# é)")
    if "#" in "".join(gaps[5:8]):
        assert after == before
    else:
        assert ast.unparse(ast.parse(after)) == "import torch\ny = torch.full((2,), 'é', device=x.device)"


@pytest.mark.parametrize(
    ("first", "encoding", "newline"),
    [("", "utf-8-sig", "\r\n"), ("# coding: gbk", "gbk", "\r\n"), ("\f", "utf-8", "\r"), ("", "utf-8", "\n")],
)
def test_encodings_and_line_ends_are_kept(tmp_path, first, encoding, newline):
    def encoded(call):
        return f"{first}\nimport torch\n名 = '字'; y = torch.ones(\n  2,\n{call}  # 注释".replace(
            "\n", newline
        ).encode(encoding)

    path = tmp_path / "a.py"
    path.write_bytes(encoded(").cuda()"))
    assert fix_file(path).after == encoded('  device="cuda",\n)')


@pytest.mark.parametrize("style", [{"indent": 1, "ensure_ascii": False}, {"separators": (",", ":")}])
def test_a_notebook_keeps_its_other_bytes(tmp_path, style):
    def notebook(one, other):
        decoy = ["torch.ones(2).cuda()"]
        cells = [
            {"cell_type": "markdown", "source": decoy},
            {
                "cell_type": "code",
                "source": ["!ls é\n", "import torch\n", *one],
                "outputs": [{"text": decoy}],
            },
            {"cell_type": "code", "source": f"%%time\né = {other}", "metadata": {"x": 1.5}},
        ]
        return json.dumps({"cells": cells}, **style).replace("1.5", "1.50").replace("\n", "\r\n").encode()

    path = tmp_path / "a.ipynb"
    path.write_bytes(notebook(["(torch.eye(2)\n", " .cuda())"], "torch.ones(2).cuda()"))
    assert fix_file(path).after == notebook(['(torch.eye(2, device="cuda"))'], 'torch.ones(2, device="cuda")')


def test_apply_and_undo_keep_links_and_modes_and_lose_no_edit(project):
    source = """
        import torch
        a = torch.ones(
            2).cuda()
        b = torch.ones(2).cuda()
        c = torch.ones(2).cuda()  # samebits: ignore
    """
    real, link = project.write(source), project.folder / "link.py"
    real.chmod(0o750)
    link.symlink_to("main.py")
    files = set(project.files())
    assert fix_file(link, [1, 5]) is None
    change = fix_file(link, [3])
    assert change.lines == [2, 3]
    change.apply()
    assert real.read_text() == textwrap.dedent(source).lstrip().replace("  2).cuda()", '  2, device="cuda")')
    assert link.is_symlink() and real.stat().st_mode & 0o777 == 0o750
    change.undo()
    assert real.read_bytes() == change.before
    real.write_text("edited")
    with pytest.raises(SamebitsError, match="changed meanwhile"):
        change.apply()
    assert real.read_text() == "edited" and set(project.files()) == files
