//! Places, gathered around a town, the date line and the northern edge of the map.

use fastrand::Rng;
use slotraft_tests::differential::{Suite, letters, one_of};

const SHAPES: &[&str] = &[
    "GEOADD key point member point member point member point member",
    "GEOADD key point member point member point member point member",
    "GEOADD key | NX, XX, CH, , GT | point member",
    "GEOPOS key | member",
    "GEOHASH key | member",
    "GEODIST key member member | unit, , ",
    "GEOSEARCH key FROMLONLAT point BYRADIUS length unit | detail, order, COUNT count ANY",
    "GEOSEARCH key FROMMEMBER member BYBOX length length unit | detail, order, COUNT count",
    "GEOSEARCH key | FROMMEMBER member, FROMLONLAT point, ANY, STOREDIST | BYRADIUS length unit ASC ASC",
    "GEOSEARCH key FROMLONLAT point ASC | BYBOX length length unit, BYRADIUS length | detail",
    "GEOSEARCHSTORE key key FROMLONLAT point BYBOX length length unit | order, COUNT count, , detail",
    "GEOSEARCHSTORE distances key FROMMEMBER member BYRADIUS length unit STOREDIST",
    "ZRANGE distances 0 -1 WITHSCORES",
    "GEORADIUS key point length unit | detail, order, COUNT count, STORE key, STOREDIST distances",
    "GEORADIUS_RO key point length unit | detail, order, COUNT count ANY, STORE key",
    "GEORADIUSBYMEMBER key member length unit | detail, order, STORE key, STOREDIST distances",
    "GEORADIUSBYMEMBER_RO key member length unit | detail, order, COUNT count",
    "OBJECT ENCODING key",
];

fn argument(random: &mut Rng, kind: &str) -> Option<String> {
    Some(match kind {
        "point" => point(random),
        "member" => letters(random, "ab", 3),
        "length" if random.u8(..20) == 0 => one_of(random, "0 -1 inf far"),
        "length" => 10f64.powf(random.f64() * 5.0).to_string(),
        "unit" => one_of(random, "m km km km KM mi mi mi ft ft yd"),
        "detail" => one_of(random, "WITHDIST WITHHASH WITHCOORD"),
        "order" => one_of(random, "ASC DESC"),
        "count" => one_of(random, "1 2 3 5 0 all"),
        // Apart from the places, where distances would all decode to one point and tie.
        "distances" => "{t}distances".into(),
        _ => return None,
    })
}

fn point(random: &mut Rng) -> String {
    let (longitude, latitude) =
        random.choice([(13.0, 38.0), (180.0, -20.0), (-60.0, 83.0)]).unwrap();
    let reach = 10f64.powi(random.i32(-2..2));
    let mut near = |middle: f64| middle + (random.f64() - 0.5) * reach;
    format!("{}\t{}", (near(longitude) + 180.0) % 360.0 - 180.0, near(latitude))
}

#[test]
fn places() {
    let (reads, flags) = (&["ZRANGE key 0 -1 WITHSCORES"], &["--zset-max-listpack-entries", "5"]);
    Suite {
        shapes: SHAPES,
        argument,
        reads,
        flags,
        episodes: 200,
        commands_per_episode: 40,
        ..Suite::DEFAULT
    }
    .run();
}
