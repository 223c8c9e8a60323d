"""What every store must do, as checks that you can run on your own.

@pytest.mark.parametrize("check", CHECKS)
async def test_my_store(check):
    await check(MyStore(..., lease=0.5))    # An empty one. Two checks wait for a lease to lapse.
"""

from __future__ import annotations

import functools
from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import trio

from ..protocol.errors import Busy, LeaseLost, TerzettoError, UnknownConversation, UsageError
from ..protocol.store import Acquire, Append, Change, Release, Store, Stored, StoredStatus

Check: TypeAlias = Callable[[Store], Awaitable[None]]

CHECKS: list[Check] = []
_RECORD = ("", b"one")


def _check(body: Check) -> Check:
    @functools.wraps(body)
    async def check(store: Store) -> None:
        async with store:
            await body(store)

    CHECKS.append(check)
    return check


def _expect(found: object, wanted: object) -> None:
    if not (isinstance(found, wanted) if isinstance(wanted, type) else found == wanted):
        raise AssertionError(f"expected {wanted!r:.300}, and the store gave {found!r:.300}")


async def _error_of(call: Awaitable[object]) -> object:
    try:
        return await call
    except TerzettoError as error:
        return error


async def _make(store: Store, change: Change) -> Any:
    [outcome] = await store.commit([change])
    return outcome


async def _hold(store: Store, id: str, **options: Any) -> int:
    stored: Stored = await _make(store, Acquire(id, **options))
    _expect(stored, Stored)
    return stored.fence


async def _create(store: Store, id: str, status: StoredStatus = "complete", **options: Any) -> None:
    await _make(store, Append(id, await _hold(store, id, **options), 0, [_RECORD], status, is_last=True))


async def _ids(store: Store, **filters: Any) -> list[str]:
    return [summary.id for summary in await store.list(**filters)]


@_check
async def tails_give_what_follows_each_position(store: Store) -> None:
    records = [("", b"0"), ("3.0", b"1"), ("", b"2")]
    await _make(store, Append("long", await _hold(store, "long"), 0, records))
    await _create(store, "short")
    tails = await store.tails([("long", 1), ("unknown", 0), ("short", 1), ("long", 0), ("short", 0)])
    _expect([list(tail) for tail in tails], [records[1:], [], [], records, [_RECORD]])
    _expect(await _ids(store, id="short"), ["short"])
    _expect(await _ids(store, id="unknown"), [])


@_check
async def records_come_back_exactly_and_in_order(store: Store) -> None:
    id = 'it\'s 100% "é"; -- ? 🎻'
    records = [("", bytes(range(256))), ("3.0-2.1", b"x" * 1_000_000), ("", b"")]
    records += [(f"{n % 7}.0", b"%d" % n) for n in range(600)]
    fence = await _hold(store, id)
    await store.commit(
        [Append(id, fence, 0, records[:2]), Append(id, fence, 2, records[2:]), Release(id, fence)]
    )
    _expect(list((await store.read(id)).records), records)
    _expect(list((await store.read(id, route="")).records), [records[0], records[2]])
    _expect(list((await _make(store, Acquire(id))).records), records)


@_check
async def a_reader_can_go_on_from_where_it_stopped(store: Store) -> None:
    records = [("", b"0"), ("1.0", b"1"), ("", b"2"), ("1.0", b"3")]
    fence = await _hold(store, "a")
    for number in range(3):
        await store.post("a", number, b"letter %d" % number)
    await _make(store, Append("a", fence, 0, records, taken=1))
    stored = await store.read("a", first_record=1, first_letter=2)
    _expect((list(stored.records), list(stored.letters)), (records[1:], [b"letter 2"]))
    stored = await store.read("a", route="", first_record=1)
    _expect((list(stored.records), list(stored.letters)), ([records[2]], [b"letter 1", b"letter 2"]))
    _expect((stored.length, stored.taken, stored.fence), (4, 1, fence))
    stored = await store.read("a", first_record=9, first_letter=9)
    _expect((list(stored.records), list(stored.letters)), ([], []))


@_check
async def an_unknown_id_is_refused(store: Store) -> None:
    _expect(await _error_of(store.read("a")), UnknownConversation)
    _expect(await _error_of(store.post("a", 0, b"letter")), UnknownConversation)
    _expect(await _make(store, Acquire("a", create=False)), UnknownConversation)
    _expect(await _make(store, Append("a", 1, 0, [_RECORD])), LeaseLost)
    _expect(await store.delete("a"), False)
    _expect(await _ids(store), [])


@_check
async def one_of_many_runners_gets_the_lease(store: Store) -> None:
    outcomes = []

    async def compete() -> None:
        outcomes.append(type(await _make(store, Acquire("a"))))

    async with trio.open_nursery() as nursery:
        for _ in range(4):
            nursery.start_soon(compete)
    _expect((outcomes.count(Stored), outcomes.count(Busy)), (1, 3))


@_check
async def a_lapsed_lease_is_taken_over_and_fenced_off(store: Store) -> None:
    old = await _hold(store, "a")
    await trio.sleep(store.lease * 1.1)
    _expect([summary.is_live for summary in await store.list()], [False])
    new = await _hold(store, "a")
    _expect(new > old, True)
    _expect(await _make(store, Append("a", old, 0, [("", b"stale")])), LeaseLost)
    await _make(store, Release("a", old))
    await _make(store, Append("a", new, 0, [_RECORD]))
    _expect(list((await store.read("a")).records), [_RECORD])


@_check
async def an_append_renews_a_lease_that_nobody_took(store: Store) -> None:
    fence = await _hold(store, "a")
    await trio.sleep(store.lease * 1.1)
    letters, refusal = await store.commit([Append("a", fence, 0), Acquire("a")])
    _expect(letters, [])
    _expect(refusal, Busy)


@_check
async def an_append_at_the_wrong_position_is_refused_alone(store: Store) -> None:
    a, b = await _hold(store, "a"), await _hold(store, "b")
    await _make(store, Append("a", a, 0, [_RECORD]))
    behind, ahead, right = await store.commit(
        [Append("a", a, 0, [_RECORD]), Append("a", a, 2, [_RECORD]), Append("b", b, 0, [_RECORD])]
    )
    _expect((type(behind), type(ahead), right), (LeaseLost, LeaseLost, []))
    _expect([len((await store.read(id)).records) for id in "ab"], [1, 1])


@_check
async def a_lease_changes_hands_within_one_commit(store: Store) -> None:
    fence = await _hold(store, "a")
    outcomes: Any = await store.commit(
        [Append("a", fence, 0, [_RECORD], is_last=True), Append("a", fence, 1, [_RECORD]), Acquire("a")]
    )
    _expect(outcomes[1], LeaseLost)
    _expect(list(outcomes[2].records), [_RECORD])


@_check
async def a_conversation_that_never_began_leaves_no_trace(store: Store) -> None:
    await _make(store, Release("a", await _hold(store, "a", labels={"user": "1"})))
    _expect(await _ids(store), [])
    await _create(store, "a")
    _expect(await _ids(store, labels={"user": "1"}), [])


@_check
async def letters_wait_in_order_until_they_are_taken(store: Store) -> None:
    await _create(store, "a")
    await store.post("a", 0, b"first")
    _expect(await _error_of(store.post("a", 0, b"rival")), Busy)
    await store.post("a", 1, b"second\0")
    _expect([summary.unread for summary in await store.list()], [2])
    stored = await _make(store, Acquire("a"))
    _expect(list(stored.letters), [b"first", b"second\0"])
    _expect(list(await _make(store, Append("a", stored.fence, 1, taken=1))), [b"second\0"])
    await _make(store, Release("a", stored.fence))
    stored = await store.read("a")
    _expect((list(stored.letters), stored.taken), ([b"second\0"], 1))


@_check
async def the_last_append_keeps_the_lease_while_there_are_letters(store: Store) -> None:
    fence = await _hold(store, "a")
    await store.post("a", 0, b"wait")
    kept, rival = await store.commit([Append("a", fence, 0, [_RECORD], is_last=True), Acquire("a")])
    _expect((kept, type(rival)), ([b"wait"], Busy))
    _expect(await _make(store, Append("a", fence, 1, taken=1, is_last=True)), [])
    await _hold(store, "a")


@_check
async def a_watcher_hears_of_waiting_and_of_new_letters(store: Store) -> None:
    await _create(store, "early")
    await _create(store, "late")
    await store.post("early", 0, b"letter")
    heard = {"early": trio.Event(), "late": trio.Event()}
    async with trio.open_nursery() as nursery:
        nursery.cancel_scope.relative_deadline = 10
        nursery.start_soon(store.watch, lambda id: heard[id].set())
        await heard["early"].wait()
        await store.post("late", 0, b"letter")
        await heard["late"].wait()
        nursery.cancel_scope.cancel()
    _expect([id for id, event in heard.items() if event.is_set()], ["early", "late"])


@_check
async def listing_filters_and_puts_the_latest_first(store: Store) -> None:
    await _create(store, "a", "paused", labels={"user": "1", "app": "mail"})
    await trio.sleep(0.01)
    await _create(store, "b", "complete", labels={"user": "1"}, parent="a")
    await trio.sleep(0.01)
    await _create(store, "c", "paused", labels={"user": "2"})
    _expect(await _ids(store), ["c", "b", "a"])
    _expect(await _ids(store, limit=2), ["c", "b"])
    _expect(await _ids(store, status="paused"), ["c", "a"])
    _expect(await _ids(store, parent="a"), ["b"])
    _expect(await _ids(store, labels={"user": "1"}), ["b", "a"])
    _expect(await _ids(store, labels={"user": "1", "app": "mail"}), ["a"])
    await _hold(store, "a", labels={"user": "3"})
    [summary] = await store.list(status="paused", labels={"user": "3"})
    _expect((dict(summary.labels), summary.is_live), ({"user": "3", "app": "mail"}, True))


@_check
async def deletion_covers_descendants_and_ends_their_leases(store: Store) -> None:
    await _create(store, "a", labels={"user": "1"})
    await _create(store, "child", parent="a")
    await _create(store, "other")
    await store.post("a", 0, b"letter")
    fence = await _hold(store, "grandchild", parent="child")
    _expect(await store.delete("a"), True)
    _expect(await _ids(store), ["other"])
    await trio.sleep(0.01)
    await _hold(store, "grandchild")
    _expect(await _make(store, Append("grandchild", fence, 0, [_RECORD])), LeaseLost)
    stored = await _make(store, Acquire("a"))
    _expect((list(stored.records), list(stored.letters), stored.taken), ([], [], 0))
    _expect(await _ids(store, labels={"user": "1"}), [])


@_check
async def erasure_covers_all_that_have_the_labels_and_no_others(store: Store) -> None:
    await _create(store, "a", labels={"app": "mail", "user": "1"})
    await _hold(store, "b", labels={"app": "mail", "user": "1"})
    await _create(store, "child", parent="a")
    await _create(store, "other", labels={"app": "mail", "user": "2"})
    _expect(await _error_of(store.erase(labels={})), UsageError)
    _expect(await store.erase(labels={"app": "mail", "user": "1"}), 2)
    _expect(await _ids(store), ["other"])
