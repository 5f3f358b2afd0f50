"""The sources of the network allowlist, and the directories that a command sees."""

from pathlib import Path

import pytest

from cockpit_tui.process import layout
from cockpit_tui.process.named_hosts import find_hosts_in_files, find_hosts_in_variables
from cockpit_tui.process.registries import RegistrySettings
from cockpit_tui.process.sandbox import Sandbox
from cockpit_tui.records.config import Config, WorkerConfig, validate_host_entry
from cockpit_tui.workers.api_hosts import list_api_hosts


@pytest.mark.parametrize(
    ("variables", "expected_hosts"),
    [
        ({"DATABASE_URL": "postgresql+psycopg://app:p@ss@db.test/app"}, {"db.test:5432"}),
        ({"STORE": "mongodb://a.test:1,b.test:2/app"}, {"a.test:1", "b.test:2"}),
        ({"CACHE": "127.0.0.1:6380"}, {"localhost:6380"}),
        ({"API_URL": "http://[::1]:8000/v1"}, {"localhost:8000"}),
        ({"PGHOST": "db.test"}, {"db.test:5432"}),
        ({"DB_HOST": "db.test", "DB_PORT": "6543"}, {"db.test:6543", "localhost:6543"}),
        ({"DOCKER_HOST": "unix:///run/example.sock"}, {"/run/example.sock"}),
        ({"DB_WEBHOOK_URL": "https://hooks.test/a", "SENTRY_DSN": "https://key@errors.test/2"}, set()),
        ({"SMTP_HOST": "mail.test", "API_URL": "https://api.test:8443"}, set()),
    ],
)
def test_variables_name_only_loopback_ports_sockets_and_databases(variables, expected_hosts):
    assert set(find_hosts_in_variables(variables)) == expected_hosts


@pytest.mark.parametrize(
    "text", ["export REDIS_URL='redis://cache.test'\n# OLD=redis://old.test\n", '{"a": 1, "url": "redis://cache.test"}']
)
def test_copy_file_names_its_database(tmp_path, text):
    (tmp_path / "settings").write_text(text)
    assert find_hosts_in_files([tmp_path]) == ["cache.test:6379"]


def test_registry_settings_name_their_registries_and_not_their_proxy():
    settings = RegistrySettings({"GOPROXY": "https://go.test"}, {".npmrc": "registry=https://npm.test\nproxy=http://p"})
    assert sorted(settings.list_hosts()) == ["go.test:443", "npm.test:443"]


@pytest.mark.parametrize("entry", ["", "https://a.test", "a.test:0", "a.test:70000", "*", "a b", "a.test\n"])
def test_malformed_host_entry_is_rejected(entry):
    with pytest.raises(ValueError, match="is not HOST"):
        validate_host_entry(entry)


def test_agent_gets_only_its_own_vendors_hosts(tmp_path):
    hosts = list_api_hosts(WorkerConfig(name="a", agent="codex"), {}, tmp_path)
    assert "api.openai.com:443" in hosts and "api.anthropic.com:443" not in hosts


def test_api_base_replaces_the_vendors_hosts(tmp_path):
    config = WorkerConfig(name="a", agent="codex", api_base="https://gateway.test/v1")
    assert list_api_hosts(config, {}, tmp_path) == ["gateway.test:443"]


def test_agents_own_settings_name_its_api(tmp_path):
    (tmp_path / ".codex").mkdir()
    (tmp_path / ".codex/config.toml").write_text('[model_providers.own]\nbase_url = "http://models.test:8000/v1"\n')
    assert "models.test:8000" in list_api_hosts(WorkerConfig(name="a", agent="codex"), {}, tmp_path)


def test_checkouts_directory_has_no_hidden_component(tmp_path):
    directory = layout.prepare_checkouts_directory(tmp_path / ".state")
    assert "/." not in str(directory) and layout.prepare_checkouts_directory(tmp_path / ".state") == directory


def test_released_checkout_is_kept_only_while_its_lease_is_open(tmp_path):
    for name in ("agent-1/lease", "agent-2/index"):
        (tmp_path / ".state/checkouts" / name).parent.mkdir(parents=True)
        (tmp_path / ".state/checkouts" / name).touch()
    [lease_path] = layout.prepare_checkouts_directory(tmp_path / ".state").glob("*/*")
    assert lease_path.name == "lease"
    lease_path.unlink()
    assert list(layout.prepare_checkouts_directory(tmp_path / ".state").iterdir()) == []


@pytest.fixture
def build_spec(tmp_path):
    def build_process_spec(**sandbox_settings):
        config = Config.model_validate({"sandbox": sandbox_settings})
        sandbox = Sandbox(
            config, tmp_path / "a/repo", private_paths=[], shared_paths=[], cache_root=tmp_path / "caches"
        )
        (tmp_path / "pool/check-1/files").mkdir(parents=True)
        return sandbox.build_process_spec(["true"], tmp_path / "pool/check-1/files", tmp_path / "pool/tmp", "check")

    return build_process_spec


def test_command_gets_a_short_tmpdir_and_no_terminal_variables(build_spec):
    env = build_spec().env
    assert len(env["TMPDIR"]) <= 30 and env.keys().isdisjoint(["NO_COLOR", "TERM"])


@pytest.mark.parametrize("path", ["../common", "../../shared/data"])
def test_relative_path_to_a_readable_sibling_resolves(build_spec, tmp_path, path):
    (tmp_path / "a/repo").mkdir(parents=True)
    (tmp_path / "a/repo" / path).resolve().mkdir(parents=True)
    assert Path(build_spec(readable=[path]).cwd, path).samefile(tmp_path / "a/repo" / path)


def test_users_browser_download_is_in_the_commands_cache(build_spec):
    (Path.home() / ".cache/ms-playwright/chromium-1").mkdir(parents=True)
    spec = build_spec()
    assert Path(spec.env["XDG_CACHE_HOME"], "ms-playwright/chromium-1").is_dir()
    assert str(Path.home() / ".cache/ms-playwright") in spec.read
