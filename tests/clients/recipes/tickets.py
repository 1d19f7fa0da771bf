from redis import RedisCluster

RESERVE = """
local left, orders, order, seats = KEYS[1], KEYS[2], ARGV[1], tonumber(ARGV[2])
if redis.call('HEXISTS', orders, order) == 1 then return 1 end
if seats < 1 or seats > tonumber(redis.call('GET', left) or 0) then return 0 end
redis.call('DECRBY', left, seats)
redis.call('HSET', orders, order, seats)
return 1
"""


def open_sale(db: RedisCluster, show: int, seats: int) -> None:
    db.set(f"{{show:{show}}}:left", seats, nx=True)


def reserve(db: RedisCluster, show: int, order: str, seats: int) -> bool:
    keys = f"{{show:{show}}}:left", f"{{show:{show}}}:orders"
    return bool(db.eval(RESERVE, len(keys), *keys, order, seats))
