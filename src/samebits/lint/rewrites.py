"""Safe rewrites of a file, which `lint --fix` and `transfers --fix` share."""

import difflib
import io
import os
import shutil
import tempfile
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from samebits.errors import SamebitsError
from samebits.lint.module import Hit, Module
from samebits.lint.rules.factories import FACTORY_THEN_MOVE, factory_then_move
from samebits.lint.sources import Source, lines_of


@dataclass(frozen=True)
class Rewrite:
    path: Path
    before: bytes
    after: bytes
    lines: list[int]
    """Those of the rewritten expressions, as they were numbered before."""

    def apply(self) -> None:
        self._replace(self.before, self.after)

    def undo(self) -> None:
        self._replace(self.after, self.before)

    def patch(self) -> str:
        """Of the bytes, so that it applies whatever the encoding is, and to notebooks."""
        name = os.fsencode(self.path.as_posix())
        old, new = (io.BytesIO(data).readlines() for data in (self.before, self.after))
        lines = difflib.diff_bytes(difflib.unified_diff, old, new, name, name)
        ended = (
            line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n" for line in lines
        )
        return b"".join(ended).decode(errors="surrogateescape")

    def _replace(self, old: bytes, new: bytes) -> None:
        target = self.path.resolve()
        try:
            if not os.access(target, os.W_OK) and target.exists():
                raise SamebitsError(f"{self.path} is read-only, and was left as it is")
            with tempfile.TemporaryDirectory(dir=target.parent, prefix=".samebits-") as folder:
                draft = Path(folder, "draft")
                with draft.open("wb") as file:
                    file.write(new)
                    file.flush()
                    os.fsync(file.fileno())
                shutil.copymode(target, draft)
                if target.read_bytes() != old:
                    raise SamebitsError(f"{self.path} has changed meanwhile, and was left as it is")
                os.replace(draft, target)
        except OSError as error:
            raise SamebitsError(f"cannot rewrite {self.path}: {error.strerror}") from None


def fix_file(path: Path, lines: Collection[int] | None = None) -> Rewrite | None:
    """The safe rewrites that touch `lines`, or all. Nothing is written until `apply()`."""
    source = Source(path, path.read_bytes())
    hits = (
        hit
        for hit in factory_then_move(Module(source))
        if (lines is None or any(line in lines for line in lines_of(hit.node)))
        and not source.suppresses(FACTORY_THEN_MOVE, hit.node)
    )
    return rewrite(source, hits)


def rewrite(source: Source, hits: Iterable[Hit]) -> Rewrite | None:
    edits = {hit.node: hit.edit() for hit in hits if hit.edit}
    if not edits:
        return None
    lines = sorted({line for node in edits for line in lines_of(node)})
    return Rewrite(source.path, source.data, source.edited(edits.values()), lines)
