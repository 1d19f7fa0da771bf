//! What all threads of a running server share.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Release};
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Instant;

use slotraft_cluster::{Cluster, Shard, Tuning};

use crate::access::AccessControl;
use crate::client::{Pause, Registry};
use crate::config::{Config, SetError, Settings};
use crate::diagnostics::Diagnostics;
use crate::keyspace::Keyspace;
use crate::logging::Logging;
use crate::migrate::Mover;
use crate::persistence::Persistence;
use crate::psync::{Followers, Following};
use crate::scripting::Scripts;
use crate::sentinel::Sentinel;
use crate::shared::Sharing;
use crate::stats::{Meter, Stats};

pub struct Server {
    pub settings: Arc<Settings>,
    pub access: AccessControl,
    pub keyspace: Arc<Keyspace>,
    pub shard: Arc<Shard>,
    /// `None` on a lone server.
    pub cluster: Option<Arc<Cluster>>,
    pub mover: Option<Arc<Mover>>,
    /// Counts what `MIGRATE` changes.
    pub migrate_meter: Arc<Meter>,
    pub persistence: Persistence,
    pub following: Following,
    pub followers: Followers,
    pub clients: Registry,
    pub pause: Pause,
    pub sentinel: Sentinel,
    pub diagnostics: Diagnostics,
    pub scripts: Scripts,
    pub sharing: Sharing,
    pub stats: Stats,
    pub started: Instant,
    /// `DEBUG SET-ACTIVE-EXPIRE 0`.
    pub expiry_paused: AtomicBool,
    /// `DEBUG PAUSE-CRON`.
    pub chores_paused: AtomicBool,
    /// Held by the shutdown in progress.
    pub stopping: tokio::sync::Mutex<()>,
    /// Present while that shutdown waits for replicas. Dropping it calls the shutdown off.
    pub shutdown_veto: parking_lot::Mutex<Option<tokio::sync::oneshot::Sender<()>>>,
    logging: Logging,
    config_version: AtomicU64,
}

impl Server {
    pub fn new(
        settings: Arc<Settings>,
        access: AccessControl,
        logging: Logging,
        keyspace: Arc<Keyspace>,
        stats: Stats,
        shard: Arc<Shard>,
        membership: Option<(Arc<Cluster>, Arc<Mover>)>,
    ) -> Server {
        let (cluster, mover) = membership.unzip();
        Server {
            settings,
            access,
            keyspace,
            shard,
            cluster,
            mover,
            migrate_meter: stats.new_meter(),
            persistence: Persistence::new(stats.total().changes),
            stats,
            started: Instant::now(),
            expiry_paused: false.into(),
            chores_paused: false.into(),
            stopping: tokio::sync::Mutex::new(()),
            shutdown_veto: parking_lot::Mutex::new(None),
            logging,
            config_version: AtomicU64::new(0),
            following: Following::default(),
            followers: Followers::default(),
            clients: Registry::default(),
            pause: Pause::default(),
            sentinel: Sentinel::default(),
            diagnostics: Diagnostics::default(),
            scripts: Scripts::default(),
            sharing: Sharing::default(),
        }
    }

    /// `CONFIG SET`, which reaches the protected settings if `unprotected`. It may wait for the disk.
    pub fn reconfigure(
        &self,
        pairs: &[(Vec<u8>, Vec<u8>)],
        unprotected: bool,
    ) -> Result<(), SetError> {
        self.settings.set(
            pairs.iter().map(|(name, value)| (name, value)),
            unprotected,
            |config| {
                if config.dir != self.shard.dir() && (config.appendonly || config.has_peers()) {
                    return Err(
                        "the log and a cluster node's state cannot move to another 'dir'".into()
                    );
                }
                self.reconfigure_access(config, pairs.iter().map(|(name, _)| name))?;
                self.logging.set_level(config.loglevel);
                self.shard.tune(tuning(config));
                self.cluster.iter().for_each(|cluster| cluster.prefer(config.preferences()));
                self.keyspace.hub.configure(config);
                crate::listener::make_room_for(config.maxclients);
                Ok(())
            },
        )?;
        self.keyspace.eviction.reconsider();
        self.keyspace.limit_tracked_keys(self.settings.current().tracking_table_max_keys);
        self.config_version.fetch_add(1, Release);
        Ok(())
    }

    /// Changes whenever the settings have, so that a connection can keep its own copy.
    #[inline]
    pub fn config_version(&self) -> u64 {
        self.config_version.load(Acquire)
    }

    pub fn worker_count(&self) -> usize {
        match self.settings.current().io_threads {
            0 => std::thread::available_parallelism().map_or(1, usize::from),
            count => count,
        }
    }
}

pub fn tuning(config: &Config) -> Tuning {
    Tuning {
        fsync: config.appendonly.then_some(config.appendfsync),
        node_timeout: config.cluster_node_timeout,
        replica_ack_timeout: config.replica_ack_timeout,
        backlog_size: config.repl_backlog_size,
        min_replicas: config.min_replicas_to_write,
        automatic_failover: !config.cluster_replica_no_failover,
        require_full_coverage: config.cluster_require_full_coverage,
    }
}
