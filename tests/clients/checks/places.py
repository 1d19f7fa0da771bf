from math import cos, degrees, radians, sin
from random import Random

from redis import RedisCluster

from checks import with_each_client, with_fault
from recipes import places

LONGITUDE, LATITUDE = 2.35, 48.85
EARTH_RADIUS = 6_372_797.56


def check(db: RedisCluster) -> None:
    def put(metres: int) -> None:
        """Each place is named after its distance from the centre."""
        bearing, arc = Random(metres).uniform(0, 7), degrees(metres / EARTH_RADIUS)
        east, north = arc * sin(bearing) / cos(radians(LATITUDE)), arc * cos(bearing)
        places.put(db, "paris", str(metres), LONGITUDE + east, LATITUDE + north)

    distances = range(5, 3000, 5)
    with_fault(db, "places:paris", put, Random(1).sample(distances, len(distances)))
    for metres, count, expected in [(502, 20, 20), (502, 1000, 100), (5000, 1000, 599), (2, 9, 0)]:
        found = places.nearby(db, "paris", LONGITUDE, LATITUDE, metres, count)
        assert [int(place) for place, _ in found] == list(distances[:expected])
        assert all(abs(distance - int(place)) < 1 for place, distance in found)


with_each_client(check)
