from typing import Any

from redis import RedisCluster


def put(db: RedisCluster, city: str, place: str, longitude: float, latitude: float) -> None:
    db.geoadd(f"places:{city}", (longitude, latitude, place))


def nearby(
    db: RedisCluster, city: str, longitude: float, latitude: float, metres: float, count: int = 20
) -> list[tuple[str, float]]:
    found: Any = db.geosearch(
        f"places:{city}",
        longitude=longitude,
        latitude=latitude,
        radius=metres,
        sort="ASC",
        count=count,
        withdist=True,
    )
    return [(place.decode(), distance) for place, distance in found]
