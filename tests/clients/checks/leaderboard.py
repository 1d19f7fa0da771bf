from random import Random

from redis import RedisCluster

from checks import with_each_client, with_fault
from recipes import leaderboard


def check(db: RedisCluster) -> None:
    random = Random(1)
    # Few enough scores for ties, at the hundredth place too.
    games = [(f"player{random.randrange(400)}", random.randrange(60)) for _ in range(900)]
    parts = leaderboard.parts("chess")
    assert len({db.get_node_from_key(part) for part in parts}) == 3
    with_fault(db, parts[0], lambda game: leaderboard.record(db, "chess", *game), games)

    best = dict(sorted(games))
    ranking = sorted(best.items(), key=lambda entry: entry[::-1], reverse=True)
    assert leaderboard.top(db, "chess") == ranking[:100]
    assert leaderboard.top(db, "chess", count=3) == ranking[:3]
    for player, score in ranking[::7]:
        ahead = sum(other > score for other in best.values())
        assert leaderboard.rank(db, "chess", player) == ahead + 1
    assert leaderboard.rank(db, "chess", "nobody") is None


with_each_client(check)
