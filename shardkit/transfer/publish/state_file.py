"""Reading `.publish.json`, and replacing it only if nobody else has."""

from contextlib import suppress
from dataclasses import dataclass

from shardkit.errors import CorruptDataError, InputError
from shardkit.format.publish_state import (
    MAX_STATE_BYTES,
    STATE_NAME,
    PublishState,
    decode_state,
    encode_state,
)
from shardkit.storage.conditions import Condition, ConditionFailedError, Versioned
from shardkit.storage.store import MissingObjectError, Store
from shardkit.threads import ThreadPool
from shardkit.transfer.publish.location import Location

_MOST_READS = 5
_NO_SUCH_VERSION = f'"{"0" * 32}"'


@dataclass(frozen=True, slots=True)
class StoredState:
    state: PublishState
    stored: Versioned


def read_state(store: Store, prefix: str) -> StoredState | None:
    """A state that two reads agree is damaged counts as that of a writer that did nothing."""
    seen: set[bytes] = set()
    for _ in range(_MOST_READS):
        try:
            stored = store.read_versioned(prefix + STATE_NAME, MAX_STATE_BYTES)
            return StoredState(decode_state(stored.data), stored)
        except MissingObjectError:
            return None
        except InputError as error:
            raise InputError(f"{store.url}/{prefix}{STATE_NAME}: {error}.") from None
        except CorruptDataError:
            if stored.data in seen:
                break
            seen.add(stored.data)
    return StoredState(PublishState(), stored)


def state_at(location: Location) -> PublishState:
    found = read_state(location.store, location.prefix)
    return found.state if found else PublishState()


def replace_state(
    store: Store, prefix: str, old: StoredState | None, state: PublishState, *, conditional: bool
) -> StoredState:
    """Raise `ConditionFailedError` unless the store held `old`.

    Without conditional writes, that is checked by reading just before and after the write.
    """
    data = encode_state(state)
    if conditional:
        condition = Condition(absent=old is None, version=old.stored.version if old else None)
        with suppress(ConditionFailedError):  # A try whose reply was lost may have worked.
            version = store.write_if(prefix + STATE_NAME, data, condition)
            return StoredState(state, Versioned(data, version))
    elif is_same(read_state(store, prefix), old):
        store.write(prefix + STATE_NAME, data)
    found = read_state(store, prefix)
    if found is None or found.stored.data != data:
        raise ConditionFailedError(f"{store.url}/{prefix}{STATE_NAME} is not what was expected.")
    return found


def honours_conditions(store: Store, prefix: str, ours: StoredState) -> bool:
    """Write the state again under each kind of condition that is false, and see if that fails."""

    def is_refused(condition: Condition) -> bool:
        try:
            store.write_if(prefix + STATE_NAME, ours.stored.data, condition)
        except ConditionFailedError:
            return True
        return False

    conditions = (Condition(absent=True), Condition(version=_NO_SUCH_VERSION))
    with ThreadPool(len(conditions)) as pool:
        return all(list(pool.map(is_refused, conditions)))


def is_same(one: StoredState | None, other: StoredState | None) -> bool:
    return (one and one.stored.data) == (other and other.stored.data)
