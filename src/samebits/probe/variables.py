"""Holds the variables that stand for a setting, which a script may set itself just before its imports."""

import os
import sys
from typing import TYPE_CHECKING

from samebits.frameworks import FRAMEWORKS
from samebits.settings import SETTINGS

if TYPE_CHECKING:
    from samebits.probe.runtime import Probe

# Python has read its hash seed already, and a script may narrow the visible devices for its own ranks.
_HELD = ("threads", "interop_threads", "cpu_isa", "onednn", "deterministic")


class _BeforeImport:
    def __init__(self, probe: "Probe") -> None:
        self._probe = probe
        self._held = {
            name: (f"{key}={value}", os.environ[name])
            for key, value in probe.settings.items()
            if key in _HELD
            for name in SETTINGS[key].variables(value, os.environ)
            if name in os.environ
        }

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in FRAMEWORKS:
            for variable, (setting, value) in self._held.items():
                if os.environ.get(variable) != value:
                    os.environ[variable] = value
                    self._probe.notify(f"{setting} overrides the {variable} that the script sets")


def install(probe: "Probe") -> None:
    if any(key in _HELD for key in probe.settings):
        sys.meta_path.insert(0, _BeforeImport(probe))
