"""Each vendor's login file, the command that refreshes it, and a seat's version of it without the refresh token."""

import asyncio
import base64
import hashlib
import json
import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

from cockpit_tui.workers.vendors.oauth_login import AccessToken, OAuthLogin, RefreshCommand
from cockpit_tui.workers.vendors.refresh_process import REQUEST_ID
from cockpit_tui.workers.vendors.token_endpoint import PLACEHOLDER_REFRESH_TOKEN

KEYCHAIN_CACHE_SECONDS = 10
CODEX_EARLY_REFRESH_SECONDS = 600
CODEX_POLL_INTERVAL_SECONDS = 15


class ClaudeLogin(OAuthLogin):
    """Claude Code has a fixed token endpoint, but it reads its login file again when that is replaced."""

    _keychain_content: dict[str, Any] | None = None
    _keychain_read_time = 0.0

    def parse_access_token(self, content: dict[str, Any]) -> AccessToken:
        oauth = content["claudeAiOauth"]
        return AccessToken(str(oauth["accessToken"]), oauth["expiresAt"] / 1000 if oauth.get("expiresAt") else None)

    def build_refresh_command(self, *, is_forced: bool) -> RefreshCommand:
        arguments = [
            *("-p", "--verbose", "--input-format", "stream-json", "--output-format", "stream-json"),
            *("--no-session-persistence", "--strict-mcp-config", "--settings", '{"disableAllHooks": true}'),
        ]
        # It refreshes an expiring token at startup, and a rejected one when this request fails.
        request = {"type": "control_request", "request_id": REQUEST_ID, "request": {"subtype": "get_usage"}}
        return RefreshCommand(arguments, {"DISABLE_AUTOUPDATER": "1"}, [request])

    def read_content(self, *, allow_cached: bool = True) -> dict[str, Any]:
        if sys.platform == "darwin":
            is_stale = time.monotonic() - self._keychain_read_time > KEYCHAIN_CACHE_SECONDS
            if self._keychain_content is None or (self._keychain_content and (is_stale or not allow_cached)):
                self._keychain_content, self._keychain_read_time = self._read_keychain(), time.monotonic()
        return self._keychain_content or super().read_content()

    def build_seat_content(self) -> dict[str, Any]:
        oauth = self.read_content().get("claudeAiOauth")
        if not isinstance(oauth, dict):
            return {}
        return {"claudeAiOauth": {key: value for key, value in oauth.items() if not key.startswith("refreshToken")}}

    def _read_keychain(self) -> dict[str, Any]:
        """Read the login from the macOS Keychain with `security`, as Claude Code does, so the entry allows it."""
        directory = self._env.get("CLAUDE_CONFIG_DIR", "")
        suffix = f"-{hashlib.sha256(directory.encode()).hexdigest()[:8]}" if directory else ""
        argv = ["security", "find-generic-password", "-w", "-s", f"Claude Code-credentials{suffix}"]
        with suppress(OSError, ValueError, TypeError, subprocess.SubprocessError):
            output = subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, timeout=5, check=True).stdout
            return dict(json.loads(output))
        return {}


class CodexLogin(OAuthLogin):
    """A seat's Codex refreshes at the dispatch's `TokenEndpoint`."""

    def parse_access_token(self, content: dict[str, Any]) -> AccessToken:
        value, expiry_time = str(content["tokens"]["access_token"]), None
        with suppress(LookupError, TypeError, ValueError):
            expiry_time = float(json.loads(base64.urlsafe_b64decode(value.split(".")[1] + "=="))["exp"])
        return AccessToken(value, expiry_time)

    def build_refresh_command(self, *, is_forced: bool) -> RefreshCommand:
        requests: list[dict[str, Any]] = [
            {"id": 1, "method": "initialize", "params": {"clientInfo": {"name": "cockpit", "version": "1"}}},
            {"method": "initialized"},
            {"id": REQUEST_ID, "method": "getAuthStatus", "params": {"refreshToken": is_forced}},
        ]
        return RefreshCommand(["app-server"], {"CODEX_HOME": str(self.path.parent)}, requests)

    async def refresh_early(self) -> None:
        """Until cancelled, refresh before the user's own Codex would, because it has no lock between processes."""
        while True:
            token = self.read_access_token()
            if token and token.expiry_time and token.expiry_time - time.time() < CODEX_EARLY_REFRESH_SECONDS:
                await self.get_access_token(rejected_token=token.value)
            await asyncio.sleep(CODEX_POLL_INTERVAL_SECONDS)

    def build_seat_content(self) -> dict[str, Any]:
        content = self.read_content()
        if isinstance(content.get("tokens"), dict):
            content["tokens"]["refresh_token"] = PLACEHOLDER_REFRESH_TOKEN
        return content


class GeminiLogin(OAuthLogin):
    """Gemini CLI reads its login only at startup, so a seat gets credentials that name its `TokenEndpoint`."""

    def parse_access_token(self, content: dict[str, Any]) -> AccessToken:
        if content.get("type", "authorized_user") != "authorized_user":
            raise ValueError("Gemini CLI stores no access token for this type of credentials.")
        if "access_token" not in content and "refresh_token" in content:
            return AccessToken("", expiry_time=1)
        expiry_date = content.get("expiry_date")
        return AccessToken(str(content["access_token"]), expiry_date / 1000 if expiry_date else None)

    def build_refresh_command(self, *, is_forced: bool) -> RefreshCommand:
        env = dict.fromkeys(["GOOGLE_GENAI_USE_GCA", "GEMINI_CLI_NO_RELAUNCH", "NO_BROWSER"], "true")
        env |= {"GEMINI_CLI_HOME": str(self.path.parent.parent), "GEMINI_SANDBOX": "false"}
        return RefreshCommand(["--list-extensions"], env, [])  # it authenticates before it handles this option

    @staticmethod
    def build_seat_content(token_url: str) -> dict[str, Any]:
        credentials = {"type": "external_account_authorized_user", "client_id": "cockpit", "client_secret": "none"}
        return credentials | {"refresh_token": PLACEHOLDER_REFRESH_TOKEN, "token_url": token_url}
