"""Selection of the account that pays for an agent."""

import os
from dataclasses import dataclass, field

from cockpit_tui.process.sandbox import get_environment_variables
from cockpit_tui.records.config import WorkerConfig


@dataclass(frozen=True)
class ProgramSpec:
    """The constant properties of one agent program."""

    name: str
    executable: str
    install_hint: str
    login_hint: str
    minimum_version: str = ""
    vendor: str = ""
    context_window: int = 128_000
    supports_images: bool = True
    reads_agents_md: bool = False
    api_key_variables: dict[str, str] = field(default_factory=dict)
    """A mapping from each conventional API key variable to the variable from which the program reads that key."""
    base_url_variable: str = ""
    """The variable that contains the URL of the server for such a key."""
    conversation_patterns: tuple[str, ...] = ()
    config_directory_variable: str = ""
    """The variable that overrides the program's config directory."""


@dataclass(frozen=True)
class Account:
    payer: str
    authentication_hint: str
    """The fix for an authentication failure."""
    is_metered: bool | None = True
    env: dict[str, str] = field(default_factory=dict)
    uses_user_login: bool = True
    """Whether this is the account that the user configured in the program. If not, that login is hidden from it."""
    is_logged_out: bool = False
    configuration_error: str | None = None


def select_account(config: WorkerConfig, program_spec: ProgramSpec, user_account: Account | None) -> Account:
    """Return the first that exists of: a key from `config`, `user_account`, and a key from Cockpit's environment."""
    configured_variables = get_environment_variables(config.pass_env) | config.env
    key_variables = program_spec.api_key_variables
    if variable := config.api_key_env or next(filter(configured_variables.get, key_variables), None):
        api_key = configured_variables.get(variable) or os.environ.get(variable, "")
        return _create_key_account(variable, api_key, program_spec, {})
    if user_account:
        return user_account
    if variable := next(filter(os.environ.get, key_variables), None):
        server_env = get_environment_variables([program_spec.base_url_variable])
        return _create_key_account(variable, os.environ[variable], program_spec, server_env)
    if config.api_base or configured_variables.get(program_spec.base_url_variable):
        hint = "Set `api_key_env` to the variable that has its API key."
        return Account("the operator of its server", hint, is_metered=None)
    payer = f"nobody yet: it is not logged in. {program_spec.login_hint}"
    return Account(payer, program_spec.login_hint, is_metered=None, is_logged_out=True)


def _create_key_account(variable: str, api_key: str, program_spec: ProgramSpec, server_env: dict[str, str]) -> Account:
    """Return an account for `api_key`, which is the value of the user's `variable`."""
    key_variables = program_spec.api_key_variables
    program_variable = key_variables.get(variable) or next(iter(key_variables.values()), variable)
    missing_key_error = f"its key ${variable} is not set. Export it, or remove `api_key_env` from its config."
    return Account(
        payer=f"the key in ${variable}",
        authentication_hint=f"Put a valid key in ${variable}, and start Cockpit again.",
        env={program_variable: api_key} | server_env,
        uses_user_login=False,
        configuration_error=None if api_key else missing_key_error,
    )
