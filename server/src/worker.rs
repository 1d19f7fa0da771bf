//! Workers: one runtime with one thread each, so that a request is read, executed and answered without
//! changing threads. Any worker may touch any slot; the slots' locks keep them apart.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use slotraft_cluster::Lobby;
use tokio::runtime::{Builder, Runtime};

use crate::client::{Client, Closed};
use crate::connection::Connection;
use crate::keyspace::Location;
use crate::scripting::await_flushes;
use crate::server::Server;
use crate::stats::{Laps, Meter};
use crate::transport::Arrival;

pub struct Worker {
    runtime: Runtime,
    pub lobby: Arc<Lobby>,
    meter: Arc<Meter>,
    /// Keys that its connections are about to look up, with their databases.
    pub pooled_keys: Mutex<Vec<(Location, usize)>>,
    connections: AtomicUsize,
}

impl Worker {
    pub fn start(server: &Arc<Server>, number: usize) -> io::Result<Arc<Worker>> {
        // The multi-thread flavour, although it has one thread, since only that one can hand its other
        // tasks on when one of them has to block.
        let mut builder = Builder::new_multi_thread();
        let runtime = builder
            .worker_threads(1)
            .thread_name(format!("worker-{number}"))
            .on_thread_start(crate::memory::count_in_steps)
            // A thread that has handed the worker on keeps its Lua states until it ends.
            .thread_keep_alive(Duration::from_millis(100))
            .enable_all()
            .build()?;
        let (lobby, meter) = (server.shard.lobby(runtime.handle()), server.stats.new_meter());
        let server = server.clone();
        runtime.spawn(async move { await_flushes(&server.scripts.cache).await });
        Ok(Arc::new(Worker {
            runtime,
            lobby,
            meter,
            pooled_keys: Mutex::default(),
            connections: AtomicUsize::new(0),
        }))
    }

    pub fn load(&self) -> usize {
        self.connections.load(Relaxed)
    }

    pub fn adopt(self: &Arc<Self>, server: Arc<Server>, arrival: Arrival) {
        let (worker, handle) = (self.clone(), server.clients.add(&arrival));
        self.connections.fetch_add(1, Relaxed);
        self.runtime.spawn(async move {
            let served = async {
                let mut client =
                    Client::new(server.clone(), handle.clone(), Laps::new(worker.meter.clone()));
                let socket = arrival.open(&mut client).await?;
                Connection::new(client, worker.clone(), socket).serve().await
            };
            if let Err(error) = served.await {
                tracing::debug!("Closed the connection of {}: {error}", handle.peer);
            }
            worker.connections.fetch_sub(1, Relaxed);
            server.clients.disconnect(&handle, handle.mailbox.closed().unwrap_or(Closed::Gone));
        });
    }
}
