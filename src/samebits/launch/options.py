"""What the user asks of `run` and `record`, and the plan and the manifest that follow from it."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from samebits.errors import SamebitsError
from samebits.launch import command as commands
from samebits.probe.plan import Plan
from samebits.recording.digest import conceal
from samebits.recording.environment import conceal_arguments, describe_host
from samebits.recording.events import Site
from samebits.recording.manifest import Manifest
from samebits.settings import ALLOWED_VARIABLES, SETTINGS, with_mode


@dataclass
class RunOptions:
    mode: str
    seed: int = 0
    settings: dict[str, str] = field(default_factory=dict)
    pins: frozenset[Site] = frozenset()
    earlier: Manifest | None = None
    """The run that this one repeats."""

    def plan(self) -> Plan:
        if self.mode == "none" and (self.seed or self.pins):
            raise SamebitsError("mode none seeds nothing. Give another --mode with --seed and --pin.")
        return Plan(
            root=os.getcwd(),
            seed=None if self.mode == "none" else self.seed,
            settings=with_mode(self.mode, self.settings, os.environ),
            pins=self.pins,
        )

    def command_line(self, command: Sequence[str]) -> list[str]:
        """The `samebits run` that has these settings and pins."""
        options = [word for key, value in self.settings.items() for word in ("--set", f"{key}={value}")]
        options += [word for site in sorted(self.pins) for word in ("--pin", str(site))]
        return ["samebits", "run", *options, "--", *command]

    def manifest(self, command: Sequence[str], plan: Plan) -> Manifest:
        settings, variables = dict(self.settings), commands.environment_for(plan)
        if self.mode != "none" and "hash_seed" not in plan.settings:
            settings["hash_seed"] = variables["PYTHONHASHSEED"]
        return Manifest(
            started=datetime.now().astimezone().isoformat(timespec="seconds"),
            command=conceal_arguments(command),
            mode=self.mode,
            seed=self.seed,
            settings={key: value if is_shareable(key) else conceal(value) for key, value in settings.items()},
            pins=sorted(map(str, self.pins)),
            environment=describe_host(Path.cwd(), variables),
        )


def is_shareable(key: str) -> bool:
    """Whether a manifest holds this setting's value. It takes no other from a manifest, either."""
    return key in ALLOWED_VARIABLES or (key in SETTINGS and key != "python")
