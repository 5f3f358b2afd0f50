"""The state that the seat requests of a stacked task share."""

import asyncio
from dataclasses import dataclass, field
from typing import Any, Literal


class SeatRequestWithdrawnError(Exception):
    """Stacked work gets no seat: a snapshot under it has been rejected, or no suitable worker may do stacked work."""


@dataclass(eq=False)
class Speculation:
    """The assumption that unmerged tasks will land. While it is `open`, its requests get only spare seats."""

    keeps_review_seat: bool
    """Whether its work must leave one seat for reviews, which the unmerged tasks need in order to land."""
    state: Literal["open", "confirmed", "invalidated"] = "open"
    seat_futures: list[asyncio.Future[Any]] = field(default_factory=list)
    """Those of the requests that were queued while it was `open`."""

    def resolve_state(self, state: Literal["confirmed", "invalidated"]) -> None:
        """Set `state`, and resolve each waiting request with None, so that it is queued again or fails."""
        self.state = state
        for future in self.seat_futures:
            if not future.done():
                future.set_result(None)
