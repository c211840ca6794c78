"""The pytest plugin. It loads in every test run, so all else is imported when a test first needs it."""

import os
import shlex
import warnings
from collections.abc import Iterable, Iterator
from typing import Any

import pytest

import samebits as library
from samebits._library import python_generator_kept

_OPTIONS = {
    "seed": ("0", "The seed of tests that use samebits (default 0)."),
    "mode": ("repeatable", "Their mode: repeatable (default), fast, portable or none."),
}
_MARKER_ARGUMENTS = (*_OPTIONS, "allow")
_UPDATE = "--samebits-update"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("samebits")
    group.addoption(_UPDATE, action="store_true", help="Write the baselines that are missing or differ.")
    for name, (default, meaning) in _OPTIONS.items():
        group.addoption(f"--samebits-{name}", metavar=name.upper(), help=meaning)
        parser.addini(f"samebits_{name}", meaning, default=default)


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", "samebits(seed, mode, allow): seed this test, and restore afterwards")


def _typed(config: pytest.Config) -> dict[str, str]:
    return {name: value for name in _OPTIONS if (value := config.getoption(f"--samebits-{name}"))}


class Fixture:
    """What a test gets as `samebits`. It hides the module of that name, so it has the module's functions."""

    def __init__(
        self, request: pytest.FixtureRequest, seed: Any, mode: str, allow: Iterable[str] = ()
    ) -> None:
        self._request, self._run = request, {"seed": str(seed), "mode": mode}
        self._names: list[str] = []
        with warnings.catch_warnings():  # What earlier tests drew says nothing about this one.
            warnings.simplefilter("ignore", library.TooLateWarning)
            is_number = isinstance(seed, str) and seed.removeprefix("-").isdecimal()
            self.seeding = library.seed(int(seed) if is_number else seed, mode, allow=allow)

    def __getattr__(self, name: str) -> Any:
        return getattr(library, name)

    def baseline(self, value: object, name: str | None = None) -> None:
        """Fails unless `value` has the bits that are stored for this test. Further ones may have a `name`."""
        __tracebackhide__ = True
        with python_generator_kept():
            from samebits.testing.baselines import Baseline, path_for
            from samebits.testing.failure import Failure

        if name is None:
            name = str(len(self._names) + 1) if self._names else ""
        if name in self._names:
            raise library.SamebitsError(f"this test already has a baseline named {name!r}")
        self._names.append(name)
        item, config = self._request.node, self._request.config
        test = [*(node.name for node in item.listchain() if isinstance(node, pytest.Class)), item.name]
        path = path_for(item.path, ".".join(test), name)
        baseline = Baseline(path, value, self._run)
        if config.getoption(_UPDATE):
            baseline.update()
            return
        file = os.path.relpath(item.path, config.invocation_params.dir)
        typed = [f"--samebits-{key}={given}" for key, given in _typed(config).items()]
        command = shlex.join(["pytest", _UPDATE, *typed, "::".join([file, *test])])
        if not path.exists():
            pytest.fail(f"This test has no baseline yet. Create it with: {command}", pytrace=False)
        try:
            result = baseline.mismatch()
        except library.SamebitsError as error:
            raise library.SamebitsError(f"{error}\nTo write it anew: {command}") from None
        if result:
            result.notes.append(f"If the change is intended: {command}")
            raise Failure.of(result)


@pytest.fixture
def samebits(request: pytest.FixtureRequest) -> Iterator[Fixture]:
    """Seeds every generator and holds the mode's flags for one test, then puts them back."""
    chosen = {name: request.config.getini(f"samebits_{name}") for name in _OPTIONS} | _typed(request.config)
    for marker in reversed(list(request.node.iter_markers("samebits"))):
        chosen |= dict(zip(_MARKER_ARGUMENTS, marker.args, strict=False)) | marker.kwargs
    if unknown := chosen.keys() - {*_MARKER_ARGUMENTS}:
        raise library.SamebitsError(f"the samebits marker takes seed, mode and allow, not {min(unknown)}")
    fixture = Fixture(request, **chosen)
    with fixture.seeding:
        yield fixture


@pytest.fixture(autouse=True)
def _samebits_first(request: pytest.FixtureRequest) -> None:
    """The test's other fixtures may build a model, wherever they stand among its arguments."""
    if "samebits" in request.fixturenames or request.node.get_closest_marker("samebits"):
        request.getfixturevalue("samebits")
