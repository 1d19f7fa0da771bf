//! The fields of `INFO` about scripts and functions.

use super::Report;
use crate::scripting::{Kind, memory_in_use};
use crate::server::Server;

pub(super) fn memory(server: &Server, report: &mut Report) {
    let (cache, libraries) = (server.scripts.cache.usage(), server.keyspace.libraries());
    let library_size: usize = libraries.sources().map(<[u8]>::len).sum();
    let [for_scripts, for_functions] = [Kind::Script, Kind::Function].map(memory_in_use);
    report.field("used_memory_lua", for_scripts);
    report.field("used_memory_vm_eval", for_scripts);
    report.field("used_memory_vm_functions", for_functions);
    report.field("used_memory_vm_total", for_scripts + for_functions);
    report.field("used_memory_scripts_eval", cache.size);
    report.field("used_memory_functions", library_size);
    report.field("used_memory_scripts", cache.size + library_size);
    report.field("number_of_cached_scripts", cache.count);
    report.field("number_of_functions", libraries.function_count());
    report.field("number_of_libraries", libraries.iter().len());
}
