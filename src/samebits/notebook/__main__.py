"""`python -m samebits.notebook FILE [ARGUMENT]...`: what the launcher starts for a notebook."""

import os
import shlex
import sys
from importlib.util import find_spec
from pathlib import Path

from samebits.errors import SamebitsError, say


def main() -> int:
    del sys.argv[0], sys.path[0]  # No file of the user's is to stand in for a module of IPython's.
    if not find_spec("IPython"):
        install = shlex.join([sys.executable, "-m", "pip", "install", "ipython"])
        raise SamebitsError(f"running a notebook needs IPython. Install it: {install}")
    from samebits.notebook.reading import read_notebook
    from samebits.notebook.shell import NotebookShell

    notebook = read_notebook(Path(sys.argv[0]).absolute())
    shell = NotebookShell.start()
    os.chdir(notebook.path.parent)
    sys.path.insert(0, "")
    return shell.run_to_end(notebook)


if __name__ == "__main__":
    try:
        sys.exit(main())
    except SamebitsError as error:
        say(str(error))
        sys.exit(2)
