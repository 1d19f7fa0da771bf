//! A command's arguments as `COMMAND DOCS` and the docs describe them. Handlers do not parse by this.

#[derive(Clone, Copy, Debug)]
pub struct Arg {
    pub name: &'static str,
    pub kind: ArgKind,
    /// The keyword that comes before it or, for [`ArgKind::Token`], that it is.
    pub token: Option<&'static str>,
    pub optional: bool,
    pub multiple: bool,
}

#[derive(Clone, Copy, Debug)]
pub enum ArgKind {
    Key,
    String,
    Integer,
    Double,
    Pattern,
    UnixTime,
    Token,
    OneOf(&'static [Arg]),
    Block(&'static [Arg]),
}

impl Arg {
    pub const fn new(name: &'static str, kind: ArgKind) -> Arg {
        Arg { name, kind, token: None, optional: false, multiple: false }
    }

    pub const fn key(name: &'static str) -> Arg {
        Arg::new(name, ArgKind::Key)
    }

    pub const fn string(name: &'static str) -> Arg {
        Arg::new(name, ArgKind::String)
    }

    pub const fn integer(name: &'static str) -> Arg {
        Arg::new(name, ArgKind::Integer)
    }

    pub const fn double(name: &'static str) -> Arg {
        Arg::new(name, ArgKind::Double)
    }

    /// A keyword on its own, such as `NX`.
    pub const fn token(token: &'static str) -> Arg {
        Arg::new(token, ArgKind::Token).after(token)
    }

    pub const fn one_of(name: &'static str, choices: &'static [Arg]) -> Arg {
        Arg::new(name, ArgKind::OneOf(choices))
    }

    pub const fn block(name: &'static str, parts: &'static [Arg]) -> Arg {
        Arg::new(name, ArgKind::Block(parts))
    }

    pub const fn after(self, token: &'static str) -> Arg {
        Arg { token: Some(token), ..self }
    }

    pub const fn optional(self) -> Arg {
        Arg { optional: true, ..self }
    }

    pub const fn multiple(self) -> Arg {
        Arg { multiple: true, ..self }
    }
}

/// Where the first member or field of a collection stands among `args`, if no option comes before it.
pub(super) const fn member_position(mut args: &[Arg], mut position: usize) -> Option<usize> {
    while let [arg, rest @ ..] = args {
        match (arg.kind, arg.name.as_bytes()) {
            _ if arg.optional => {}
            _ if arg.token.is_some() => return None,
            (ArgKind::String, b"member" | b"field") => return Some(position),
            (ArgKind::Block(parts), _) => return member_position(parts, position),
            (ArgKind::OneOf(_), _) => return None,
            _ => position += 1,
        }
        args = rest;
    }
    None
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_member_is_found_in_the_declaration() {
        let at = |name: &str| crate::command::find(name.as_bytes()).unwrap().member_at;
        let names = ["hget", "hset", "sismember", "sadd", "zrank", "zadd", "zincrby", "geoadd"];
        assert_eq!(names.map(at), [2, 2, 2, 2, 2, 3, 3, 4].map(Some));
        assert_eq!(["set", "lpush", "zrange", "hexpire"].map(at), [None; 4]);
    }
}
