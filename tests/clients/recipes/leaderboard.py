from zlib import crc32

from redis import RedisCluster

PARTS = 16


def parts(board: str) -> list[str]:
    return [f"board:{board}:{part}" for part in range(PARTS)]


def part_of(board: str, player: str) -> str:
    return parts(board)[crc32(player.encode()) % PARTS]


def record(db: RedisCluster, board: str, player: str, score: int) -> None:
    db.zadd(part_of(board, player), {player: score}, gt=True)


def top(db: RedisCluster, board: str, count: int = 100) -> list[tuple[str, int]]:
    pipeline = db.pipeline()
    for part in parts(board):
        pipeline.zrange(part, 0, count - 1, desc=True, withscores=True)
    best = [(score, player) for part in pipeline.execute() for player, score in part]
    return [(player.decode(), int(score)) for score, player in sorted(best, reverse=True)[:count]]


def rank(db: RedisCluster, board: str, player: str) -> int | None:
    score = db.zscore(part_of(board, player), player)
    if score is None:
        return None
    pipeline = db.pipeline()
    for part in parts(board):
        pipeline.zcount(part, f"({score}", "+inf")
    ahead: int = sum(pipeline.execute())
    return ahead + 1
