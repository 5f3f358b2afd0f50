"""Commands that download one small package, which reveals the registry hosts of a package manager."""

import re
from typing import NamedTuple


class RegistryProbe(NamedTuple):
    manifest_names: tuple[str, ...]
    """The files that show that a project uses the package manager."""
    usage_pattern: str
    """Matches a command or a log in which the package manager is used."""
    command: str
    """It runs in an empty directory, and bypasses the cache."""

    def is_used_by(self, text: str) -> bool:
        return bool(re.search(rf"\b({self.usage_pattern})\b", text))


_PYTHON_MANIFESTS = ("pyproject.toml", "setup.py", "requirements.txt")
PROBES_BY_PROGRAM = {
    "python3": RegistryProbe(
        _PYTHON_MANIFESTS,
        "pip3?|poetry|pdm|hatch|tox|nox",
        "python3 -m pip --version || { python3 -m venv env && PATH=$PWD/env/bin:$PATH; }; "
        "python3 -m pip download --no-cache-dir --no-deps --retries 0 --only-binary :all: six",
    ),
    "uv": RegistryProbe(("uv.lock",), "uvx?", "uv pip install --no-cache --no-deps --no-build --target packages six"),
    "npm": RegistryProbe(
        ("package.json",), "p?np[mx]|bun", "npm pack --cache cache --fetch-retries 0 --no-update-notifier ms"
    ),
    "yarn": RegistryProbe(("yarn.lock",), "yarn", "echo {} > package.json && YARN_CACHE_FOLDER=cache yarn add ms"),
    "cargo": RegistryProbe(
        ("Cargo.toml",), "cargo", "cargo init --vcs none --name probe && cargo add itoa && cargo fetch"
    ),
    "go": RegistryProbe(
        ("go.mod",),
        "go(:| get| mod| test| build)",
        "GOFLAGS=-modcacherw GOPATH=$PWD/go go mod download rsc.io/quote@latest",
    ),
    "gem": RegistryProbe(("Gemfile",), "gem|bundle", "gem fetch rake"),
}
