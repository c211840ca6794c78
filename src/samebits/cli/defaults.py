"""Defaults for options, from `[tool.samebits]` in the nearest `pyproject.toml`."""

import sys
from pathlib import Path
from typing import Any

from samebits.errors import SamebitsError
from samebits.settings import as_text

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

_REPEATABLE = (
    "set",
    "pin",
    "a",
    "b",
    "select",
    "ignore",
    "exclude",
    "ignore-file",
    "ignore-pattern",
    "ignore-line",
)


def project_file() -> Path | None:
    files = (folder / "pyproject.toml" for folder in (Path.cwd(), *Path.cwd().parents))
    return next((file for file in files if file.is_file()), None)


def load_defaults(group: Any) -> dict[str, dict[str, Any]]:
    """By verb. A key at the top holds for each verb that has the option, one in a verb's table for it."""
    file = project_file()
    if file is None:
        return {}
    try:
        table = tomllib.loads(file.read_text(encoding="utf-8-sig")).get("tool", {}).get("samebits", {})
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SamebitsError(f"cannot read {file}: {error}") from None

    options = {
        verb: {
            flag[2:]: param.name for param in command.params for flag in param.opts if flag.startswith("--")
        }
        for verb, command in group.commands.items()
    }
    if not isinstance(table, dict):
        raise SamebitsError(f"tool.samebits in {file} is not a table")
    own = {key: value for key, value in table.items() if key in options and isinstance(value, dict)}
    shared = {key: value for key, value in table.items() if key not in own}
    unknown = [key for key in shared if not any(key in names for names in options.values())]
    unknown += [f"{verb}.{key}" for verb, given in own.items() for key in given if key not in options[verb]]
    if unknown:
        raise SamebitsError(f"[tool.samebits] in {file} has {unknown[0]!r}, which is not an option")
    return {
        verb: {
            names[key]: _as_typed(key, value)
            for key, value in (shared | own.get(verb, {})).items()
            if key in names
        }
        for verb, names in options.items()
    }


def _as_typed(key: str, value: Any) -> str | list[str]:
    """The value as it would be given on the command line."""
    if isinstance(value, dict):
        return [f"{name}={_as_typed(name, item)}" for name, item in value.items()]
    if isinstance(value, list):
        return [str(item) for item in value]
    return [as_text(value)] if key in _REPEATABLE else as_text(value)
