//! A selector: one set of commands, keys and channels. A call is allowed if one selector allows all of it.

use slotraft_proto::glob;
use slotraft_proto::request::Request;

use super::command_rules::CommandRules;
use super::user::{RuleError, has_space};
use crate::batch::Call;
use crate::command::{Flag, KeyUse};

const READ: u8 = 1;
const WRITE: u8 = 2;

/// Why a call is not allowed, with the argument at fault. Of several selectors' the greatest is reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Denial {
    Command,
    Key(usize),
    Channel(usize),
}

#[derive(Clone, PartialEq)]
pub struct Selector {
    pub commands: CommandRules,
    /// Each pattern with what it grants. `None` for `allkeys`.
    keys: Option<Vec<(Vec<u8>, u8)>>,
    /// `None` for `allchannels`.
    channels: Option<Vec<Vec<u8>>>,
}

impl Selector {
    /// `all_channels` is `acl-pubsub-default`.
    pub fn new(all_channels: bool) -> Selector {
        let channels = (!all_channels).then(Vec::new);
        Selector { commands: CommandRules::all(false), keys: Some(vec![]), channels }
    }

    pub fn apply(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        match &rule.to_ascii_lowercase()[..] {
            b"allkeys" | b"~*" => self.keys = None,
            b"resetkeys" => self.keys = Some(vec![]),
            b"allchannels" | b"&*" => self.channels = None,
            b"resetchannels" => self.channels = Some(vec![]),
            b"allcommands" => self.commands = CommandRules::all(true),
            b"nocommands" => self.commands = CommandRules::all(false),
            // Valkey writes this for a user who may select any database, as all of ours may.
            b"alldbs" => {}
            [b'~' | b'%', ..] => self.add_keys(rule)?,
            [b'&', ..] => self.add_channels(&rule[1..])?,
            [sign @ (b'+' | b'-'), name @ ..] => self.commands.apply(name, *sign == b'+')?,
            _ => return Err(RuleError::Syntax),
        }
        Ok(())
    }

    fn add_keys(&mut self, rule: &[u8]) -> Result<(), RuleError> {
        let keys = self.keys.as_mut().ok_or(RuleError::AfterAllKeys)?;
        let mut parts = rule.splitn(2, |&byte| byte == b'~');
        let (prefix, pattern) = (parts.next().unwrap_or(b""), parts.next().unwrap_or(b""));
        let grants = match &prefix.to_ascii_uppercase()[..] {
            _ if has_space(pattern) => return Err(RuleError::Syntax),
            b"" | b"%RW" | b"%WR" => READ | WRITE,
            b"%R" => READ,
            b"%W" => WRITE,
            _ => return Err(RuleError::Syntax),
        };
        match keys.iter_mut().find(|(known, _)| known == pattern) {
            Some((_, granted)) => *granted |= grants,
            None => keys.push((pattern.into(), grants)),
        }
        Ok(())
    }

    fn add_channels(&mut self, pattern: &[u8]) -> Result<(), RuleError> {
        let channels = self.channels.as_mut().ok_or(RuleError::AfterAllChannels)?;
        if has_space(pattern) {
            return Err(RuleError::Syntax);
        } else if !channels.iter().any(|known| known == pattern) {
            channels.push(pattern.into());
        }
        Ok(())
    }

    pub fn allows_all(&self) -> bool {
        self.keys.is_none() && self.channels.is_none() && self.commands.allows_all()
    }

    pub fn check(&self, call: &Call<'_>) -> Result<(), Denial> {
        if !self.commands.allows(call.command, call.request) {
            return Err(Denial::Command);
        }
        self.check_keys(call)?;
        match call.command.has(Flag::PubSub) {
            true => self.check_channels(call.command.name, call.request),
            false => Ok(()),
        }
    }

    fn check_keys(&self, call: &Call<'_>) -> Result<(), Denial> {
        let Some(patterns) = &self.keys else { return Ok(()) };
        let narrowed = call.command.key_uses.map(|uses| uses(call.args()));
        for spec in call.command.keys.iter().filter(|it| !it.uses.contains(&KeyUse::NotKey)) {
            let needs = needs(narrowed.unwrap_or(spec.uses));
            for at in spec.named(call.request) {
                let Some(key) = call.request.arg(at) else { break };
                let mut sufficient = patterns.iter().filter(|(_, grants)| grants & needs == needs);
                if !sufficient.any(|(pattern, _)| glob::matches(pattern, key)) {
                    return Err(Denial::Key(at));
                }
            }
        }
        Ok(())
    }

    fn check_channels(&self, command: &str, request: Request<'_>) -> Result<(), Denial> {
        let count = match command {
            "publish" | "spublish" => 1,
            "subscribe" | "ssubscribe" | "psubscribe" => usize::MAX,
            _ => 0,
        };
        let mut names = request.args().enumerate().skip(1).take(count);
        let closed = names.find(|(_, name)| !self.allows_channel(name, command == "psubscribe"));
        closed.map_or(Ok(()), |(at, _)| Err(Denial::Channel(at)))
    }

    /// A subscriber's pattern must be one of the selector's, letter for letter.
    pub fn allows_channel(&self, name: &[u8], is_pattern: bool) -> bool {
        let covers =
            |ours: &Vec<u8>| if is_pattern { ours == name } else { glob::matches(ours, name) };
        self.channels.as_ref().is_none_or(|patterns| patterns.iter().any(covers))
    }

    pub fn reads_every_key(&self) -> bool {
        let is_all = |(pattern, grants): &(Vec<u8>, u8)| pattern == b"*" && grants & READ != 0;
        self.keys.as_ref().is_none_or(|patterns| patterns.iter().any(is_all))
    }

    pub fn describe_keys(&self) -> Vec<Vec<u8>> {
        let Some(patterns) = &self.keys else { return vec![b"~*".into()] };
        let prefix = |grants| match grants {
            READ => "%R~",
            WRITE => "%W~",
            _ => "~",
        };
        patterns.iter().map(|(text, grants)| [prefix(*grants).as_bytes(), text].concat()).collect()
    }

    pub fn describe_channels(&self) -> Vec<Vec<u8>> {
        let Some(patterns) = &self.channels else { return vec![b"&*".into()] };
        patterns.iter().map(|pattern| [b"&", &pattern[..]].concat()).collect()
    }

    /// Rules that make this selector, whatever `acl-pubsub-default` is.
    pub fn describe(&self) -> Vec<u8> {
        let mut rules = self.describe_keys();
        // No pattern may follow `~*`, so ahead of others it is spelled another way.
        let early = rules.iter_mut().rev().skip(1);
        early.filter(|rule| *rule == b"~*").for_each(|rule| *rule = b"%RW~*".into());
        rules.extend(self.channels.is_some().then(|| b"resetchannels".into()));
        [rules, self.describe_channels(), self.commands.describe()].concat().join(&b' ')
    }
}

fn needs(uses: &[KeyUse]) -> u8 {
    uses.iter().fold(0, |needs, it| match it {
        KeyUse::Access => needs | READ,
        KeyUse::Update | KeyUse::Insert | KeyUse::Delete => needs | WRITE,
        _ => needs,
    })
}
