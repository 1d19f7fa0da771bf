//! TLS between nodes. Each end must show a certificate from one of the authorities. As in Redis the names
//! in it are not checked, because nodes reach each other by addresses that change.

use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{Resumption, WantsClientCert, verify_server_cert_signed_by_trust_anchor};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    ClientConfig, ConfigBuilder, DigitallySignedStruct, Error, RootCertStore, ServerConfig,
    SignatureScheme,
};

use super::files::{Certified, authorities};
use super::{accepting, suites, verifier};
use crate::config::{Config, Demand};

pub(super) fn load(config: &Config) -> Result<(Arc<ServerConfig>, Arc<ClientConfig>), String> {
    let (callers, callees) = (verifier(config, Demand::Yes)?, AnyName::new(config)?);

    // Peers have the same authorities, so a certificate that fails here would cut this node off.
    let (own, as_client, now) =
        (Certified::own(config)?, Certified::as_client(config)?, UnixTime::now());
    let (chain, client_chain) = (&own.0.cert, &as_client.0.cert);
    let refused =
        |role, error| format!("peers would refuse this node's certificate as a {role}: {error}");
    callees.verify(&chain[0], &chain[1..], now).map_err(|it| refused("server", it))?;
    let verified = callers.verify_client_cert(&client_chain[0], &client_chain[1..], now);
    verified.map_err(|it| refused("client", it))?;

    let server = accepting(config, callers)?;
    let mut client = calling(config, callees)?.with_client_cert_resolver(as_client.resolver());
    client.resumption = Resumption::disabled();
    Ok((Arc::new(server), Arc::new(client)))
}

/// For a tool that calls on nodes, which checks them as their peers do. It needs no certificate of its own.
pub fn for_tool(config: &Config) -> Result<Arc<ClientConfig>, String> {
    let builder = calling(config, AnyName::new(config)?)?;
    Ok(Arc::new(match config.tls_cert_file.is_empty() {
        true => builder.with_no_client_auth(),
        false => builder.with_client_cert_resolver(Certified::own(config)?.resolver()),
    }))
}

/// The same for a lone server that calls on the one it follows.
pub(super) fn for_source(config: &Config) -> Result<Arc<ClientConfig>, String> {
    if config.tls_client_cert_file.is_empty() {
        return for_tool(config);
    }
    let builder = calling(config, AnyName::new(config)?)?;
    Ok(Arc::new(builder.with_client_cert_resolver(Certified::as_client(config)?.resolver())))
}

fn calling(
    config: &Config,
    callees: AnyName,
) -> Result<ConfigBuilder<ClientConfig, WantsClientCert>, String> {
    let builder = ClientConfig::builder_with_provider(suites::provider(config)?)
        .with_protocol_versions(&suites::versions(config)?)
        .map_err(|error| format!("'tls-protocols': {error}"))?;
    Ok(builder.dangerous().with_custom_certificate_verifier(Arc::new(callees)))
}

/// Checks all that rustls does, except the name.
#[derive(Debug)]
struct AnyName {
    roots: Arc<RootCertStore>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl AnyName {
    fn new(config: &Config) -> Result<AnyName, String> {
        let algorithms = suites::provider(config)?.signature_verification_algorithms;
        Ok(AnyName { roots: authorities(config)?, algorithms })
    }

    fn verify(
        &self,
        first: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        now: UnixTime,
    ) -> Result<(), Error> {
        let first = ParsedCertificate::try_from(first)?;
        verify_server_cert_signed_by_trust_anchor(
            &first,
            &self.roots,
            rest,
            now,
            self.algorithms.all,
        )
    }
}

impl ServerCertVerifier for AnyName {
    fn verify_server_cert(
        &self,
        first: &CertificateDer<'_>,
        rest: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.verify(first, rest, now).map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
