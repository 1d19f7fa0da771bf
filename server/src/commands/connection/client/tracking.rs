//! The subcommands of `CLIENT` for caches that clients keep. `crate::tracking` does the work.

use super::{FLAGS, SWITCH, switch};
use crate::client::Client;
use crate::command::*;
use crate::tracking::{Key, Reads, Tracking};

const TWO_REDIRECTS: CommandError =
    CommandError::fixed("ERR A client can only redirect to a single other client");
const NO_TARGET: CommandError =
    CommandError::fixed("ERR The client ID you want redirect to does not exist");
const SWITCHING: &str = "before disabling tracking for this client, and then re-enabling it with a \
                         different mode.";

pub(super) const TRACKING: Command = Command::on_client("client|tracking", tracking)
    .summary(
        "Has the server say when keys change that this connection has read, or that have a prefix.",
    )
    .since("6.0.0")
    .arity(Arity::AtLeast(3))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .args(&[
        SWITCH,
        Arg::integer("client-id").after("REDIRECT").optional(),
        Arg::string("prefix").after("PREFIX").optional().multiple(),
        Arg::token("BCAST").optional(),
        Arg::token("OPTIN").optional(),
        Arg::token("OPTOUT").optional(),
        Arg::token("NOLOOP").optional(),
    ]);

fn tracking(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (mut switched, _) = (args.clone(), args.next());
    let (mut wanted, mut prefixes) = (Tracking::default(), vec![]);
    let (mut opt_in, mut opt_out) = (false, false);
    while !args.is_empty() {
        if args.len() >= 2 && args.keyword("REDIRECT") {
            wanted.redirect.take().map_or(Ok(()), |_| Err(TWO_REDIRECTS))?;
            wanted.redirect = Some(client.server.clients.find(args.integer()?).ok_or(NO_TARGET)?);
        } else if args.len() >= 2 && args.keyword("PREFIX") {
            prefixes.push(Key::from(args.bytes()?));
        } else if !(args.flag("BCAST", &mut wanted.broadcast)
            || args.flag("NOLOOP", &mut wanted.no_loop)
            || args.flag("OPTIN", &mut opt_in)
            || args.flag("OPTOUT", &mut opt_out))
        {
            return Err(CommandError::SYNTAX);
        }
    }
    let trackers = &client.server.keyspace.hub.trackers;
    if !switch(&mut switched)? {
        trackers.stop(&client.handle);
        client.reads = Reads::Untracked;
        return Ok(reply.ok());
    }
    let old = client.handle.tracking.lock().as_ref().map(|it| (it.broadcast, it.prefixes.clone()));
    let complaint = match client.reads {
        _ if !wanted.broadcast && !prefixes.is_empty() => {
            Some("PREFIX option requires BCAST mode to be enabled".into())
        }
        _ if old.as_ref().is_some_and(|(broadcast, _)| *broadcast != wanted.broadcast) => {
            Some(format!("You can't switch BCAST mode on/off {SWITCHING}"))
        }
        _ if wanted.broadcast && (opt_in || opt_out) => {
            Some("OPTIN and OPTOUT are not compatible with BCAST".into())
        }
        _ if opt_in && opt_out => Some("You can't specify both OPTIN mode and OPTOUT mode".into()),
        Reads::OptIn { .. } if opt_out => {
            Some(format!("You can't switch OPTIN/OPTOUT mode {SWITCHING}"))
        }
        Reads::OptOut { .. } if opt_in => {
            Some(format!("You can't switch OPTIN/OPTOUT mode {SWITCHING}"))
        }
        _ => overlap(&prefixes, &Vec::from_iter(old.unwrap_or_default().1)),
    };
    complaint.map_or(Ok(()), |complaint| Err(CommandError::general(complaint)))?;
    if wanted.broadcast && prefixes.is_empty() {
        prefixes.push(Key::default());
    }
    client.reads = match (wanted.broadcast, opt_in, opt_out) {
        (true, ..) => Reads::Untracked,
        (_, true, _) => Reads::OptIn { exception: false },
        (_, _, true) => Reads::OptOut { exception: false },
        _ => Reads::All,
    };
    trackers.start(&client.handle, Tracking { prefixes: prefixes.into_iter().collect(), ..wanted });
    Ok(reply.ok())
}

/// In sorted order a prefix comes right before one that it starts, so only neighbours are compared.
fn overlap(new: &[Key], existing: &[Key]) -> Option<String> {
    let mut all = Vec::from_iter(new.iter().chain(existing).zip(0..));
    all.sort_unstable();
    let overlapping = all.array_windows().filter(|[(short, _), (long, _)]| long.starts_with(short));
    let pairs = overlapping.map(|&[a, b]| if a.1 < b.1 { (a, b) } else { (b, a) });
    let ((first, _), (second, place)) =
        pairs.into_iter().find(|((_, place), _)| *place < new.len())?;
    let other = if place < new.len() { "another provided" } else { "an existing" };
    let [first, second] = [first, second].map(|prefix| String::from_utf8_lossy(prefix));
    Some(format!(
        "Prefix '{first}' overlaps with {other} prefix '{second}'. Prefixes for a single client must \
         not overlap."
    ))
}

pub(super) const CACHING: Command = Command::on_client("client|caching", caching)
    .summary("Says whether the next command's keys are tracked, under OPTIN or OPTOUT.")
    .since("6.0.0")
    .arity(Arity::Exactly(3))
    .flags(FLAGS)
    .acl(&[Acl::Connection])
    .args(&[Arg::one_of("mode", &[Arg::token("YES"), Arg::token("NO")])]);

fn caching(client: &mut Client, mut args: Args<'_>, reply: Reply<'_>) -> Outcome {
    if client.handle.tracking.lock().is_none() {
        return Err(CommandError::fixed(
            "ERR CLIENT CACHING can be called only when the client is in tracking mode with OPTIN or \
             OPTOUT mode enabled",
        ));
    }
    let modes = [("YES", ("YES", "OPTIN")), ("NO", ("NO", "OPTOUT"))];
    match (args.choice(&modes).ok_or(CommandError::SYNTAX)?, &mut client.reads) {
        (("YES", _), Reads::OptIn { exception }) | (("NO", _), Reads::OptOut { exception }) => {
            *exception = true;
            Ok(reply.ok())
        }
        ((answer, mode), _) => Err(CommandError::general(format_args!(
            "CLIENT CACHING {answer} is only valid when tracking is enabled in {mode} mode."
        ))),
    }
}

pub(super) const GETREDIR: Command = Command::on_client("client|getredir", getredir)
    .summary("Returns the id of the client that gets this one's invalidations: 0 for itself, -1 for none.")
    .since("6.0.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection]);

fn getredir(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    Ok(reply.integer(client.handle.tracking.lock().as_ref().map_or(-1, Tracking::redirect_id)))
}

pub(super) const TRACKINGINFO: Command = Command::on_client("client|trackinginfo", trackinginfo)
    .summary("Describes how this connection is tracked.")
    .since("6.2.0")
    .arity(Arity::Exactly(2))
    .flags(FLAGS)
    .acl(&[Acl::Connection]);

fn trackinginfo(client: &mut Client, _: Args<'_>, reply: Reply<'_>) -> Outcome {
    let (tracking, reads) = (client.handle.tracking.lock(), client.reads);
    let is = |test: fn(&Tracking) -> bool| tracking.as_ref().is_some_and(test);
    let flags = [
        (if tracking.is_some() { "on" } else { "off" }, true),
        ("bcast", is(|it| it.broadcast)),
        ("optin", matches!(reads, Reads::OptIn { .. })),
        ("caching-yes", reads == Reads::OptIn { exception: true }),
        ("optout", matches!(reads, Reads::OptOut { .. })),
        ("caching-no", reads == Reads::OptOut { exception: true }),
        ("noloop", is(|it| it.no_loop)),
        ("broken_redirect", is(|it| it.is_broken)),
    ];
    Ok(reply.map(|map| {
        map.field("flags").set(|set| {
            flags
                .iter()
                .filter(|(_, applies)| *applies)
                .for_each(|(flag, _)| _ = set.item().bulk(flag));
        });
        map.field("redirect").integer(tracking.as_ref().map_or(-1, Tracking::redirect_id));
        map.field("prefixes").bulks(tracking.iter().flat_map(|it| &it.prefixes));
    }))
}
