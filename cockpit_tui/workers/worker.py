"""One entry in the worker pool, and the state that it shares with the other workers of its account."""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

from cockpit_tui.records.config import WorkerConfig
from cockpit_tui.records.dispatch import Fault
from cockpit_tui.records.quota import QuotaWindow, list_current_windows, merge_quota_windows
from cockpit_tui.records.rows import Dispatch, WorkerState
from cockpit_tui.workers.agent import AgentCapabilities, create_agent
from cockpit_tui.workers.backoff import Backoff


@dataclass(eq=False)
class AccountState:
    """What the workers with the same `account` share. A worker without one has its own."""

    workers: list[Worker] = field(default_factory=list)
    busy_seats: set[int] = field(default_factory=set)
    backoff: Backoff = field(default_factory=Backoff)
    quota: list[QuotaWindow] = field(default_factory=list)
    metered_payer: str = ""
    login_mtimes: list[float] = field(default_factory=list)
    """Those of the login files at the latest fault."""


class Worker:
    def __init__(self, config: WorkerConfig, root: Path, account: AccountState | None = None) -> None:
        self.config, self.name = config, config.name
        self.agent = create_agent(config, root)
        self.capabilities = self._resolve_capabilities()
        self.account = account or AccountState()
        self.account.workers.append(self)
        self.account.metered_payer = self.account.metered_payer or self.capabilities.metered_payer
        self.busy_seats = self.account.busy_seats
        self.model_identity = f"{config.agent}:{config.model or (config.name if config.command else 'default')}"
        self.identity = f"{self.model_identity}@{config.effort}" if config.effort else self.model_identity
        """The key of the worker's history."""
        error = self.capabilities.configuration_error
        self._model_backoff = Backoff(Fault(kind="misconfigured", message=error) if error else None)
        """The backoff for faults that do not affect the account's other workers."""

    @property
    def payer(self) -> str:
        return self.account.metered_payer or self.capabilities.payer

    @property
    def is_metered(self) -> bool | None:
        """Whether the next dispatch is billed by use, or None if that is unknown."""
        return bool(self.account.metered_payer) or self.capabilities.is_metered

    @property
    def _latest_backoff(self) -> Backoff:
        return max(self.account.backoff, self._model_backoff, key=lambda backoff: backoff.end_time)

    @property
    def fault(self) -> Fault | None:
        """The fault whose backoff ends last, until a later dispatch ends without one."""
        return self._latest_backoff.fault

    @property
    def unavailable_since(self) -> float:
        return self._latest_backoff.start_time

    @property
    def is_misconfigured(self) -> bool:
        """Whether the worker is misconfigured, which no backoff can fix."""
        return self.fault is not None and self.fault.kind == "misconfigured"

    @property
    def is_available(self) -> bool:
        """Whether the worker can accept a dispatch. A change to a login file ends the backoff of a login fault."""
        account, fault = self.account, self.account.backoff.fault
        if fault and fault.kind == "login" and (login_mtimes := self._read_login_mtimes()) != account.login_mtimes:
            account.login_mtimes, account.quota = login_mtimes, []
            for worker in account.workers:  # the new login may have a different payer
                worker.capabilities = worker._resolve_capabilities()
            account.backoff.fault = fault.model_copy(update={"until": time.time()})
        return not self._latest_backoff.is_active

    @property
    def is_on_standby(self) -> bool:
        """Whether the worker is a `fallback`, and the models of its account's other workers are all available."""
        if not self.config.fallback:
            return False
        return not any(worker._model_backoff.is_active for worker in self.account.workers)

    @property
    def has_low_quota(self) -> bool:
        return any(window.is_low for window in list_current_windows(self.account.quota))

    @property
    def next_free_seat(self) -> int | None:
        """The index of a free seat, or None. After a fault, only one seat is used until the account has recovered."""
        if self.account.backoff.fault and self.busy_seats:
            return None
        return next((seat for seat in range(self.config.count) if seat not in self.busy_seats), None)

    def record_dispatch(self, dispatch: Dispatch) -> None:
        """Update the payer, the quota and the backoff from the closed `dispatch`."""
        self.update_payer(dispatch)
        self.account.quota = merge_quota_windows(self.account.quota, dispatch.usage.quota)
        if dispatch.outcome and dispatch.outcome.fault:
            self.start_backoff(dispatch.outcome.fault)
        else:
            self.reset_backoff()

    def update_payer(self, dispatch: Dispatch) -> None:
        """Adopt the metered payer that `dispatch` reported, until a later dispatch is covered by the subscription."""
        if dispatch.usage.metered_payer:
            self.account.metered_payer = dispatch.usage.metered_payer
        elif dispatch.metered and dispatch.outcome and dispatch.outcome.has_reached_allowance:
            self.account.metered_payer = ""  # it spent no budget, so another allowance would stop it again without end
        elif dispatch.metered and dispatch.status == "done":  # one that started before the change proves nothing
            self.account.metered_payer = self.capabilities.metered_payer

    def start_backoff(self, fault: Fault) -> None:
        """Back off the account or, if `fault` affects only this worker's model or config, the worker."""
        if fault.kind == "misconfigured" or (fault.is_model_specific and len(self.account.workers) > 1):
            self._model_backoff.record_fault(fault)
        else:
            self.account.backoff.record_fault(fault)
            self.account.login_mtimes = self._read_login_mtimes()

    def reset_backoff(self) -> None:
        """Clear the faults after a dispatch has ended without one."""
        if self.is_available:
            self.account.backoff.record_success()
            self._model_backoff.record_success()

    def build_state(self, run: str) -> WorkerState:
        """Return the worker's current state as a row of the run with the key `run`."""
        state = WorkerState(
            run=run,
            key=self.name,
            identity=self.identity,
            vendor=self.capabilities.vendor,
            payer=self.payer,
            roles=self.config.roles,
            tier=self.config.tier,
            seats=self.config.count,
            account=self.config.account,
            quota=self.account.quota,
        )
        if fault := self.fault:
            state.status = "out" if fault.kind in ("login", "misconfigured") else "resting"
            state.fault_kind, state.detail, state.until = fault.kind, fault.message, fault.until
            state.is_fault_model_specific = fault.is_model_specific
        return state

    def restore_state(self, state: WorkerState) -> None:
        """Adopt the quota, and continue the backoff, that an earlier process stored in `state`."""
        self.account.quota = merge_quota_windows(state.quota, self.account.quota)
        if state.status == "resting" and (state.until or 0) > max(time.time(), self._latest_backoff.end_time):
            kind, is_model_specific = state.fault_kind or "rate limit", state.is_fault_model_specific
            self.start_backoff(
                Fault(kind=kind, message=state.detail, until=state.until, is_model_specific=is_model_specific)
            )

    def _resolve_capabilities(self) -> AgentCapabilities:
        """Return the adapter's capabilities, overridden by the values that the worker's config sets."""
        config, defaults = self.config, self.agent.get_capabilities()
        return replace(
            defaults,
            vendor=config.vendor or defaults.vendor,
            context_window=config.context_window or defaults.context_window,
            supports_images=defaults.supports_images if config.images is None else config.images,
        )

    def _read_login_mtimes(self) -> list[float]:
        mtimes = []
        for path in self.capabilities.login_files:
            with suppress(OSError):
                mtimes.append(path.stat().st_mtime)
        return mtimes


def create_workers(configs: Iterable[WorkerConfig], root: Path) -> dict[str, Worker]:
    """Return a worker for each of `configs`, by name. `root` is the repository root."""
    accounts: dict[str, AccountState] = defaultdict(AccountState)
    return {config.name: Worker(config, root, accounts[config.account or config.name]) for config in configs}


def list_seat_owners(workers: Iterable[Worker]) -> list[Worker]:
    """Return one of `workers` for each account, so that shared seats are counted once."""
    return list({worker.account: worker for worker in workers}.values())
