from datetime import date, timedelta

from redis import RedisCluster


def record(db: RedisCluster, page: int, day: date, visitor: str) -> None:
    key = f"views:{{page:{page}}}:{day}"
    db.pipeline(transaction=True).pfadd(key, visitor).expire(key, timedelta(days=90)).execute()


def visitors(db: RedisCluster, page: int, days: list[date]) -> int:
    return db.pfcount(*(f"views:{{page:{page}}}:{day}" for day in days))
