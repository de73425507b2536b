"""The retry policy, on a clock that never sleeps."""

import threading
from contextlib import ExitStack
from email.utils import formatdate
from time import time

import pytest

from shardkit.errors import ShardkitWarning, StorageError
from shardkit.storage.concurrency_limit import ConcurrencyLimit
from shardkit.storage.retry import RetryConfig, RetryPolicy, TransientError, transient_status
from shardkit.threads import Abandoned, ThreadPool

pytestmark = pytest.mark.filterwarnings("ignore::shardkit.errors.ShardkitWarning")


class Clock:
    def __init__(self, **options):
        self.waits = []
        self.while_waiting = lambda: None
        self.policy = RetryPolicy(RetryConfig.from_options(options), self.now, self.sleep)

    def now(self):
        return sum(self.waits)

    def sleep(self, seconds):
        self.waits.append(seconds)
        self.while_waiting()

    def run(self, error, times=10**6):
        failures = iter(range(times))

        def request():
            if next(failures, None) is not None:
                raise error
            return "done"

        return self.policy.run("thing", request)


def test_waits_grow_to_a_minute_and_end_after_fifteen():
    clock = Clock()
    with pytest.warns(ShardkitWarning) as said, pytest.raises(StorageError, match="15 min"):
        clock.run(TransientError("it broke"))
    assert [str(warning.message) for warning in said] == [
        "thing: it broke. Trying again for up to 15 min 0 s."
    ]
    assert clock.now() == pytest.approx(900)
    assert all(wait <= min(2**attempt, 60) for attempt, wait in enumerate(clock.waits))
    assert min(clock.waits[8:-2]) >= 30
    assert len(set(clock.waits[8:-2])) > 1
    assert clock.policy.retries == len(clock.waits)


def test_another_requests_success_is_progress():
    clock = Clock(retry_for="2m")
    clock.while_waiting = lambda: clock.run(None, times=0)
    assert clock.run(TransientError("it broke"), times=30) == "done"
    assert clock.now() > 600


def test_a_request_that_gets_further_each_time_is_never_given_up():
    clock, error = Clock(retry_for=1), TransientError("it broke")
    error.progressed = True
    assert clock.run(error, times=100) == "done"
    assert max(clock.waits) < 1


def test_a_permanent_error_is_not_repeated():
    clock = Clock()
    with pytest.raises(StorageError, match="no"):
        clock.run(StorageError("no"))
    assert clock.waits == []


def test_an_address_that_never_answered_gets_seconds_and_one_that_did_gets_minutes():
    refused = TransientError("cannot connect", unreachable=True)
    clock = Clock()
    with pytest.raises(StorageError, match="Check the address"):
        clock.run(refused)
    assert clock.now() < 5
    clock.run(None, times=0)
    assert clock.run(refused, times=12) == "done"
    assert Clock(retry_for="15m").run(refused, times=12) == "done"


@pytest.mark.parametrize(
    ("header", "least", "most"),
    [("7", 7, 8), ("1.5", 1.5, 2), ("date", 90, 111), ("soon", 0, 1), ("-1", 0, 1)],
)
def test_retry_after_in_any_form(header, least, most):
    clock = Clock()
    header = formatdate(time() + 100, usegmt=True) if header == "date" else header
    clock.run(transient_status(429, header, "busy"), times=1)
    assert least <= clock.now() <= most


def test_a_pause_longer_than_retry_for_is_an_error_at_once():
    clock = Clock(retry_for=10)
    with pytest.raises(StorageError, match="asks for a pause of 1 h"):
        clock.run(transient_status(503, "3600", "busy"))
    assert clock.waits == []


def test_a_wait_ends_with_its_pool():
    failed = threading.Event()

    def request():
        failed.set()
        raise TransientError("busy", retry_after=15)

    with ThreadPool(1) as pool:
        future = pool.submit(RetryPolicy(RetryConfig()).run, "thing", request)
        failed.wait()
    assert isinstance(future.exception(10), Abandoned)


def test_refusals_that_come_together_halve_the_limit_once():
    concurrency = ConcurrencyLimit()
    slots = [concurrency.slot() for _ in range(8)]
    tickets = [slot.__enter__() for slot in slots]
    for slot, ticket in zip(slots[:2], tickets, strict=False):
        concurrency.throttled(ticket)
        slot.__exit__(None, None, None)
    limits = [concurrency.limit]
    for _ in range(40):
        concurrency.succeeded()
        limits.append(concurrency.limit)
    assert limits[:5] == [4, 5, 6, 6, 6]
    assert limits[-1] > 8


def test_the_limit_stays_at_a_fixed_limit_and_probes_it_ever_less():
    concurrency, limits = ConcurrencyLimit(), []
    for _ in range(300):
        if concurrency.limit > 4:
            with ExitStack() as stack:
                concurrency.throttled(
                    [stack.enter_context(concurrency.slot()) for _ in range(5)][-1]
                )
            assert concurrency.limit == 2
        concurrency.succeeded()
        limits.append(concurrency.limit)
    assert sum(limit < 4 for limit in limits) == 1
    assert 3 <= limits.count(5) <= 6
