"""Doing the same thing to several nodes or clusters at once."""

from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def for_each(action: Callable[[Item], Result], items: Sequence[Item], at_once: int = 32) -> list[Result]:
    """The results in order, or the first item's error."""
    if len(items) <= 1:
        return [action(item) for item in items]
    from concurrent.futures import ThreadPoolExecutor

    pool = ThreadPoolExecutor(at_once)
    try:
        results = [pool.submit(action, item) for item in items]
        for result in results:
            result.exception()  # let all of them end, so that a failure leaves no work going on
        return [result.result() for result in results]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
