//! `metrics-port`: Prometheus's metrics, health checks and a status page, over HTTP.
//!
//! Nothing here changes the node, or shows a key, a value, a client's name or a secret. The port has a
//! thread of its own, which answers from before the data is loaded, and which reads what the server
//! keeps anyway. docs/monitoring.md lists what it serves.

pub mod health;
mod history;
mod http;
mod page;
mod scrape;
mod survey;

use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::config::Settings;
use crate::listener::Bound;
use crate::server::Server;
use history::History;
use scrape::Scraper;
use survey::Surveyor;

pub struct Monitoring(Arc<OnceLock<Arc<Node>>>);

/// A server that has loaded its data, and what is known of its past.
struct Node {
    server: Arc<Server>,
    history: Mutex<History>,
    surveyor: Surveyor,
}

impl Monitoring {
    /// Starts recording metrics, and opens the port if one is set.
    pub fn open(settings: &Arc<Settings>) -> anyhow::Result<Monitoring> {
        let (config, node) = (settings.current(), Arc::new(OnceLock::new()));
        if config.metrics_port == 0 {
            crate::metrics::install(None);
            return Ok(Monitoring(node));
        }
        let listeners = Bound::new(&config, config.metrics_port)?.listen()?;
        let scraper = Scraper::install()?;
        http::start(
            listeners,
            http::Site { settings: settings.clone(), scraper, node: node.clone() },
        )?;
        tracing::info!("Serving metrics and the status page on port {}", config.metrics_port);
        Ok(Monitoring(node))
    }

    /// Starts watching a server, on the caller's runtime. A node without the port is watched too, since
    /// other nodes' pages show it.
    pub fn watch(self, server: &Arc<Server>) {
        let (history, surveyor) = (History::new(server.shard.view()).into(), Surveyor::default());
        let node = self.0.get_or_init(|| Node { server: server.clone(), history, surveyor }.into());
        tokio::spawn(history::keep(node.clone()));
        survey::offer(node);
    }
}
