"""The workspace: versions, the write queue, the change feed and search."""

import asyncio
import subprocess
import sys
from contextlib import aclosing
from functools import partial
from unicodedata import normalize

import pytest
from hypothesis import given
from hypothesis import strategies as st
from writers import WRITER_COUNT, run_concurrent_writers

from cockpit_tui.records.rows import Idea, Issue, Knowledge, Report, Run, Task
from cockpit_tui.workspace.store import Workspace
from cockpit_tui.workspace.transaction import Transaction, VersionConflictError


@pytest.fixture
async def workspace(tmp_path):
    async with Workspace(tmp_path) as workspace:
        yield workspace


async def test_update_from_a_stale_row_keeps_concurrent_changes(workspace):
    first = await workspace.add_row(Issue(run="r1", title="Old", body="a"))
    await workspace.update_row(first, title="New", body="b")
    last = await workspace.update_row(first, body=lambda body: body + "c")
    assert (last.title, last.body, last.version) == ("New", "bc", 3)


async def test_update_without_a_change_keeps_the_version(workspace):
    issue = await workspace.add_row(Issue(run="r1", title="Same"))
    assert (await workspace.update_row(issue, title="Same")).version == issue.version


async def test_update_of_an_unknown_field_raises_and_stores_nothing(workspace):
    issue = await workspace.add_row(Issue(run="r1", title="Old"))
    with pytest.raises(ValueError, match="Issue has no field titel"):
        await workspace.update_row(issue, body="New", titel="New")
    assert workspace.list_rows(Issue) == [issue]


async def test_key_with_a_surrogate_matches_no_row(workspace):
    await workspace.add_row(Issue(run="r1", title="Old"))
    assert workspace.find_row(Issue, "r1", "not text \udcff") is None


async def test_saving_a_stale_or_deleted_row_raises_a_version_conflict(workspace):
    first = await workspace.add_row(Idea(run="r1", title="Old"))
    save_edit = partial(Transaction.save_row_if_unchanged, row=first.model_copy(update={"body": "edited"}))
    updated = await workspace.update_row(first, body="concurrent")
    with pytest.raises(VersionConflictError) as conflict:
        await workspace.run_transaction(save_edit)
    assert conflict.value.current_row == updated == workspace.find_latest_row(Idea)
    await workspace.run_transaction(lambda transaction: transaction.delete_row(first))
    with pytest.raises(VersionConflictError) as conflict:
        await workspace.run_transaction(save_edit)
    assert conflict.value.current_row is None


async def test_adding_an_existing_key_keeps_the_first_row(workspace):
    for title in ("one", "one", "two"):
        await workspace.add_row(Idea(run="r1", key="k", title=title))
    assert [idea.title for idea in workspace.list_rows(Idea)] == ["one"]


async def test_report_gets_a_new_version_only_if_it_changed(workspace):
    for body in ("one", "one", "two"):
        await workspace.run_transaction(
            partial(Transaction.add_report_version, report=Report(run="r1", name="n", title="T", body=body))
        )
    assert [(report.number, report.body) for report in workspace.list_rows(Report)] == [(1, "one"), (2, "two")]


@given(st.lists(st.sampled_from(["commit", "raise", "cancel"]), max_size=30))
async def test_writes_of_a_commit_group_are_atomic_and_ordered(tmp_path_factory, outcomes):
    workspace = Workspace(tmp_path_factory.mktemp("group"))

    def add_idea(number, transaction):
        transaction.add_row(Idea(run="r1", title=str(number)))
        if outcomes[number] == "raise":
            raise KeyError(number)
        return number

    writes = [
        asyncio.ensure_future(workspace.run_transaction(partial(add_idea, number))) for number in range(len(outcomes))
    ]
    await asyncio.sleep(0)
    for write, outcome in zip(writes, outcomes, strict=True):
        if outcome == "cancel":
            write.cancel()
    results = await asyncio.gather(*writes, return_exceptions=True)
    await workspace.run_transaction(lambda _: None)
    stored_numbers, events = [int(idea.title) for idea in workspace.list_rows(Idea)], workspace.list_events_after(0)
    await workspace.close()
    assert stored_numbers == [number for number, outcome in enumerate(outcomes) if outcome != "raise"]
    assert len(events) == len(stored_numbers)
    result_types = {"commit": int, "raise": KeyError, "cancel": asyncio.CancelledError}
    assert list(map(type, results)) == [result_types[outcome] for outcome in outcomes]


async def test_eight_processes_create_and_write_one_workspace_and_lose_no_update(tmp_path):
    counts, total = run_concurrent_writers(tmp_path, 25), WRITER_COUNT * 25
    workspace = Workspace(tmp_path)
    run = workspace.find_latest_row(Run)
    edits = [line for note in workspace.list_rows(Knowledge) for line in note.body.split()]
    assert run.dispatch_count == run.cost_usd == total
    assert workspace.count_rows(Task, status="done") == workspace.count_rows(Idea) == total
    assert [report.number for report in workspace.list_rows(Report)] == list(range(1, total + 1))
    assert len(edits) == len(set(edits)) == counts["saves"] - counts["conflicts"] > 0
    await workspace.close()


WRITER_SCRIPT = """
import asyncio, pathlib, sys
from cockpit_tui.records.rows import Issue
from cockpit_tui.workspace.store import Workspace

async def main():
    workspace = Workspace(pathlib.Path(sys.argv[1]))
    issue = await workspace.update_row(await workspace.add_row(Issue(run="r1", title="New")), status="closed")
    await workspace.run_transaction(lambda transaction: transaction.delete_row(issue))
    await workspace.close()

asyncio.run(main())
"""


async def test_change_feed_yields_each_event_of_another_process_once_and_in_order(workspace):
    await workspace.add_row(Idea(run="r1", title="Before"))
    received_events = []
    async with asyncio.timeout(120), aclosing(workspace.watch_events(workspace.get_latest_event_id())) as event_batches:
        with subprocess.Popen([sys.executable, "-c", WRITER_SCRIPT, workspace.directory]):
            while len(received_events) < 3:
                received_events += [(event.table, event.status) for event in await anext(event_batches)]
    assert received_events == [("issues", "open"), ("issues", "closed"), ("issues", "deleted")]


BODIES_BY_KEY = {
    "auth": "Token login needs a refresh_token",
    "korean": "로그인 토큰 갱신",
    "french": normalize("NFD", "ÉTÉ au café"),
    "symbols": 'a "quoted" NEAR(x) 100% [^b] *? -- c:\\d',
}
EXPECTED_KEYS_BY_QUERY = {
    "LOGIN token": "auth", "resh_tok": "auth", "login missing": "", "로그인": "korean", "토큰": "korean",
    "Café": "french", "ét": "french", '"quoted': "symbols", "NEAR(x)": "symbols", "%": "symbols", "*?": "symbols",
    "[^": "symbols", "b]": "symbols", "--": "symbols", "\\": "symbols", "?*": "", "title:auth": "", "' OR 1": "",
    "re\0fresh\udcff": "auth", "갱 " * 2000: "korean",
}  # fmt: skip


async def test_search_matches_terms_literally_in_any_case_and_script(workspace):
    for key, body in BODIES_BY_KEY.items():
        await workspace.add_row(Knowledge(run="r1", key=key, title="", body=body))
    keys_by_query = {
        query: "".join(hit.key for hit in workspace.search_entries(query)) for query in EXPECTED_KEYS_BY_QUERY
    }
    assert keys_by_query == EXPECTED_KEYS_BY_QUERY


def search_tables(workspace, query, **filters):
    return [hit.table for hit in workspace.search_entries(query, **filters)]


@pytest.mark.parametrize(
    ("filters", "expected_tables"),
    [
        ({}, ["issues", "ideas"]),
        ({"limit": 1}, ["issues"]),
        ({"run": "r1"}, ["ideas"]),
        ({"row_types": [Idea]}, ["ideas"]),
    ],
    ids=["no filter", "limit", "run", "row_types"],
)
async def test_search_returns_the_newest_matches_first(workspace, filters, expected_tables):
    await workspace.add_row(Idea(run="r1", title="cache"))
    await workspace.add_row(Issue(run="r2", title="cache"))
    assert search_tables(workspace, "cache", **filters) == expected_tables


async def test_search_index_follows_updates_and_deletions(workspace):
    idea = await workspace.add_row(Idea(run="r1", title="cache"))
    issue = await workspace.add_row(Issue(run="r2", title="cache"))
    await workspace.update_row(idea, title="queue")
    await workspace.run_transaction(lambda transaction: transaction.delete_row(issue))
    assert (search_tables(workspace, "cache"), search_tables(workspace, "queue")) == ([], ["ideas"])


async def test_bulk_insert_numbers_indexes_and_announces_every_row(workspace):
    first = await workspace.add_row(Issue(run="r1", title="Earlier"))
    event_id = workspace.get_latest_event_id()
    issues = [Issue(run="r1", title=f"Finding {index:03}") for index in range(250)]
    stored = await workspace.run_transaction(lambda transaction: transaction.add_new_rows(issues))
    assert workspace.list_rows(Issue) == [first, *stored]
    assert [event.key for event in workspace.list_events_after(event_id)] == [f"i{number}" for number in range(2, 252)]
    assert [result.key for result in workspace.search_entries("finding 249")] == ["i251"]


async def test_bulk_update_skips_a_stale_row(workspace):
    stale, current = [await workspace.add_row(Issue(run="r1", title="Old")) for _ in range(2)]
    edited = await workspace.update_row(stale, title="Edited")
    event_id = workspace.get_latest_event_id()
    updates = [(issue, {"title": "New"}) for issue in (stale, current)]
    skipped, updated = await workspace.run_transaction(lambda transaction: transaction.update_unchanged_rows(updates))
    assert (skipped, updated.title, updated.version) == (None, "New", 2)
    assert workspace.list_rows(Issue) == [edited, updated]
    assert [event.key for event in workspace.list_events_after(event_id)] == [current.key]
    assert workspace.search_entries("Old") == []
