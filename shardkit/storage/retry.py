"""The one retry policy. A store says which failures are transient; this repeats them."""

import math
import random
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from typing import Any, Self, TypeVar

from shardkit.errors import StorageError, UsageError, warn
from shardkit.storage.concurrency_limit import ConcurrencyLimit
from shardkit.storage.per_process import PerProcess
from shardkit.threads import pause
from shardkit.units import format_duration, parse_duration

Result = TypeVar("Result")

RETRY_OPTIONS = ("timeout", "retry_for")

_FIRST_WAIT_SECONDS = 0.25
_LONGEST_WAIT_SECONDS = 60
_WARN_AFTER_SECONDS = 20
_jitter = random.SystemRandom()  # Leaves the program's seed alone, and differs after a fork.
_most_retry_seconds = ContextVar("most_retry_seconds", default=math.inf)


class GaveUpError(StorageError):
    """Transient failures went on for longer than the policy allows."""


class TransientError(Exception):
    """A failure that may not happen again. The message holds no secret."""

    progressed = False
    """Whether the request got somewhere first, and the next try carries on from there."""

    def __init__(
        self,
        problem: str,
        *,
        throttled: bool = False,
        retry_after: float | None = None,
        unreachable: bool = False,
        advice: str = "Check the address, and that the server runs.",
    ) -> None:
        """`advice` is for a server that is `unreachable` from the start."""
        super().__init__(problem)
        self.advice = advice
        self.throttled = throttled
        self.retry_after = retry_after
        self.unreachable = unreachable


def transient_status(status: int, retry_after: str | None, problem: str) -> TransientError | None:
    """Return the failure that an HTTP status stands for, if it is a transient one."""
    if status in (408, 429) or (status >= 500 and status not in (501, 505, 507)):
        seconds = _seconds_until(retry_after) if retry_after else None
        return TransientError(problem, throttled=status in (429, 503), retry_after=seconds)
    return None


@contextmanager
def giving_up_after(seconds: float) -> Iterator[None]:
    """Cut this thread's retries short, for a caller that has something to fall back on."""
    token = _most_retry_seconds.set(seconds)
    try:
        yield
    finally:
        _most_retry_seconds.reset(token)


def without_retry_options(options: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in RETRY_OPTIONS}


def _seconds_until(retry_after: str) -> float | None:
    try:
        if retry_after.replace(".", "", 1).strip().isdecimal():
            return float(retry_after)
        return max(0.0, parsedate_to_datetime(retry_after).timestamp() - time.time())
    except ValueError:
        return None


@dataclass(frozen=True, slots=True)
class RetryConfig:
    """All in seconds."""

    timeout: float = 30
    """How long a request may be silent."""
    retry_for: float = 900
    """How long to keep trying while nothing succeeds."""
    first_contact: float = 3
    """The same for a server that was never reached, whose address is more likely a typo."""

    @classmethod
    def from_options(cls, options: Mapping[str, Any]) -> Self:
        default = cls()
        retry_for, first_contact = default.retry_for, default.first_contact
        if options.get("retry_for") is not None:
            retry_for = first_contact = parse_duration(options["retry_for"], "retry_for")
        timeout = min(default.timeout, max(5, retry_for / 2))
        if options.get("timeout") is not None:
            timeout = parse_duration(options["timeout"], "timeout")
        if not timeout:
            raise UsageError("timeout is 0, expected a duration above zero such as 30s.")
        return cls(timeout, retry_for, first_contact)


class RetryPolicy:
    """Repeats requests with exponential backoff. All the threads of one store share it."""

    def __init__(
        self,
        config: RetryConfig,
        clock: Callable[[], float] = time.monotonic,
        sleep: Callable[[float], None] = pause,
    ) -> None:
        self.config = config
        self._clock = clock
        self._sleep = sleep
        self._reached = False
        self._state = PerProcess(_ProcessState)

    @property
    def retries(self) -> int:
        return self._state.get().retries

    def run(self, what: str, request: Callable[[], Result]) -> Result:
        """Return `request()`, which must include reading the reply's body."""
        state = self._state.get()
        attempt, first_failure = 0, 0.0
        while True:
            with state.concurrency.slot() as generation:
                try:
                    result = request()
                except TransientError as error:
                    failure = error
                    if failure.throttled:
                        state.concurrency.throttled(generation)
                except StorageError:
                    self._reached = True
                    raise
                else:
                    state.concurrency.succeeded()
                    break
            if failure.progressed or not attempt:
                attempt, first_failure = 0, self._clock()
            stuck = self._clock() - max(first_failure, state.last_progress)
            wait = self._wait(what, failure, attempt, stuck)
            if stuck + wait >= _WARN_AFTER_SECONDS and not state.warned:
                state.warned = True
                limit = format_duration(self.config.retry_for)
                warn(f"{what}: {failure}. Trying again for up to {limit}.")
            self._sleep(wait)
            state.retries += 1
            attempt += 1
        self._reached = True
        state.last_progress, state.warned = self._clock(), False
        return result

    def _wait(self, what: str, failure: TransientError, attempt: int, stuck: float) -> float:
        """Return the time until the next try, or raise if there is to be none."""
        self._reached |= not failure.unreachable
        if not self._reached and stuck >= self.config.first_contact:
            raise GaveUpError(f"{what}: {failure}. {failure.advice}")
        limit = self.config.retry_for if self._reached else self.config.first_contact
        limit = min(limit, _most_retry_seconds.get())
        asked = failure.retry_after or 0
        if asked > limit:
            raise GaveUpError(
                f"{what}: {failure}. The store asks for a pause of {format_duration(asked)}, "
                f"and the time allowed for retries is {format_duration(limit)}. Try again later."
            )
        if stuck >= limit:
            raise GaveUpError(
                f"{what}: {failure}. Gave up after {format_duration(stuck)} without progress. "
                "Check the link and the store, then try again."
            )
        longest = min(_FIRST_WAIT_SECONDS * 2 ** min(attempt, 16), _LONGEST_WAIT_SECONDS)
        backoff = min(_jitter.uniform(longest / 2, longest), limit - stuck)
        return max(backoff, asked * _jitter.uniform(1, 1.1))


class _ProcessState:
    def __init__(self) -> None:
        self.concurrency = ConcurrencyLimit()
        self.retries = 0
        self.last_progress = float("-inf")
        self.warned = False
