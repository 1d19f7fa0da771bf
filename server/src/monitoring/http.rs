//! The port itself: one `GET` or `HEAD` for each connection, within limits on number, size and time.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use hyper::body::Incoming;
use hyper::header::{ALLOW, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use hyper::header::{HeaderValue, X_CONTENT_TYPE_OPTIONS};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use slotraft_cluster::next_connection;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;

use super::Node;
use super::health::{Check, Problem};
use super::page;
use super::scrape::Scraper;
use crate::config::{Config, Settings};

/// Further connections are closed unanswered. They take file descriptors that clients may not.
static ADMITTED: Semaphore = Semaphore::const_new(32);
/// Those that protected mode turns away are counted apart, so that they cannot crowd out a health check.
static STRANGERS: Semaphore = Semaphore::const_new(4);
/// A request whose head is longer gets status 431. Bodies are never read.
const MAX_HEAD: usize = 16 << 10;
/// A connection is closed if its request's head takes this long, or the whole exchange that long.
const HEAD_TIME: Duration = Duration::from_secs(3);
const EXCHANGE_TIME: Duration = Duration::from_secs(10);

const PLAIN: &str = "text/plain; charset=utf-8";
const PROMETHEUS: &str = "text/plain; version=0.0.4; charset=utf-8";
const HTML: &str = "text/html; charset=utf-8";
const PROTECTED: &str = "slotraft is running in protected mode. This port takes no password, so it \
    answers only its own machine until protected-mode is set to no.";

type Response = hyper::Response<String>;

pub struct Site {
    pub settings: Arc<Settings>,
    pub scraper: Scraper,
    /// Empty while the data loads.
    pub node: Arc<OnceLock<Arc<Node>>>,
}

pub fn start(listeners: Vec<std::net::TcpListener>, site: Site) -> io::Result<()> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let (site, _entered) = (Arc::new(site), runtime.enter());
    for listener in listeners {
        runtime.spawn(accept(listener.try_into()?, site.clone()));
    }
    let serve = move || runtime.block_on(site.scraper.keep_up());
    std::thread::Builder::new().name("monitoring".into()).spawn(serve).map(drop)
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    loop {
        let (socket, peer) = next_connection("a metrics client", || listener.accept()).await;
        let is_admitted = admits(&site.settings.current(), peer);
        if let Ok(seat) = (if is_admitted { &ADMITTED } else { &STRANGERS }).try_acquire() {
            let site = is_admitted.then(|| site.clone());
            tokio::spawn(async move {
                let _ =
                    tokio::time::timeout(EXCHANGE_TIME, exchange(socket, site.as_deref())).await;
                drop(seat);
            });
        }
    }
}

/// A password opens the client port in protected mode, but not this one, which cannot ask for it.
fn admits(config: &Config, peer: SocketAddr) -> bool {
    !config.protected_mode || slotraft_cluster::is_same_machine(peer)
}

/// There is no `site` for a stranger.
async fn exchange(socket: TcpStream, site: Option<&Site>) -> hyper::Result<()> {
    let service = service_fn(|request| async move {
        Ok::<_, Infallible>(match site {
            Some(site) => site.answer(&request).await,
            None => plain(StatusCode::FORBIDDEN, PROTECTED),
        })
    });
    let mut server = http1::Builder::new();
    server.timer(TokioTimer::new()).header_read_timeout(HEAD_TIME).max_buf_size(MAX_HEAD);
    server.keep_alive(false).half_close(true).serve_connection(TokioIo::new(socket), service).await
}

impl Site {
    async fn answer(&self, request: &Request<Incoming>) -> Response {
        if ![Method::GET, Method::HEAD].contains(request.method()) {
            let mut response = plain(StatusCode::METHOD_NOT_ALLOWED, "This port is read-only.");
            response.headers_mut().insert(ALLOW, HeaderValue::from_static("GET, HEAD"));
            return response;
        }
        let (path, node) = (request.uri().path(), self.node.get());
        let server = node.map(|node| &node.server);
        match path {
            "/metrics" => respond(StatusCode::OK, PROMETHEUS, self.scraper.scrape(server).await),
            "/" => show_page(node.map(Arc::as_ref), request.uri().query() == Some("paused")).await,
            _ => match Check::at(path).map(|check| check.run(server.map(Arc::as_ref))) {
                Some(verdict) => report(verdict),
                None => {
                    plain(StatusCode::NOT_FOUND, "Try /, /metrics, /livez, /readyz or /stoppablez.")
                }
            },
        }
    }
}

fn report(verdict: Result<(), Problem>) -> Response {
    match verdict {
        Ok(()) => plain(StatusCode::OK, "ok"),
        Err(problem) => plain(StatusCode::SERVICE_UNAVAILABLE, &problem.to_string()),
    }
}

/// The page may use its own style sheet, and nothing else: no script, image, frame or form.
async fn show_page(node: Option<&Node>, is_paused: bool) -> Response {
    let mut nonce = [0; 16];
    getrandom::fill(&mut nonce).expect("the system has a source of randomness");
    let nonce = hex::encode(nonce);
    let policy = format!(
        "default-src 'none'; style-src 'nonce-{nonce}'; base-uri 'none'; form-action 'none'; \
         frame-ancestors 'none'"
    );
    let mut response = respond(StatusCode::OK, HTML, page::render(node, &nonce, is_paused).await);
    response.headers_mut().insert(CONTENT_SECURITY_POLICY, policy.parse().expect("it is ASCII"));
    response
}

fn plain(status: StatusCode, line: &str) -> Response {
    respond(status, PLAIN, format!("{line}\n"))
}

fn respond(status: StatusCode, content_type: &'static str, body: String) -> Response {
    let response = hyper::Response::builder()
        .status(status)
        .header(CONTENT_TYPE, content_type)
        .header(CACHE_CONTROL, "no-store")
        .header(X_CONTENT_TYPE_OPTIONS, "nosniff");
    response.body(body).expect("these headers are valid")
}

#[cfg(test)]
mod tests {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[test]
    fn protected_mode_admits_only_this_machine() {
        let admits = |config: &Config, peer: &str| admits(config, peer.parse().unwrap());
        assert!(!admits(&Config::default(), "192.0.2.1:9"));
        assert!(admits(&Config::default(), "[::ffff:127.0.0.1]:9"));
        assert!(admits(&Config { protected_mode: false, ..Config::default() }, "192.0.2.1:9"));
    }

    #[tokio::test]
    async fn a_stranger_is_told_why_and_nothing_else() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut stranger = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        stranger.write_all(b"GET /metrics HTTP/1.1\r\n\r\n").await.unwrap();
        exchange(listener.accept().await.unwrap().0, None).await.unwrap();
        let mut response = String::new();
        stranger.read_to_string(&mut response).await.unwrap();
        assert!(response.starts_with("HTTP/1.1 403"), "{response}");
        assert!(response.ends_with(&format!("\r\n\r\n{PROTECTED}\n")), "{response}");
    }
}
