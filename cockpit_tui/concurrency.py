"""Asyncio helpers that never leave a task running after a cancellation or a failure."""

import asyncio
from collections.abc import Awaitable
from contextlib import suppress


async def await_shielded[T](awaitable: Awaitable[T]) -> T:
    """Await `awaitable`, and defer any cancellation until it has completed."""
    task = asyncio.ensure_future(awaitable)
    try:
        return await asyncio.shield(task)
    except asyncio.CancelledError:
        while not task.done():
            with suppress(asyncio.CancelledError):
                await asyncio.wait([task])
        if not task.cancelled():
            task.exception()  # marks the exception as retrieved, since the caller gets the cancellation instead
        raise


async def gather_results[T](*awaitables: Awaitable[T]) -> list[T]:
    """Run `awaitables` concurrently, and return their results. The first exception is raised once all have ended."""
    results = await asyncio.gather(*awaitables, return_exceptions=True)
    values = []
    for result in results:
        if isinstance(result, BaseException):
            raise result
        values.append(result)
    return values
