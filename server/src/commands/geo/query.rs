//! The arguments of the six commands that search an area.

use std::ops::Range;

use slotraft_proto::double;
use slotraft_proto::geo::{Area, Point, Shape};
use slotraft_proto::request::Request;

use super::{take_point, take_unit};
use crate::command::{Args, CommandError};
use crate::types::View;
use crate::types::sorted_set::SortedSet;

const NO_SUCH_MEMBER: CommandError =
    CommandError::fixed("ERR could not decode requested zset member");
const NEGATIVE_RADIUS: CommandError = CommandError::fixed("ERR radius cannot be negative");
const NEGATIVE_SIDE: CommandError = CommandError::fixed("ERR height or width cannot be negative");
const NO_COUNT: CommandError = CommandError::fixed("ERR COUNT must be > 0");
const ANY_WITHOUT_COUNT: CommandError =
    CommandError::fixed("ERR the ANY argument requires COUNT argument");

#[derive(Clone, Copy)]
pub enum Form<'a> {
    /// `GEOSEARCH`, or `GEOSEARCHSTORE` with its destination.
    Search(Option<&'a [u8]>),
    /// The older commands, whose centre and radius come first.
    Radius { origin: Origin, may_store: bool },
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Origin {
    Point,
    Member,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    NearestFirst,
    FarthestFirst,
}

#[derive(Default)]
pub struct Query<'a> {
    origin: Option<Origin>,
    /// A missing key has no member to be the centre.
    centre: Option<Point>,
    shape: Option<Shape>,
    /// In metres.
    pub unit: f64,
    pub order: Option<Order>,
    pub count: Option<usize>,
    /// Whether the first `count` places that are found will do.
    pub any: bool,
    pub with_distance: bool,
    pub with_hash: bool,
    pub with_point: bool,
    pub destination: Option<&'a [u8]>,
    pub store_distance: bool,
}

impl<'a> Query<'a> {
    pub fn parse(
        mut args: Args<'a>,
        form: Form<'a>,
        set: View<'_, SortedSet>,
    ) -> Result<Query<'a>, CommandError> {
        let mut query = Query::default();
        match form {
            Form::Search(destination) => query.destination = destination,
            // Without a key, Redis does not look at the member or the radius.
            Form::Radius { origin: Origin::Member, .. } if set.len() == 0 => _ = args.nth(2),
            Form::Radius { origin, .. } => {
                query.take_centre(&mut args, origin, set)?;
                query.take_circle(&mut args)?;
            }
        }
        while !args.is_empty() {
            let is_taken = query.take_common(&mut args)?
                || match form {
                    Form::Search(_) => query.take_for_search(&mut args, set)?,
                    Form::Radius { may_store, .. } => may_store && query.take_store(&mut args),
                };
            if !is_taken {
                return Err(CommandError::SYNTAX);
            }
        }
        query.check(form, args.command_name())?;
        if query.count.is_some() && !query.any {
            query.order.get_or_insert(Order::NearestFirst);
        }
        Ok(query)
    }

    pub fn area(&self) -> Option<Area> {
        Some(Area { centre: self.centre?, shape: self.shape? })
    }

    pub fn has_details(&self) -> bool {
        self.with_distance || self.with_hash || self.with_point
    }

    fn take_common(&mut self, args: &mut Args<'a>) -> Result<bool, CommandError> {
        if args.flag("WITHDIST", &mut self.with_distance)
            || args.flag("WITHHASH", &mut self.with_hash)
            || args.flag("WITHCOORD", &mut self.with_point)
            || args.flag("ANY", &mut self.any)
        {
            return Ok(true);
        }
        let orders = [("ASC", Order::NearestFirst), ("DESC", Order::FarthestFirst)];
        if let Some(order) = args.choice(&orders) {
            self.order = Some(order);
        } else if args.keyword("COUNT") {
            let count = usize::try_from(args.integer()?).ok().filter(|&count| count > 0);
            self.count = Some(count.ok_or(NO_COUNT)?);
        } else {
            return Ok(false);
        }
        Ok(true)
    }

    fn take_for_search(
        &mut self,
        args: &mut Args<'a>,
        set: View<'_, SortedSet>,
    ) -> Result<bool, CommandError> {
        let (left, origin) = (args.len(), self.origin);
        let is_box = self.shape.map(|shape| matches!(shape, Shape::Box { .. }));
        if origin != Some(Origin::Point) && args.keyword("FROMMEMBER") {
            self.take_centre(args, Origin::Member, set)?;
        } else if origin != Some(Origin::Member) && left > 2 && args.keyword("FROMLONLAT") {
            self.take_centre(args, Origin::Point, set)?;
        } else if is_box != Some(true) && left > 2 && args.keyword("BYRADIUS") {
            self.take_circle(args)?;
        } else if is_box != Some(false) && left > 3 && args.keyword("BYBOX") {
            self.take_box(args)?;
        } else {
            return Ok(
                self.destination.is_some() && args.flag("STOREDIST", &mut self.store_distance)
            );
        }
        Ok(true)
    }

    /// Must agree with [`locate_store`].
    fn take_store(&mut self, args: &mut Args<'a>) -> bool {
        let Some(store_distance) = args.choice(&[("STORE", false), ("STOREDIST", true)]) else {
            return false;
        };
        (self.destination, self.store_distance) = (args.next(), store_distance);
        self.destination.is_some()
    }

    fn take_centre(
        &mut self,
        args: &mut Args<'a>,
        origin: Origin,
        set: View<'_, SortedSet>,
    ) -> Result<(), CommandError> {
        self.origin = Some(origin);
        self.centre = match origin {
            Origin::Point => Some(take_point(args)?),
            Origin::Member => set.score(args.bytes()?).map(Point::of_score),
        };
        if self.centre.is_none() && set.len() > 0 { Err(NO_SUCH_MEMBER) } else { Ok(()) }
    }

    fn take_circle(&mut self, args: &mut Args<'a>) -> Result<(), CommandError> {
        let radius = take_length(args, "radius")?;
        if radius < 0.0 {
            return Err(NEGATIVE_RADIUS);
        }
        self.unit = take_unit(args)?;
        self.shape = Some(Shape::Circle { radius: radius * self.unit });
        Ok(())
    }

    fn take_box(&mut self, args: &mut Args<'a>) -> Result<(), CommandError> {
        let (width, height) = (take_length(args, "width")?, take_length(args, "height")?);
        if width < 0.0 || height < 0.0 {
            return Err(NEGATIVE_SIDE);
        }
        self.unit = take_unit(args)?;
        self.shape = Some(Shape::Box { width: width * self.unit, height: height * self.unit });
        Ok(())
    }

    fn check(&self, form: Form<'_>, command: &[u8]) -> Result<(), CommandError> {
        let is_search = matches!(form, Form::Search(_));
        let missing = |options| {
            let command = command.escape_ascii();
            let cause = format_args!("exactly one of {options} can be specified for {command}");
            Err(CommandError::general(cause))
        };
        if self.destination.is_some() && self.has_details() {
            let culprit = if is_search { "GEOSEARCHSTORE" } else { "STORE option in GEORADIUS" };
            Err(CommandError::general(format_args!(
                "{culprit} is not compatible with WITHDIST, WITHHASH and WITHCOORD options"
            )))
        } else if is_search && self.origin.is_none() {
            missing("FROMMEMBER or FROMLONLAT")
        } else if is_search && self.shape.is_none() {
            missing("BYRADIUS and BYBOX")
        } else if self.any && self.count.is_none() {
            Err(ANY_WITHOUT_COUNT)
        } else {
            Ok(())
        }
    }
}

fn take_length(args: &mut Args<'_>, name: &str) -> Result<f64, CommandError> {
    let length = double::parse(args.bytes()?);
    length.ok_or_else(|| CommandError::general(format_args!("need numeric {name}")))
}

/// Where the key after the last `keyword` is, among the options from `start` on. A key may itself be
/// named `STORE`.
pub fn locate_store(request: Request<'_>, start: usize, keyword: &str) -> Range<usize> {
    let (mut args, mut found) = (Args::new(request, start.min(request.arg_count())), 0..0);
    while args.len() >= 2 {
        let position = request.arg_count() - args.len() + 1;
        if args.choice(&[("STORE", "STORE"), ("STOREDIST", "STOREDIST")]) == Some(keyword) {
            found = position..position + 1;
        }
        args.next();
    }
    found
}
