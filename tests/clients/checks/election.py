import sqlite3
from threading import Lock

from redis import RedisCluster

from checks import Interrupted, insist, with_each_client, with_fault
from recipes.election import Candidate, save_report
from stage import HOST, PORT, order, running, wait_until


def win(candidate: Candidate) -> int:
    def leads() -> bool:
        insist(candidate.campaign)
        return candidate.token() is not None

    wait_until("the candidate leads", leads)
    assert candidate.term
    return candidate.term[0]


def check_failover(db: RedisCluster) -> None:
    """One leader keeps its office through the kill, while others take turns at a second office."""
    holder = Candidate(db, "{office}:kept")
    first_token = win(holder)
    in_office, tokens = Lock(), []

    def take_turn(_: int) -> None:
        rival = Candidate(db, holder.key)
        rival.campaign()
        assert rival.token() is None and holder.token() == first_token
        holder.campaign()

        candidate = Candidate(db, "{office}:shared")
        token = win(candidate)
        assert in_office.acquire(blocking=False), "two leaders"
        insist(candidate.campaign)
        assert candidate.token() == token
        tokens.append(token)
        in_office.release()
        insist(candidate.resign)

    with_fault(db, "office", take_turn, range(30))
    assert len(tokens) == 30 and tokens == sorted(set(tokens))


def check_paused_holder(db: RedisCluster) -> None:
    sql = sqlite3.connect(":memory:")
    sql.execute("CREATE TABLE report AS SELECT '' AS body, 0 AS token")
    holder, rival = Candidate(db, "paused", lease_seconds=1), Candidate(db, "paused")
    old = win(holder)
    assert save_report(sql, old, "first")

    # The holder has its token in hand, and does nothing until the rival has taken over.
    order("kill", "paused")
    new = win(rival)
    assert new > old and holder.token() is None
    assert save_report(sql, new, "second")
    deadline = db.pexpiretime("paused")

    assert not save_report(sql, old, "stale")
    holder.campaign()
    assert holder.token() is None
    holder.resign()
    assert (db.get("paused"), db.pexpiretime("paused")) == (rival.id, deadline)
    assert sql.execute("SELECT body FROM report").fetchall() == [("second",)]


def check_pause_within_a_campaign(db: RedisCluster, commands: int) -> None:
    key, slow = f"slow:{commands}", Interrupted(HOST, PORT)
    paused, rival = Candidate(slow, key, lease_seconds=1), Candidate(db, key)
    slow.interrupt_after(commands, lambda: win(rival))
    paused.campaign()
    assert paused.token() is None and rival.token() is not None


def check_loop(db: RedisCluster) -> None:
    candidate = Candidate(db, "looped", lease_seconds=1)
    with running(candidate.run):
        wait_until("it leads", candidate.token)
        deadline = db.pexpiretime("looped")
        wait_until("it renews", lambda: db.pexpiretime("looped") > deadline)
    assert candidate.token() is None and not db.exists("looped")


with_each_client(check_failover)
order("heal")
with RedisCluster(HOST, PORT) as client:
    check_loop(client)
    for count in [1, 2, 3]:
        check_pause_within_a_campaign(client, count)
    check_paused_holder(client)
