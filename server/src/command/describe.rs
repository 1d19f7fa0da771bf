//! What follows from a declaration: Redis's names for its parts, its ACL categories, and its usage.

use super::{Acl, Arg, ArgKind, Command, Flag, KeyUse};

impl Command {
    /// Its ACL categories without their `@`, in the order that `COMMAND` lists them.
    pub fn categories(&self) -> impl Iterator<Item = &'static str> {
        let declared = |category| self.acl.contains(&category);
        let categories = [
            ("keyspace", declared(Acl::Keyspace)),
            ("read", self.has(Flag::ReadOnly) && !declared(Acl::Scripting)),
            ("write", self.has(Flag::Write)),
            ("set", declared(Acl::Set)),
            ("sortedset", declared(Acl::SortedSet)),
            ("list", declared(Acl::List)),
            ("hash", declared(Acl::Hash)),
            ("string", declared(Acl::String)),
            ("bitmap", declared(Acl::Bitmap)),
            ("hyperloglog", declared(Acl::HyperLogLog)),
            ("geo", declared(Acl::Geo)),
            ("stream", declared(Acl::Stream)),
            ("pubsub", self.has(Flag::PubSub)),
            ("admin", declared(Acl::Admin) || self.has(Flag::Admin)),
            ("fast", self.has(Flag::Fast)),
            ("slow", !self.has(Flag::Fast)),
            ("blocking", self.has(Flag::Blocking)),
            ("dangerous", declared(Acl::Dangerous) || self.has(Flag::Admin)),
            ("connection", declared(Acl::Connection)),
            ("transaction", declared(Acl::Transaction)),
            ("scripting", declared(Acl::Scripting)),
        ];
        categories.into_iter().filter_map(|(name, applies)| applies.then_some(name))
    }

    /// How it is called, such as `CONFIG GET parameter [parameter ...]`.
    pub fn usage(&self) -> String {
        let name = self.name.to_uppercase().replace('|', " ");
        self.args.iter().fold(name, |usage, arg| format!("{usage} {}", arg.usage()))
    }
}

impl Arg {
    fn usage(&self) -> String {
        let joined = |args: &[Arg], glue| Vec::from_iter(args.iter().map(Arg::usage)).join(glue);
        let once = match self.kind {
            ArgKind::Token => self.name.into(),
            ArgKind::Block(parts) => joined(parts, " "),
            // Square brackets are enough to set the choices off.
            ArgKind::OneOf(choices) if self.optional && self.token.is_none() && !self.multiple => {
                joined(choices, " | ")
            }
            ArgKind::OneOf(choices) => format!("<{}>", joined(choices, " | ")),
            _ => self.name.into(),
        };
        let mut usage = if self.multiple { format!("{once} [{once} ...]") } else { once };
        if let Some(token) = self.token.filter(|_| !matches!(self.kind, ArgKind::Token)) {
            usage = format!("{token} {usage}");
        }
        if self.optional { format!("[{usage}]") } else { usage }
    }
}

impl ArgKind {
    pub fn name(self) -> &'static str {
        match self {
            ArgKind::Key => "key",
            ArgKind::String => "string",
            ArgKind::Integer => "integer",
            ArgKind::Double => "double",
            ArgKind::Pattern => "pattern",
            ArgKind::UnixTime => "unix-time",
            ArgKind::Token => "pure-token",
            ArgKind::OneOf(_) => "oneof",
            ArgKind::Block(_) => "block",
        }
    }
}

impl Flag {
    pub fn name(self) -> &'static str {
        match self {
            Flag::Write => "write",
            Flag::ReadOnly => "readonly",
            Flag::DenyOom => "denyoom",
            Flag::Admin => "admin",
            Flag::PubSub => "pubsub",
            Flag::NoScript => "noscript",
            Flag::Blocking => "blocking",
            Flag::Loading => "loading",
            Flag::Stale => "stale",
            Flag::SkipMonitor => "skip_monitor",
            Flag::SkipSlowlog => "skip_slowlog",
            Flag::Asking => "asking",
            Flag::Fast => "fast",
            Flag::NoAuth => "no_auth",
            Flag::NoMandatoryKeys => "no_mandatory_keys",
            Flag::NoAsyncLoading => "no_async_loading",
            Flag::NoMulti => "no_multi",
            Flag::AllowBusy => "allow_busy",
        }
    }
}

impl KeyUse {
    pub fn name(self) -> &'static str {
        match self {
            KeyUse::Ro => "RO",
            KeyUse::Rw => "RW",
            KeyUse::Ow => "OW",
            KeyUse::Rm => "RM",
            KeyUse::Access => "access",
            KeyUse::Update => "update",
            KeyUse::Insert => "insert",
            KeyUse::Delete => "delete",
            KeyUse::NotKey => "not_key",
            KeyUse::Incomplete => "incomplete",
            KeyUse::VariableFlags => "variable_flags",
        }
    }
}
