//! Positions on the Earth, as Redis encodes and measures them.
//!
//! A score interleaves 26 bits of longitude with 26 of latitude, so each square *cell* of the map, at any
//! level of detail, is one range of scores. A search reads the cell of its centre and up to eight
//! around it. Distances are in metres on a sphere. The order of each sum and product is Redis's,
//! since the last digit shows in replies.

use std::ops::Range;

const MAX_LONGITUDE: f64 = 180.0;
/// Where the Mercator map ends.
const MAX_LATITUDE: f64 = 85.051_128_78;
const EARTH_RADIUS: f64 = 6_372_797.560_856;
const HALF_MAP_WIDTH: f64 = 20_037_726.37;
/// How many bits of each coordinate a score holds.
const FINEST: u32 = 26;

/// In degrees.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub longitude: f64,
    pub latitude: f64,
}

impl Point {
    /// `None` if it is off the map.
    pub fn new(longitude: f64, latitude: f64) -> Option<Point> {
        (longitude.abs() <= MAX_LONGITUDE && latitude.abs() <= MAX_LATITUDE)
            .then_some(Point { longitude, latitude })
    }

    pub fn score(self) -> f64 {
        Cell::around(self, FINEST, MAX_LATITUDE).bits() as f64
    }

    /// The middle of the score's cell. Any other number gives the point that Redis gives on x86-64.
    #[inline]
    pub fn of_score(score: f64) -> Point {
        let bits = if score < 0.0 { score as i64 as u64 } else { score as u64 };
        let bits = if score >= u64::MAX as f64 { 0 } else { bits };
        let cell = Cell { column: gather(bits >> 1), row: gather(bits), level: FINEST };
        let middle = |span: Range<f64>, max: f64| ((span.start + span.end) / 2.0).clamp(-max, max);
        Point {
            longitude: middle(cell.longitudes(), MAX_LONGITUDE),
            latitude: middle(cell.latitudes(), MAX_LATITUDE),
        }
    }

    /// The geohash that other software knows, whose map reaches the poles. The last letter is padding.
    pub fn standard_hash(self) -> [u8; 11] {
        const LETTERS: &[u8; 32] = b"0123456789bcdefghjkmnpqrstuvwxyz";
        let bits = Cell::around(self, FINEST, 90.0).bits() >> 2 << 5;
        std::array::from_fn(|index| LETTERS[(bits >> (50 - 5 * index)) as usize % 32])
    }

    /// By the haversine formula.
    #[inline]
    pub fn distance(self, other: Point) -> f64 {
        let half_sine = |from: f64, to: f64| ((to.to_radians() - from.to_radians()) / 2.0).sin();
        let across = half_sine(self.longitude, other.longitude);
        if across == 0.0 {
            return self.north_south_distance(other);
        }
        let along = half_sine(self.latitude, other.latitude);
        let narrowing = self.latitude.to_radians().cos() * other.latitude.to_radians().cos();
        let haversine = along * along + narrowing * across * across;
        // Between antipodes, rounding could take it above 1 and make the distance NaN.
        2.0 * EARTH_RADIUS * haversine.min(1.0).sqrt().asin()
    }

    #[inline]
    fn north_south_distance(self, other: Point) -> f64 {
        EARTH_RADIUS * (other.latitude.to_radians() - self.latitude.to_radians()).abs()
    }
}

/// One square of a map that has 2^`level` of them each way. A point on the eastern or northern edge
/// falls in a column or row just beyond the map.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Cell {
    column: u32,
    row: u32,
    level: u32,
}

impl Cell {
    fn around(point: Point, level: u32, max_latitude: f64) -> Cell {
        let index =
            |at: f64, max: f64| ((at + max) / (2.0 * max) * f64::from(1u32 << level)) as u32;
        let (column, row) =
            (index(point.longitude, MAX_LONGITUDE), index(point.latitude, max_latitude));
        Cell { column, row, level }
    }

    fn bits(self) -> u64 {
        spread(self.column) << 1 | spread(self.row)
    }

    fn scores(self) -> Range<f64> {
        let score = |bits: u64| (bits << (2 * (FINEST - self.level))) as f64;
        score(self.bits())..score(self.bits() + 1)
    }

    #[inline]
    fn degrees(self, index: u32, max: f64) -> Range<f64> {
        let edge = |index: f64| index / f64::from(1u32 << self.level) * (2.0 * max) - max;
        edge(index.into())..edge(f64::from(index) + 1.0)
    }

    #[inline]
    fn longitudes(self) -> Range<f64> {
        self.degrees(self.column, MAX_LONGITUDE)
    }

    #[inline]
    fn latitudes(self) -> Range<f64> {
        self.degrees(self.row, MAX_LATITUDE)
    }

    /// A step wraps around the map.
    fn neighbour(self, east: i32, north: i32) -> Cell {
        let step = |index: u32, by: i32| match by {
            0 => index,
            _ => index.wrapping_add_signed(by) % (1 << self.level),
        };
        Cell { column: step(self.column, east), row: step(self.row, north), ..self }
    }
}

/// The bits that are in use once a number has been cut into runs of 1, 2, 4, 8, 16 and 32.
const RUNS: [u64; 6] = [
    0x5555_5555_5555_5555,
    0x3333_3333_3333_3333,
    0x0F0F_0F0F_0F0F_0F0F,
    0x00FF_00FF_00FF_00FF,
    0x0000_FFFF_0000_FFFF,
    0x0000_0000_FFFF_FFFF,
];

/// Moves bit n to bit 2n.
fn spread(number: u32) -> u64 {
    (0..5).rev().fold(number.into(), |bits: u64, step| (bits | bits << (1 << step)) & RUNS[step])
}

/// Moves bit 2n to bit n.
#[inline]
fn gather(bits: u64) -> u32 {
    (0..5).fold(bits & RUNS[0], |bits, step| (bits | bits >> (1 << step)) & RUNS[step + 1]) as u32
}

/// In metres, none of them negative.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Circle { radius: f64 },
    Box { width: f64, height: f64 },
}

#[derive(Clone, Copy, Debug)]
pub struct Area {
    pub centre: Point,
    pub shape: Shape,
}

impl Area {
    /// How far a point is from the centre, if it is inside.
    #[inline]
    pub fn distance_to(&self, point: Point) -> Option<f64> {
        let north_south = self.centre.north_south_distance(point);
        match self.shape {
            // This spares many points the trigonometry. The metre leaves rounding no say.
            Shape::Circle { radius } if north_south > radius + 1.0 => None,
            Shape::Circle { radius } => {
                Some(self.centre.distance(point)).filter(|&it| it <= radius)
            }
            Shape::Box { width, height } => {
                let abreast = Point { longitude: self.centre.longitude, ..point };
                (north_south <= height / 2.0 && point.distance(abreast) <= width / 2.0)
                    .then(|| self.centre.distance(point))
            }
        }
    }

    /// Ranges of scores that cover the area and do not overlap. Their sizes and their order are
    /// Redis's, and show in a reply that is not sorted.
    pub fn score_ranges(&self) -> impl Iterator<Item = Range<f64>> + use<> {
        const STEPS: [(i32, i32); 9] =
            [(0, 0), (0, 1), (0, -1), (1, 0), (-1, 0), (1, 1), (-1, 1), (1, -1), (-1, -1)];
        let (longitudes, latitudes) = self.bounds();
        let mut home = Cell::around(self.centre, self.level(), MAX_LATITUDE);
        let falls_short = home.neighbour(0, 1).latitudes().end < latitudes.end
            || home.neighbour(0, -1).latitudes().start > latitudes.start
            || home.neighbour(1, 0).longitudes().end < longitudes.end
            || home.neighbour(-1, 0).longitudes().start > longitudes.start;
        if falls_short && home.level > 1 {
            home = Cell::around(self.centre, home.level - 1, MAX_LATITUDE);
        }
        let is_needless = |step: i32, own: Range<f64>, wanted: &Range<f64>| {
            home.level > 1
                && (step < 0 && own.start < wanted.start || step > 0 && own.end > wanted.end)
        };
        let cells = STEPS.map(|(east, north)| {
            let is_needless = is_needless(east, home.longitudes(), &longitudes)
                || is_needless(north, home.latitudes(), &latitudes);
            (!is_needless).then(|| home.neighbour(east, north))
        });
        // On a map of four cells, steps in opposite directions meet.
        let unless_repeated =
            move |index: usize| cells[index].filter(|_| !cells[..index].contains(&cells[index]));
        (0..cells.len()).filter_map(unless_repeated).map(Cell::scores)
    }

    /// The longitudes and latitudes that it reaches, which may lie off the map.
    fn bounds(&self) -> (Range<f64>, Range<f64>) {
        let Point { longitude, latitude } = self.centre;
        let (east, north) = match self.shape {
            Shape::Circle { radius } => (radius, radius),
            Shape::Box { width, height } => (width / 2.0, height / 2.0),
        };
        let north = (north / EARTH_RADIUS).to_degrees();
        let poleward = if latitude < 0.0 { latitude - north } else { latitude + north };
        let east = (east / EARTH_RADIUS / poleward.to_radians().cos()).to_degrees();
        (longitude - east..longitude + east, latitude - north..latitude + north)
    }

    /// A level whose cells are about as large as the area. They narrow towards the poles.
    fn level(&self) -> u32 {
        let reach = match self.shape {
            Shape::Circle { radius } => radius,
            Shape::Box { width, height } => (width / 2.0).hypot(height / 2.0),
        };
        let doublings =
            (0..32).take_while(|&n| reach * f64::from(1u32 << n) < HALF_MAP_WIDTH).count();
        let narrowing = [66.0, 80.0].iter().filter(|&&it| self.centre.latitude.abs() > it).count();
        (doublings.saturating_sub(1 + narrowing) as u32).clamp(1, FINEST)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_point_has_the_score_and_the_hash_that_redis_gives_it() {
        let score = Point::new(13.361389, 38.115556).unwrap().score();
        assert_eq!(score, 3_479_099_956_230_698.0);
        let stored = Point::of_score(score);
        assert_eq!((stored.longitude, stored.latitude), (13.361389338970184, 38.1155563954963));
        assert_eq!(&stored.standard_hash(), b"sqc8b49rny0");
    }

    #[test]
    fn each_point_of_an_area_is_in_exactly_one_of_its_ranges() {
        let (mut rng, mut inside) = (fastrand::Rng::with_seed(1), 0);
        let mut around = |middle: f64, reach: f64| middle + (rng.f64() * 2.0 - 1.0) * reach;
        for round in 0..20_000 {
            let centre = Point::new(around(0.0, 180.0), around(0.0, 70.0)).unwrap();
            let radius = 10f64.powf(around(3.0, 3.0));
            let shapes =
                [Shape::Circle { radius }, Shape::Box { width: radius * 2.0, height: radius }];
            let (area, degrees) = (Area { centre, shape: shapes[round % 2] }, radius / 90_000.0);
            let longitude = (around(centre.longitude, degrees) + 540.0) % 360.0 - 180.0;
            let score = Point::new(longitude, around(centre.latitude, degrees)).unwrap().score();
            if area.distance_to(Point::of_score(score)).is_some() {
                assert_eq!(
                    area.score_ranges().filter(|it| it.contains(&score)).count(),
                    1,
                    "{area:?}"
                );
                inside += 1;
            }
        }
        assert!(inside > 5000);
    }
}
