//! The section of `INFO` that `slotraft health` reads: `ok`, or what is wrong, for each check.

use super::Report;
use crate::monitoring::health::Check;
use crate::server::Server;

pub(super) fn checks(server: &Server, report: &mut Report) {
    for check in Check::ALL {
        let verdict = check.run(Some(server)).map_or_else(|it| it.to_string(), |()| "ok".into());
        report.field(format_args!("slotraft_{}", check.name()), verdict);
    }
}
