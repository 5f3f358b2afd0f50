"""Signing commits with the user's key as they leave a run's branch. A run never signs, so no prompt can block it."""

import asyncio
import os
import signal
import subprocess
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import batched

from cockpit_tui.records.errors import UserError
from cockpit_tui.records.text import strip_control_characters
from cockpit_tui.repo.object_store import GitObjectStore

UNATTENDED_TIMEOUT_SECONDS = 20
_LOG_FIELDS = ("%H", "%T", "%P", "%an", "%ae", "%ad", "%B")


@dataclass(frozen=True)
class _CommitContent:
    """The fields that a commit shares with its signed copy."""

    tree: str
    parents: tuple[str, ...]
    author_name: str
    author_email: str
    author_date: str
    message: str


async def is_signing_enabled(object_store: GitObjectStore) -> bool:
    git = object_store.repository.git
    return await git("config", "--type=bool", "--default=false", "commit.gpgSign") == "true"


async def sign_commits(
    object_store: GitObjectStore, tip: str, published_commits: list[str], *, can_prompt: bool = False
) -> str:
    """Return a copy of `tip` in which every commit is signed, or `tip` if `commit.gpgSign` is off.

    The history of `published_commits` keeps its ids, and a signed copy that it already has is reused. So pass the
    run's base and the branch to update. With `can_prompt`, the signing program may use the terminal for as long as
    it needs. Raises `UserError` if it fails.
    """
    if not await is_signing_enabled(object_store):
        return tip
    copies = await copy_commits(object_store, tip, published_commits, sign=True, can_prompt=can_prompt)
    return copies.get(tip, tip)


async def copy_commits(
    object_store: GitObjectStore,
    tip: str,
    published_commits: list[str],
    *,
    sign: bool = False,
    can_prompt: bool = False,
) -> dict[str, str]:
    """Map each unpublished commit of `tip` to its copy in the history of `published_commits`, or else to a new copy.

    Without `sign`, only a commit whose parent was replaced gets a new copy.
    """
    commits = await _read_commits(object_store, tip, "--not", *published_commits)
    if not commits:
        return {}
    oldest_parents = next(iter(commits.values())).parents[:1]
    candidates = await _read_commits(object_store, *published_commits, "--not", *oldest_parents)
    published_ids = {content: commit for commit, content in candidates.items()}
    copies: dict[str, str] = {}
    for commit, original in commits.items():
        content = replace(original, parents=tuple(copies.get(parent, parent) for parent in original.parents))
        if content in published_ids:
            copies[commit] = published_ids[content]
        elif sign or content != original:
            copies[commit] = await _create_commit(object_store, content, sign=sign, can_prompt=can_prompt)
    return copies


async def _read_commits(object_store: GitObjectStore, *revisions: str) -> dict[str, _CommitContent]:
    """Return the commits of `revisions` by id, parents first."""
    options = ("-z", "--topo-order", "--reverse", "--date=raw", f"--format={'%x00'.join(_LOG_FIELDS)}")
    fields = await object_store.git.get_output_entries("log", *options, *revisions, "--")
    return {
        commit: _CommitContent(tree, tuple(parents.split()), *metadata)
        for commit, tree, parents, *metadata in batched(fields, len(_LOG_FIELDS), strict=True)
    }


async def _create_commit(object_store: GitObjectStore, content: _CommitContent, *, sign: bool, can_prompt: bool) -> str:
    """Write `content` with the user's git config, which has the signing key and program."""
    git = object_store.repository.git
    env = {
        **object_store.identity_environment,
        **git.env,
        "GIT_AUTHOR_NAME": content.author_name,
        "GIT_AUTHOR_EMAIL": content.author_email,
        "GIT_AUTHOR_DATE": f"@{content.author_date}",
    }
    if not can_prompt:
        env.pop("GPG_TTY", None)  # pinentry would draw over the control room
    process = await asyncio.create_subprocess_exec(
        *("git", "-c", "i18n.commitEncoding=UTF-8", "commit-tree", "--gpg-sign" if sign else "--no-gpg-sign"),
        *(content.tree, *(f"-p{parent}" for parent in content.parents)),
        cwd=git.working_directory,
        env=env,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        start_new_session=not can_prompt,
    )
    try:
        async with asyncio.timeout(None if can_prompt else UNATTENDED_TIMEOUT_SECONDS):
            stdout, stderr = await process.communicate(os.fsencode(content.message))
    except TimeoutError:
        raise UserError(
            f"Nothing was changed, because your signing program did not finish in {UNATTENDED_TIMEOUT_SECONDS} s. "
            "Unlock your key, or run the command in a terminal where the program can prompt."
        ) from None
    finally:
        if process.returncode is None:
            with suppress(ProcessLookupError):
                (os.kill if can_prompt else os.killpg)(process.pid, signal.SIGKILL)
            await process.wait()
    if process.returncode:
        details = strip_control_characters(stderr.decode(errors="replace")).strip()
        raise UserError(f"Nothing was changed, because commit.gpgSign is on and git cannot sign a commit:\n{details}")
    return stdout.decode().strip()
