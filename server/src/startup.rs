//! From settings to a running server.

use std::convert::Infallible;
use std::fs::{File, TryLockError};
use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Context;
use slotraft_cluster::{Address, Cluster, Guard, Options, Shard};
use tokio::signal::unix::{SignalKind, signal};

use crate::access::AccessControl;
use crate::config::{Config, Settings};
use crate::keyspace::Keyspace;
use crate::listener::{Bound, ClientSockets, make_room_for};
use crate::logging::Logging;
use crate::migrate;
use crate::monitoring::Monitoring;
use crate::server::{Server, tuning};
use crate::shutdown::Shutdown;
use crate::stats::Stats;
use crate::store::Store;
use crate::worker::Worker;
use crate::{chores, service};

const JOB_INTERVAL: Duration = Duration::from_millis(100);

/// Runs a server until a shutdown ends the process.
pub fn run(settings: Settings) -> anyhow::Result<()> {
    let config = settings.current();
    if !service::detach(&config)? {
        return Ok(());
    }
    let Err(error) = Logging::start(&config).and_then(|logging| serve(Arc::new(settings), logging));
    if !config.logfile.is_empty() {
        tracing::error!("Cannot start: {error:#}");
    }
    service::failed(&config, &error);
    Err(error)
}

fn serve(settings: Arc<Settings>, logging: Logging) -> anyhow::Result<Infallible> {
    let config = settings.current();
    let _folder_lock = lock_folder(&config.dir)?;
    announce(&settings);
    let access = AccessControl::load(&settings).map_err(anyhow::Error::msg)?;
    make_room_for(config.maxclients);
    let client_sockets = ClientSockets::new(&config)?;
    let bus_sockets =
        config.has_peers().then(|| Bound::new(&config, config.bus_port())).transpose()?;
    let monitoring = Monitoring::open(&settings)?;

    crate::archive::adopt(&settings)?;
    let (keyspace, stats) = (Arc::new(Keyspace::new(config.databases)), Stats::default());
    let store = Arc::new(Store::new(keyspace.clone(), settings.clone(), stats.new_meter()));
    let options = file_options(&config, config.dir.clone(), access.guard.clone());
    crate::memory::at_startup();
    let loading = Instant::now();
    let (shard, cluster) = if config.has_peers() {
        let (address, wishes) =
            (announced_address(&config), (config.blueprint(), config.preferences()));
        let cluster = Cluster::open(options, tuning(&config), store, address, wishes)?;
        (cluster.shard().clone(), Some(cluster))
    } else {
        (Shard::alone(options, tuning(&config), store)?, None)
    };
    tracing::info!("Loaded the data in {} ms", loading.elapsed().as_millis());
    keyspace.hub.configure(&config);
    let start_mover =
        |it| migrate::start(it, keyspace.clone(), settings.clone(), stats.new_meter());
    let mover = cluster.as_ref().map(start_mover).transpose()?;
    if let Some((cluster, sockets)) = cluster.as_ref().zip(bus_sockets) {
        keyspace.hub.start_relay(cluster)?;
        cluster.listen(sockets.listen()?)?;
        tracing::info!(
            "This is cluster node {}, with its bus on port {}",
            cluster.id(),
            config.bus_port()
        );
    }

    let server = Arc::new(Server::new(
        settings,
        access,
        logging,
        keyspace,
        stats,
        shard,
        cluster.zip(mover),
    ));
    server.follow_shared();
    server.follow(config.replicaof.clone());
    let workers = (0..server.worker_count()).map(|number| Worker::start(&server, number));
    let workers = workers.collect::<Result<Vec<_>, _>>()?;
    chores::start(&server)?;

    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut terminate = signal(SignalKind::terminate())?;
        let mut interrupt = signal(SignalKind::interrupt())?;
        let mut hang_up = signal(SignalKind::hangup())?;
        crate::scripting::share::start(&server);
        let places = client_sockets.serve(&server, &workers)?;
        monitoring.watch(&server);
        service::ready(&config);
        tracing::info!("Ready to accept connections on {places}");
        loop {
            tokio::select! {
                _ = terminate.recv() => drop(server.shut_down(Shutdown::default()).await),
                _ = interrupt.recv() => drop(server.shut_down(Shutdown::default()).await),
                // Ignored, as Redis does: a closed terminal is no reason to stop.
                _ = hang_up.recv() => {}
                () = tokio::time::sleep(JOB_INTERVAL) => {
                    server.stats.sample();
                    server.start_due_jobs();
                }
            }
        }
    })
}

pub(crate) fn file_options(config: &Config, dir: PathBuf, guard: Arc<Guard>) -> Options {
    Options {
        dir,
        snapshot_name: config.dbfilename.clone(),
        aof_dir_name: config.appenddirname.clone(),
        aof_name: config.appendfilename.clone(),
        guard,
    }
}

/// The host is left empty, to be learned from the first peer, if the node listens on every address.
fn announced_address(config: &Config) -> Address {
    let bound = Vec::from_iter(config.bind.iter().filter_map(|it| it.host.parse::<IpAddr>().ok()));
    let specific = bound
        .iter()
        .min_by_key(|ip| ip.is_loopback())
        .filter(|_| !bound.iter().any(IpAddr::is_unspecified));
    let or_default =
        |announced: u16, default: u16| if announced == 0 { default } else { announced };
    let tls_port = or_default(config.cluster_announce_tls_port, config.tls_port);
    Address {
        host: match config.cluster_announce_ip.as_str() {
            "" => specific.map(IpAddr::to_string).unwrap_or_default(),
            announced => announced.to_owned(),
        },
        port: or_default(or_default(config.cluster_announce_port, config.port), tls_port),
        tls_port,
        bus_port: or_default(config.cluster_announce_bus_port, config.bus_port()),
    }
}

/// The lock is on the folder itself and ends with the process, so none is ever left behind.
pub(crate) fn lock_folder(path: &Path) -> anyhow::Result<File> {
    let dir = path.display();
    let folder = File::open(path).with_context(|| format!("cannot open {dir}"))?;
    match folder.try_lock() {
        Ok(()) => Ok(folder),
        Err(TryLockError::WouldBlock) => {
            anyhow::bail!("another server is using {dir}: give each its own `dir`")
        }
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {dir}")),
    }
}

fn announce(settings: &Settings) {
    let (config, version) = (settings.current(), env!("CARGO_PKG_VERSION"));
    tracing::info!(
        "slotraft {version} starting in {}, pid {}",
        config.dir.display(),
        std::process::id()
    );
    let ignored = settings.ignored();
    if !ignored.is_empty() {
        tracing::info!("Ignoring directives that have no meaning here: {}", ignored.join(", "));
    }
    let guarantees = config.guarantees();
    tracing::info!("Durability: {}", guarantees.durability);
    if let Some(failover) = guarantees.failover {
        tracing::info!("Failover: {failover}");
    }
}
