"""Installation of the real agents in a scratch directory, and their worker configs for a scripted server."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from vendor_server import VendorServer

PACKAGE_VERSIONS = {
    "@anthropic-ai/claude-code": "2.1.361",
    "@openai/codex": "0.182.0",
    "@google/gemini-cli": "0.72.0",
    "opencode-ai": "1.19.6",
}
PACKAGE_SPECS = [f"{name}@{version}" for name, version in PACKAGE_VERSIONS.items()]
MIN_NODE_VERSION = 26
NODE_INFO_EXPRESSION = "JSON.stringify([process.versions.node, process.execPath])"
VENDOR_CLIS = ("claude", "codex", "gemini")
AGENT_NAMES = (*VENDOR_CLIS, "opencode")
DUMMY_API_KEY = "dummy-key-0123456789"
ALLOWED_PROGRAMS = "sh bash env git cat cp mv rm ls mkdir touch true sleep grep sed head tail uname setsid mktemp"


def find_node_executable():
    """Return the executable behind `node` on PATH, which may be a shim, or None if it is missing or too old."""
    if not shutil.which("node"):
        return None
    version, executable = json.loads(subprocess.check_output(["node", "-p", NODE_INFO_EXPRESSION]))
    return Path(executable) if int(version.split(".")[0]) >= MIN_NODE_VERSION else None


def install_agents(scratch_directory):
    """Install `PACKAGE_SPECS` under `scratch_directory` if necessary, and return the directory of the executables."""
    prefix = scratch_directory / "agents"
    stamp_path = prefix / "installed"
    if not stamp_path.exists() or stamp_path.read_text().split() != PACKAGE_SPECS:
        subprocess.check_call(["npm", "install", "--prefix", prefix, "--no-fund", "--no-audit", *PACKAGE_SPECS])
        stamp_path.write_text(" ".join(PACKAGE_SPECS))
    return prefix / "node_modules" / ".bin"


def isolate_environment(temp_directory, node_executable, agent_bin_directory):
    """Give this process a new HOME, a dummy key, and a PATH whose only agents are those in `agent_bin_directory`.

    An agent's requests to its vendor go to a proxy on loopback, which refuses them.
    """
    programs_directory, home_directory = temp_directory / "programs", temp_directory / "home"
    programs_directory.mkdir()
    home_directory.mkdir()
    (programs_directory / "node").symlink_to(node_executable)
    for executable in filter(None, map(shutil.which, ALLOWED_PROGRAMS.split())):
        (programs_directory / Path(executable).name).symlink_to(executable)
    proxy_url = VendorServer().url
    os.environ.clear()
    os.environ.update(
        HOME=str(home_directory),
        PATH=os.pathsep.join(map(str, [agent_bin_directory, programs_directory, Path(sys.executable).parent])),
        LANG="C.UTF-8",
        GIT_CONFIG_NOSYSTEM="1",
        HTTPS_PROXY=proxy_url,
        NO_PROXY="127.0.0.1",
        DUMMY_KEY=DUMMY_API_KEY,
    )


def make_real_worker(agent_name, server, **settings):
    """Return the config of a worker that runs the real `agent_name` against the scripted `server`."""
    provider = {"anthropic": {"options": {"baseURL": f"{server.url}/v1", "apiKey": "{env:DUMMY_KEY}"}}}
    offline_env = dict.fromkeys(["OPENCODE_DISABLE_MODELS_FETCH", "OPENCODE_DISABLE_DEFAULT_PLUGINS"], "true")
    agent_settings = {
        "claude": {"agent": "claude-code", "api_base": server.url},
        "codex": {"agent": "codex", "api_base": f"{server.url}/v1"},
        "gemini": {"agent": "gemini", "api_base": server.url, "model": "gemini-3.8-flash"},
        "opencode": {
            "agent": "acp",
            "command": ["opencode", "acp"],
            "model": "anthropic/claude-sonnet-5",
            "env": offline_env | {"OPENCODE_CONFIG_CONTENT": json.dumps({"provider": provider})},
        },
    }
    return {"name": agent_name, "api_key_env": "DUMMY_KEY", **agent_settings[agent_name], **settings}
