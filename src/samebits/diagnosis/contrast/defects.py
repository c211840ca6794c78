"""Writes a stand-alone script that shows a wrong kernel, with its inputs, ready for a bug report."""

import re
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from samebits.diagnosis.contrast.examination import Examination
from samebits.launch.workspace import Workspace

# A recording may come from anyone, and these end up in code and in paths.
_OPERATOR = re.compile(r"(aten|torchvision)\.\w+\.\w+", re.ASCII)
_MODULE = re.compile(r"\w+(\.\w+)*", re.ASCII)
_INPUTS = re.compile(r"defect-[0-9]+\.pt")
_HARMLESS_TEXT = re.compile(r"[^\w .,:+()@/-]", re.ASCII)


def write_script(
    examination: Examination, variables: Sequence[Mapping[str, str]], imports: bool
) -> str | None:
    """Returns its path, if a kernel is wrong. `variables` are each side's.

    Only for a trusted recording it `imports` the module that registered the kernel.
    """
    audit, found = examination.kept_defect, examination.judgement
    if not (audit and found and found.side is not None):
        return None
    defect, recording = audit.defect, examination.recordings[found.side]
    if not (
        defect and defect.file and _INPUTS.fullmatch(defect.file) and _OPERATOR.fullmatch(defect.operator)
    ):
        return None
    inputs = recording.folder / defect.file
    if inputs.is_symlink() or not inputs.is_file():
        return None
    libraries = {
        name: version
        for p in recording.processes.values()
        for f in p.facts
        for name, version in f.libraries.items()
    }
    templates = Environment(loader=PackageLoader("samebits.frameworks", "torch"), undefined=StrictUndefined)
    templates.filters["literal"] = repr
    script = templates.get_template("defect.py.jinja").render(
        operator=defect.operator,
        namespace=defect.operator.partition(".")[0],
        module=defect.module if imports and _MODULE.fullmatch(defect.module or "") else None,
        bound=f"{min(audit.bound * (1 + audit.gain), audit.excess / 2, 0.5):.3g}",
        environment=[_HARMLESS_TEXT.sub("", f"{name} {version}") for name, version in libraries.items()],
        variables=variables[found.side],
    )
    workspace = Workspace(Path.cwd())
    folder = workspace.new_defect_folder(defect.operator.split(".")[1])
    shutil.copyfile(inputs, folder / "inputs.pt")
    (folder / "show_defect.py").write_text(script + "\n", encoding="utf-8")
    return str(workspace.shown(folder / "show_defect.py"))
