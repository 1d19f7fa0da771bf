//! The `replication` section of `INFO`.

use super::Report;
use crate::commands::server::replication::Role;
use crate::contact::HostPort;
use crate::psync::{Phase, Status};
use crate::server::Server;

pub(super) fn replication(server: &Server, report: &mut Report) {
    let summary = server.shard.summary();
    let mut replicas = vec![];
    match Role::of(server, &summary, report.viewpoint) {
        Role::Primary(members) => {
            report.field("role", "master");
            replicas.extend(
                members
                    .into_iter()
                    .map(|(address, held)| (address, format!("state=online,offset={}", held.0))),
            );
        }
        Role::Replica(primary) => {
            link(report, primary, summary.streaming && !summary.loading, summary.loading);
            report.field("slave_read_repl_offset", summary.end.0);
            report.field("slave_repl_offset", summary.applied.0);
        }
        Role::Follower(status) => follower(report, status),
    }
    replicas.extend(server.followers.all().into_iter().map(|(address, progress)| {
        let (stage, offset) = (progress.stage.name(), progress.acknowledged.0);
        let lag = progress.last_heard.elapsed().as_secs();
        (address, format!("state={stage},offset={offset},lag={lag}"))
    }));
    report.field("connected_slaves", replicas.len());
    for (number, (HostPort { host, port }, progress)) in replicas.iter().enumerate() {
        report
            .field(format_args!("slave{number}"), format_args!("ip={host},port={port},{progress}"));
    }
    report.field("master_failover_state", server.following.failover.state());
    report.field("master_replid", server.shard.history_id());
    report.field("master_repl_offset", summary.end.0);
    report.field("repl_backlog_size", server.settings.current().repl_backlog_size);
    report.field("repl_backlog_first_byte_offset", summary.backlog_start.0);
    report.field("repl_backlog_histlen", summary.end.ahead_of(summary.backlog_start));
    report.field("slotraft_committed_offset", summary.committed.0);
}

fn link(report: &mut Report, HostPort { host, port }: HostPort, is_up: bool, is_syncing: bool) {
    report.field("role", "slave");
    report.field("master_host", host);
    report.field("master_port", port);
    report.field("master_link_status", if is_up { "up" } else { "down" });
    report.flag("master_sync_in_progress", is_syncing);
    report.flag("slave_read_only", true);
}

fn follower(report: &mut Report, status: Status) {
    let Status { source, phase, position, last_heard, error } = status;
    let is_up = phase == Phase::Streaming;
    link(report, HostPort { host: source.host, port: source.port }, is_up, phase == Phase::Syncing);
    let silence = last_heard.map_or(-1, |at| at.elapsed().as_secs() as i64);
    report.field("master_last_io_seconds_ago", if is_up { silence } else { -1 });
    let offset = position.map_or(0, |position| position.offset);
    report.field("slave_read_repl_offset", offset);
    report.field("slave_repl_offset", offset);
    report.flag("slotraft_following_halted", phase == Phase::Halted);
    if !is_up {
        report.field("master_link_down_since_seconds", silence);
        let cause = error.unwrap_or_default().replace(char::is_control, " ");
        report.field("slotraft_following_error", cause);
    }
}
