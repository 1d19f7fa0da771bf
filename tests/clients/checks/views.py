from datetime import date

from redis import RedisCluster

from checks import with_each_client, with_fault
from recipes import views

DAYS = [date(2030, 1, 1), date(2030, 1, 2)]


def check(db: RedisCluster) -> None:
    # A third of the visitors come on both days.
    visits = [(DAYS[0], f"v{number}") for number in range(300)]
    visits += [(DAYS[1], f"v{number}") for number in range(150, 450)]
    with_fault(db, "page:1", lambda visit: views.record(db, 1, *visit), visits)

    for days, truth in [(DAYS[:1], 300), (DAYS[1:], 300), (DAYS, 450)]:
        # The estimate depends only on the set of visitors, so an undisturbed one must equal it.
        db.pfadd(f"undisturbed:{days}", *(visitor for day, visitor in visits if day in days))
        estimate = views.visitors(db, 1, days)
        assert estimate == db.pfcount(f"undisturbed:{days}")
        assert abs(estimate - truth) <= 3 * 0.0081 * truth
    assert 89 * 86400 < db.ttl(f"views:{{page:1}}:{DAYS[0]}") <= 90 * 86400


with_each_client(check)
