//! Every setting that the server honours, each declared once.
//!
//! After an edit, `UPDATE_DOCS=1 cargo test -p slotraft config` refreshes `docs/configuration.md`.

use std::path::PathBuf;
use std::time::Duration;

use slotraft_cluster::Address;
use slotraft_proto::aof::Fsync;

use super::choices::*;
use super::clients::{ByClass, BytesOrPercent, OutputLimits, Percentiles, Share};
use super::events::{EventFlags, EventLetters};
use super::format::{
    Addresses, BindAddress, FSYNC_POLICIES, FileName, Folder, Format, Host, Integer, LOG_LEVELS,
    LogLevel, Memory, Millis, SaveRule, SaveRules, Seconds, Text, Word, YesNo,
};
use super::membership::Nodes;
use super::setting::{Change, Setting, settings};
use super::sockets::{BY_COMMON_NAME, DEMANDS, Demand, Mode};
use super::source::Source;
use crate::admin::endpoint::Endpoint;

// Redis's limits are those of its C types, and they show in its error texts.
pub(super) const INT: i64 = i32::MAX as i64;
pub(super) const LONG: i64 = i64::MAX;
const PORT: i64 = u16::MAX as i64;
/// With a shorter timeout, healthy nodes would be suspected between their heartbeats.
const THREE_BEATS: i64 = 150;
const MB: i64 = 1 << 20;

pub const BUS_PORT_OFFSET: u16 = 10_000;

settings! {
    /// The TCP port for clients; 0 for none.
    "port" => port: u16 = "6379", Integer(0, PORT), Startup;
    /// The HTTP port for metrics, health checks and the status page; 0 for none.
    "metrics-port" => metrics_port: u16 = "0", Integer(0, PORT), Startup;
    /// Where to listen. `*` and `::*` mean every address; a leading `-` skips one that is missing.
    "bind" => bind: Vec<BindAddress> = "* -::*", Addresses, Startup;
    /// The path of a Unix socket for clients; empty for none.
    "unixsocket" => unixsocket: String = "", Text, Startup;
    /// Its permissions; 0 leaves them to the umask.
    "unixsocketperm" => unixsocketperm: u32 = "0", Mode, Startup;
    /// Serve only clients on this machine, unless the default user has a password.
    "protected-mode" => protected_mode: bool = "yes", YesNo, Live;
    /// Who may use `DEBUG`: nobody, everybody, or clients on the loopback interface.
    "enable-debug-command" => enable_debug_command: Allowed = "no", ALLOWED, Startup;
    /// Who may change `dir` and `dbfilename` by `CONFIG SET`.
    "enable-protected-configs" => enable_protected_configs: Allowed = "no", ALLOWED, Startup;
    /// How many connections may wait to be accepted.
    "tcp-backlog" => tcp_backlog: u32 = "511", Integer(0, INT), Startup;
    /// The quiet time after which TCP probes a client; 0 for never.
    "tcp-keepalive" => tcp_keepalive: Duration = "300", Seconds(0, INT), Live;
    /// The idle time after which a client is disconnected; 0 for never.
    "timeout" => timeout: Duration = "0", Seconds(0, INT), Live;
    /// How many clients may be connected at once.
    "maxclients" => maxclients: usize = "10000", Integer(1, u32::MAX as i64), Live;
    /// How many workers serve clients; 0 for one per core.
    "io-threads" => io_threads: usize = "0", Integer(0, 256), Startup;
    /// How many databases a lone server has. A cluster node always has one.
    "databases" => databases: usize = "16", Integer(1, INT), Startup;
    /// The longest argument that a request may carry.
    "proto-max-bulk-len" => proto_max_bulk_len: usize = "512mb", Memory(MB, LONG), Live;
    /// How much unprocessed input a client may have before it is disconnected.
    "client-query-buffer-limit" => client_query_buffer_limit: usize = "1gb", Memory(MB, LONG), Live;
    /// Which keyspace events are published, and on which channels.
    "notify-keyspace-events" => notify_keyspace_events: EventFlags = "", EventLetters, Live;
    /// Send each primary's keyspace events to subscribers on every node. Set it alike on all.
    "cluster-keyspace-events" => cluster_keyspace_events: bool = "no", YesNo, Live;
    /// How much unsent output disconnects a client: at once, or after a time. 0 is no limit.
    "client-output-buffer-limit" => client_output_buffer_limit: OutputLimits
        = "normal 0 0 0 slave 268435456 67108864 60 pubsub 33554432 8388608 60", ByClass, Live;
    /// How much all clients' buffers may hold before the largest are disconnected; 0 for no limit.
    "maxmemory-clients" => maxmemory_clients: Share = "0", BytesOrPercent, Live;
    /// How many keys `CLIENT TRACKING` remembers readers for; 0 for no limit.
    "tracking-table-max-keys" => tracking_table_max_keys: usize = "1000000", Integer(0, LONG), Live;

    /// The password of the default user; empty for none.
    "requirepass" => requirepass: String = "", Text, Live;
    /// The password for a followed server, or the secret that nodes prove to each other (if empty, `requirepass`).
    "masterauth" | "primaryauth" => masterauth: String = "", Text, Live;
    /// A second secret that will do, while the first is being changed node by node.
    "cluster-previous-secret" => cluster_previous_secret: String = "", Text, Live;
    /// The file of users, for `ACL LOAD` and `ACL SAVE`.
    "aclfile" => aclfile: String = "", Text, Startup;
    /// The channels that a new user may use.
    "acl-pubsub-default" => acl_pubsub_default: bool = "resetchannels", ALL_CHANNELS, Live;
    /// How many entries `ACL LOG` keeps.
    "acllog-max-len" => acllog_max_len: usize = "128", Integer(0, LONG), Live;

    /// The port for clients that use TLS; 0 for none.
    "tls-port" => tls_port: u16 = "0", Integer(0, PORT), Startup;
    /// Use TLS between nodes, with a certificate at each end, and for `MIGRATE`.
    "tls-cluster" => tls_cluster: bool = "no", YesNo, Live;
    /// Use TLS to a followed server, or between nodes as `tls-cluster` does.
    "tls-replication" => tls_replication: bool = "no", YesNo, Live;
    /// The node's certificate, followed by any intermediate ones, in PEM form.
    "tls-cert-file" => tls_cert_file: String = "", Text, Live;
    /// Its private key, in PEM form and not encrypted.
    "tls-key-file" => tls_key_file: String = "", Text, Live;
    /// Another certificate for when the node connects to others.
    "tls-client-cert-file" => tls_client_cert_file: String = "", Text, Live;
    /// The key of that one.
    "tls-client-key-file" => tls_client_key_file: String = "", Text, Live;
    /// The authorities whose certificates are trusted.
    "tls-ca-cert-file" => tls_ca_cert_file: String = "", Text, Live;
    /// A folder of further authorities, as `openssl rehash` prepares it.
    "tls-ca-cert-dir" => tls_ca_cert_dir: String = "", Text, Live;
    /// Whether clients must show a certificate. Other nodes always must.
    "tls-auth-clients" => tls_auth_clients: Demand = "yes", DEMANDS, Live;
    /// Log a client in as the user that its certificate's common name names.
    "tls-auth-clients-user" => tls_auth_clients_user: bool = "off", BY_COMMON_NAME, Live;
    /// `TLSv1.2`, `TLSv1.3` or both; empty for both.
    "tls-protocols" => tls_protocols: String = "", Text, Live;
    /// The cipher suites for TLS 1.2, by OpenSSL's names; empty for all.
    "tls-ciphers" => tls_ciphers: String = "", Text, Live;
    /// The same for TLS 1.3.
    "tls-ciphersuites" => tls_ciphersuites: String = "", Text, Live;
    /// Choose the suite by the node's order instead of the client's.
    "tls-prefer-server-ciphers" => tls_prefer_server_ciphers: bool = "no", YesNo, Live;
    /// Let clients resume sessions.
    "tls-session-caching" => tls_session_caching: bool = "yes", YesNo, Live;
    /// How many sessions are kept for that.
    "tls-session-cache-size" => tls_session_cache_size: usize = "20480", Integer(1, 1 << 20), Live;
    /// For how long.
    "tls-session-cache-timeout" => tls_session_cache_timeout: Duration = "300", Seconds(0, INT), Live;

    /// The microseconds from which a command enters the slow log; -1 for never.
    "slowlog-log-slower-than" | "commandlog-execution-slower-than"
        => slowlog_log_slower_than: i64 = "10000", Integer(-1, LONG), Live;
    /// How many entries the slow log keeps.
    "slowlog-max-len" | "commandlog-slow-execution-max-len"
        => slowlog_max_len: usize = "128", Integer(0, LONG), Live;
    /// How many of a command's arguments the slow log keeps.
    "slowlog-entry-max-argc" => slowlog_entry_max_argc: usize = "32", Integer(2, INT), Live;
    /// How much of each argument the slow log keeps.
    "slowlog-entry-max-string-len"
        => slowlog_entry_max_string_len: usize = "128", Memory(1, LONG), Live;
    /// The delay from which `LATENCY` records an event; 0 for never.
    "latency-monitor-threshold" => latency_monitor_threshold: Duration = "0", Millis(0, LONG), Live;
    /// Show each command's percentiles in `INFO`.
    "latency-tracking" => latency_tracking: bool = "yes", YesNo, Live;
    /// Which percentiles those are.
    "latency-tracking-info-percentiles"
        => latency_tracking_info_percentiles: Vec<f64> = "50 99 99.9", Percentiles, Live;

    /// How much memory a primary may use, besides that for its log and snapshots; 0 for no limit.
    "maxmemory" => maxmemory: usize = "0", Memory(0, LONG), Live;
    /// Which keys are evicted at that limit. If none can be, writes that take memory are refused.
    "maxmemory-policy" => maxmemory_policy: Policy = "noeviction", POLICIES, Live;
    /// How many keys are looked at for each that is evicted.
    "maxmemory-samples" => maxmemory_samples: usize = "5", Integer(1, 64), Live;
    /// The higher, the more uses it takes to raise a key's LFU counter.
    "lfu-log-factor" => lfu_log_factor: u32 = "10", Integer(0, INT), Live;
    /// The minutes without a use that lower an LFU counter by one; 0 for never.
    "lfu-decay-time" => lfu_decay_time: u32 = "1", Integer(0, INT), Live;

    /// The most fields that a hash keeps packed.
    "hash-max-listpack-entries" | "hash-max-ziplist-entries"
        => hash_max_listpack_entries: usize = "512", Integer(0, LONG), Live;
    /// The longest field or value that a hash keeps packed.
    "hash-max-listpack-value" | "hash-max-ziplist-value"
        => hash_max_listpack_value: usize = "64", Memory(0, LONG), Live;
    /// The size beyond which a HyperLogLog takes its dense form.
    "hll-sparse-max-bytes" => hll_sparse_max_bytes: usize = "3000", Memory(0, LONG), Live;
    /// The size at which a stream starts a new node; 0 for no limit.
    "stream-node-max-bytes" => stream_node_max_bytes: usize = "4096", Memory(0, LONG), Live;
    /// The number of entries at which a stream starts a new node; 0 for no limit.
    "stream-node-max-entries" => stream_node_max_entries: usize = "100", Integer(0, LONG), Live;
    /// For how many seconds a new stream remembers an idempotent producer's message.
    "stream-idmp-duration" => stream_idmp_duration: u64 = "100", Integer(1, 86_400), Live;
    /// How many messages of each idempotent producer a new stream remembers.
    "stream-idmp-maxsize" => stream_idmp_maxsize: u64 = "100", Integer(1, 10_000), Live;

    /// The folder for all data. It must exist.
    "dir" => dir: PathBuf = ".", Folder, Protected;
    /// The snapshot's name within `dir`.
    "dbfilename" => dbfilename: String = "dump.rdb", FileName, Protected;
    /// Which server snapshots, `DUMP` and `MIGRATE` are written for, where servers differ.
    "rdb-compatibility" => rdb_compatibility: Compatibility = "redis", COMPATIBILITIES, Live;
    /// Take a snapshot once any pair's time has passed and its number of changes is reached.
    "save" => save: Vec<SaveRule> = "3600 1 300 100 60 10000", SaveRules, Live;
    /// Refuse writes while the last snapshot has failed.
    "stop-writes-on-bgsave-error" => stop_writes_on_bgsave_error: bool = "yes", YesNo, Live;
    /// Keep the log of writes on disk.
    "appendonly" => appendonly: bool = "yes", YesNo, Live;
    /// Sync the log before each reply, once a second, or when the operating system chooses.
    "appendfsync" => appendfsync: Fsync = "always", FSYNC_POLICIES, Live;
    /// The name of the log's folder within `dir`.
    "appenddirname" => appenddirname: String = "appendonlydir", FileName, Startup;
    /// What the names of the log's files start with.
    "appendfilename" => appendfilename: String = "appendonly.aof", FileName, Startup;
    /// Compact the log when it has grown by this much since the last time; 0 for never.
    "auto-aof-rewrite-percentage" => auto_aof_rewrite_percentage: u64 = "100", Integer(0, INT), Live;
    /// The size below which the log is not compacted automatically.
    "auto-aof-rewrite-min-size" => auto_aof_rewrite_min_size: u64 = "64mb", Memory(0, LONG), Live;

    /// The most elements in a list's node or, from -1 to -5, its size: 4, 8, 16, 32 or 64 KB.
    "list-max-listpack-size" | "list-max-ziplist-size"
        => list_max_listpack_size: i32 = "-2", Integer(-INT - 1, INT), Live;
    /// The most members that a set of integers keeps in a sorted array.
    "set-max-intset-entries" => set_max_intset_entries: usize = "512", Integer(0, LONG), Live;
    /// The most members that any other set keeps packed.
    "set-max-listpack-entries" => set_max_listpack_entries: usize = "128", Integer(0, LONG), Live;
    /// The longest member that a packed set takes.
    "set-max-listpack-value" => set_max_listpack_value: usize = "64", Integer(0, LONG), Live;
    /// The most members that a sorted set may have and stay packed.
    "zset-max-listpack-entries" | "zset-max-ziplist-entries"
        => zset_max_listpack_entries: usize = "128", Integer(0, LONG), Live;
    /// The longest member that a packed sorted set may have.
    "zset-max-listpack-value" | "zset-max-ziplist-value"
        => zset_max_listpack_value: usize = "64", Memory(0, LONG), Live;

    /// How long a script runs before other clients get `BUSY`; 0 for never.
    "busy-reply-threshold" | "lua-time-limit"
        => busy_reply_threshold: Duration = "5000", Millis(0, LONG), Live;
    /// The most memory that a worker's Lua state may take, and that cached scripts may take in all.
    "lua-memory-limit" => lua_memory_limit: usize = "1gb", Memory(MB, LONG), Live;
    /// After how many runs within its declared keys' slots a script runs beside others; 0 for never. Only for scripts that declare their keys.
    "lua-trust-after" => lua_trust_after: u32 = "0", Integer(0, INT), Live;

    /// The least severe messages to print.
    "loglevel" => loglevel: LogLevel = "notice", LOG_LEVELS, Live;
    /// The file for messages; empty for standard output.
    "logfile" => logfile: String = "", Text, Startup;
    /// A file to hold the process id while the server runs.
    "pidfile" => pidfile: String = "", Text, Startup;
    /// Run in the background.
    "daemonize" => daemonize: bool = "no", YesNo, Startup;
    /// Tell systemd when the server is ready and when it stops. `auto` does if systemd listens.
    "supervised" => supervised: Supervised = "no", SUPERVISORS, Startup;
    /// With 0, a shutdown skips the hand-over. Any other value allows one, which takes at most 1.2 s.
    "shutdown-timeout" => shutdown_timeout: Duration = "10", Seconds(0, INT), Live;

    /// Run as a cluster node instead of a lone server.
    "cluster-enabled" => cluster_enabled: bool = "no", YesNo, Startup;
    /// The nodes of a cluster that forms itself, and where a node looks for its cluster.
    "cluster-nodes" => cluster_nodes: Vec<Address> = "", Nodes, Startup;
    /// How many replicas each primary gets when `cluster-nodes` form a cluster.
    "cluster-replicas" => cluster_replicas: usize = "0", Integer(0, INT), Startup;
    /// Voters and a shard's copies are spread over zones, and then over hosts.
    "availability-zone" => availability_zone: String = "", Text, Live;
    /// As a replica, move to a primary that has been left without one.
    "cluster-allow-replica-migration" => cluster_allow_replica_migration: bool = "yes", YesNo, Live;
    /// How many in-sync replicas must stay behind for this one to move; 0 counts as 1.
    "cluster-migration-barrier" => cluster_migration_barrier: usize = "1", Integer(0, INT), Live;
    /// For caches: lead with stale data or none, rather than leave slots down. This loses writes.
    "cluster-allow-stale-promotion" => cluster_allow_stale_promotion: bool = "no", YesNo, Live;
    /// The TCP port for other nodes; 0 for 10000 above `port` or, under `tls-cluster`, above `tls-port`.
    "cluster-port" => cluster_port: u16 = "0", Integer(0, PORT), Startup;
    /// The silence after which a node is suspected to be down.
    "cluster-node-timeout" => cluster_node_timeout: Duration = "500", Millis(THREE_BEATS, LONG), Live;
    /// Refuse every key while any slot is unserved.
    "cluster-require-full-coverage" => cluster_require_full_coverage: bool = "no", YesNo, Live;
    /// As a replica, take over only when told to.
    "cluster-replica-no-failover" | "cluster-slave-no-failover"
        => cluster_replica_no_failover: bool = "no", YesNo, Live;
    /// The address that others reach this node at, if it is behind address translation.
    "cluster-announce-ip" => cluster_announce_ip: String = "", Host, Startup;
    /// The client port that others reach this node at; 0 for `port`.
    "cluster-announce-port" => cluster_announce_port: u16 = "0", Integer(0, PORT), Startup;
    /// The same for `tls-port`.
    "cluster-announce-tls-port" => cluster_announce_tls_port: u16 = "0", Integer(0, PORT), Startup;
    /// The bus port that others reach this node at; 0 for the one it listens on.
    "cluster-announce-bus-port" => cluster_announce_bus_port: u16 = "0", Integer(0, PORT), Startup;
    /// A name by which clients can reach this node.
    "cluster-announce-hostname" => cluster_announce_hostname: String = "", Host, Live;
    /// Whether redirects name a node's address, its `cluster-announce-hostname`, or no host.
    "cluster-preferred-endpoint-type"
        => cluster_preferred_endpoint_type: EndpointType = "ip", ENDPOINT_TYPES, Live;
    /// The address that IPv4 clients reach this node at, if it is not the one for peers.
    "cluster-announce-client-ipv4" => cluster_announce_client_ipv4: String = "", Host, Live;
    /// The same for IPv6 clients.
    "cluster-announce-client-ipv6" => cluster_announce_client_ipv6: String = "", Host, Live;
    /// The port that clients reach this node at; 0 for `cluster-announce-port`.
    "cluster-announce-client-port" => cluster_announce_client_port: u16 = "0", Integer(0, PORT), Live;
    /// The same for TLS clients.
    "cluster-announce-client-tls-port"
        => cluster_announce_client_tls_port: u16 = "0", Integer(0, PORT), Live;
    /// A second port for clients, which are told only of the nodes' published hosts and ports; 0 for none.
    "published-port" => published_port: u16 = "0", Integer(0, PORT), Startup;
    /// The host at which those clients reach this node.
    "published-host" => published_host: String = "127.0.0.1", Host, Live;
    /// The port on which a node of a one-shard group answers as a Sentinel; 0 for none.
    "sentinel-port" => sentinel_port: u16 = "0", Integer(0, PORT), Startup;
    /// A second Sentinel port, whose answers name published hosts and ports; 0 for none.
    "published-sentinel-port" => published_sentinel_port: u16 = "0", Integer(0, PORT), Startup;
    /// What the Sentinel ports call the group.
    "sentinel-name" => sentinel_name: String = "mymaster", Word, Startup;
    /// Do not apply the settings and users that the cluster shares: a way back in after a mistake.
    "cluster-ignore-shared" => cluster_ignore_shared: bool = "no", YesNo, Startup;
    /// How many databases a cluster has. `valkey-cli` asks for it.
    "cluster-databases" => cluster_databases: usize = "1", Integer(1, 1), Startup;

    /// How long a primary waits for a replica to confirm a write before going on without it.
    "replica-ack-timeout" => replica_ack_timeout: Duration = "500", Millis(THREE_BEATS, INT), Live;
    /// How much recent log stays in memory for replicas that fall behind.
    "repl-backlog-size" => repl_backlog_size: u64 = "16mb", Memory(1, LONG), Live;
    /// Refuse writes while fewer replicas than this are in sync.
    "min-replicas-to-write" | "min-slaves-to-write"
        => min_replicas_to_write: usize = "0", Integer(0, INT), Live;
    /// The server that a lone one follows. `REPLICAOF` changes it.
    "replicaof" | "slaveof" => replicaof: Option<Endpoint> = "", Source, Startup;
    /// The user to log in as there; empty for the default user.
    "masteruser" | "primaryuser" => masteruser: String = "", Text, Live;
    /// The silence after which the link to a followed server, or from a follower, is given up.
    "repl-timeout" => repl_timeout: Duration = "60", Seconds(1, INT), Live;
    /// The idle time after which followers are sent a sign of life.
    "repl-ping-replica-period" | "repl-ping-slave-period"
        => repl_ping_replica_period: Duration = "10", Seconds(1, INT), Live;
}

impl Config {
    pub fn snapshot_path(&self) -> PathBuf {
        self.dir.join(&self.dbfilename)
    }

    /// `maxmemory-clients` in bytes.
    pub fn client_memory_limit(&self) -> usize {
        match self.maxmemory_clients {
            Share::Bytes(bytes) => bytes,
            Share::Percent(percent) => self.maxmemory / 100 * percent,
        }
    }

    /// Checks what can be judged only once every directive has been read.
    pub(super) fn check(&self) -> Result<(), String> {
        self.check_cluster_nodes()?;
        self.check_source()?;
        self.check_extra_ports()?;
        self.check_ports()
    }
}
