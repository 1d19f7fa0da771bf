//! From the `tls-*` settings to rustls's configurations, for clients and for the bus.
//!
//! Files are read at start-up and by any `CONFIG SET` of a `tls-*` setting. If one is wrong, or asks for
//! what rustls cannot do, the change is refused with the reason. Open connections keep their sessions.

mod files;
mod peers;
mod sessions;
mod suites;

use std::sync::Arc;

use rustls::pki_types::CertificateDer;
use rustls::server::danger::ClientCertVerifier;
use rustls::server::{NoServerSessionStorage, WebPkiClientVerifier};
use rustls::{ClientConfig, ServerConfig};
use x509_cert::der::Decode;
use x509_cert::der::asn1::ObjectIdentifier;

use crate::config::{Config, Demand};
use files::Certified;
use sessions::Sessions;

pub use peers::for_tool;

const COMMON_NAME: ObjectIdentifier = ObjectIdentifier::new_unwrap("2.5.4.3");

/// Each part is `None` while it is turned off.
#[derive(Clone, Default)]
pub struct Tls {
    pub clients: Option<Arc<ServerConfig>>,
    pub peers: Option<(Arc<ServerConfig>, Arc<ClientConfig>)>,
    /// For the server that a lone one follows.
    pub source: Option<Arc<ClientConfig>>,
}

impl Tls {
    pub fn load(config: &Config) -> Result<Tls, String> {
        Ok(Tls {
            clients: (config.tls_port != 0).then(|| for_clients(config)).transpose()?,
            peers: config.bus_uses_tls().then(|| peers::load(config)).transpose()?,
            source: (config.tls_replication && !config.has_peers())
                .then(|| peers::for_source(config))
                .transpose()?,
        })
    }
}

fn for_clients(config: &Config) -> Result<Arc<ServerConfig>, String> {
    let mut server = accepting(config, verifier(config, config.tls_auth_clients)?)?;
    if config.tls_session_caching {
        let (size, lifetime) = (config.tls_session_cache_size, config.tls_session_cache_timeout);
        (server.session_storage, server.send_tls13_tickets) = (Sessions::new(size, lifetime), 1);
    }
    Ok(Arc::new(server))
}

fn verifier(config: &Config, demand: Demand) -> Result<Arc<dyn ClientCertVerifier>, String> {
    if demand == Demand::No {
        return Ok(WebPkiClientVerifier::no_client_auth());
    }
    let (roots, provider) = (files::authorities(config)?, suites::provider(config)?);
    let builder = WebPkiClientVerifier::builder_with_provider(roots, provider);
    let builder =
        if demand == Demand::Optional { builder.allow_unauthenticated() } else { builder };
    builder.build().map_err(|error| format!("the certificate authorities: {error}"))
}

/// It resumes no sessions.
fn accepting(
    config: &Config,
    verifier: Arc<dyn ClientCertVerifier>,
) -> Result<ServerConfig, String> {
    let builder = ServerConfig::builder_with_provider(suites::provider(config)?)
        .with_protocol_versions(&suites::versions(config)?)
        .map_err(|error| format!("'tls-protocols': {error}"))?;
    let mut server = builder
        .with_client_cert_verifier(verifier)
        .with_cert_resolver(Certified::own(config)?.resolver());
    server.ignore_client_order = config.tls_prefer_server_ciphers;
    (server.session_storage, server.send_tls13_tickets) = (Arc::new(NoServerSessionStorage {}), 0);
    Ok(server)
}

/// The first in the certificate's subject.
pub fn common_name(certificate: &CertificateDer<'_>) -> Option<Vec<u8>> {
    let subject = x509_cert::Certificate::from_der(certificate).ok()?.tbs_certificate.subject;
    let mut attributes = subject.0.iter().flat_map(|part| part.0.iter());
    Some(attributes.find(|it| it.oid == COMMON_NAME)?.value.value().into())
}
