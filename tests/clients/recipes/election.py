import logging
from sqlite3 import Connection
from threading import Event
from time import monotonic
from uuid import uuid4

from redis import RedisCluster
from redis.exceptions import RedisClusterException, RedisError


class Candidate:
    def __init__(self, db: RedisCluster, key: str, lease_seconds: int = 15) -> None:
        self.db, self.key, self.lease = db, key, lease_seconds
        self.id = uuid4().hex.encode()
        self.term: tuple[int, float] | None = None

    def token(self) -> int | None:
        """The fencing token while this candidate leads. Ask before each piece of work."""
        term = self.term
        return term[0] if term and monotonic() < term[1] else None

    def campaign(self) -> None:
        if self.term:
            token = self.term[0]
        # With GET, a repeated SET finds this candidate's own id, and is not taken for a defeat.
        elif self.db.set(self.key, self.id, nx=True, get=True, ex=self.lease) in (None, self.id):
            token = self.db.incr(f"{self.key}:token")
        else:
            return
        # The first renewal proves that the token was drawn while the key was held.
        asked = monotonic()
        renewed = self.db.set(self.key, self.id, ifeq=self.id, ex=self.lease)
        self.term = (token, asked + 0.9 * self.lease) if renewed else None

    def resign(self) -> None:
        self.term = None
        self.db.delex(self.key, ifeq=self.id)

    def run(self, stop: Event) -> None:
        while not stop.is_set():
            try:
                self.campaign()
            except (RedisError, RedisClusterException) as error:
                logging.warning("could not campaign: %s", error)
            stop.wait(self.lease / 3)
        self.resign()


def save_report(sql: Connection, token: int, body: str) -> bool:
    """A fenced write: the database refuses a token older than the newest that it has seen."""
    update = "UPDATE report SET body = ?, token = ? WHERE token <= ?"
    with sql:
        return sql.execute(update, (body, token, token)).rowcount == 1
