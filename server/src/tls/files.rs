//! Certificates and keys, from PEM files. Errors name the setting and the file.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use rustls::RootCertStore;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};

use super::suites;
use crate::config::Config;

/// A chain of certificates, and the key of its first.
pub(super) struct Certified(pub CertifiedKey);

impl Certified {
    /// What the node shows to those who connect to it.
    pub fn own(config: &Config) -> Result<Certified, String> {
        let chain = ("tls-cert-file", &*config.tls_cert_file);
        Certified::load(config, chain, ("tls-key-file", &config.tls_key_file))
    }

    /// What it shows when it connects to another.
    pub fn as_client(config: &Config) -> Result<Certified, String> {
        let (chain, key) = (&*config.tls_client_cert_file, &*config.tls_client_key_file);
        if chain.is_empty() && key.is_empty() {
            return Certified::own(config);
        }
        Certified::load(config, ("tls-client-cert-file", chain), ("tls-client-key-file", key))
    }

    fn load(config: &Config, chain: (&str, &str), key: (&str, &str)) -> Result<Certified, String> {
        let (provider, chain) = (suites::provider(config)?, read(config, chain, certificates)?);
        read(config, key, |pem| {
            // The parser's own error can quote the file.
            let key = PrivateKeyDer::from_pem_slice(pem)
                .or(Err("it holds no private key in PEM form that is not encrypted"))?;
            CertifiedKey::from_der(chain, key, &provider).map(Certified).map_err(|error| {
                format!("it cannot be used with the certificate, which must be X.509 v3: {error}")
            })
        })
    }

    pub fn resolver(self) -> Arc<SingleCertAndKey> {
        Arc::new(self.0.into())
    }
}

/// Those that a client's or peer's certificate must come from.
pub(super) fn authorities(config: &Config) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    if !config.tls_ca_cert_file.is_empty() {
        read(config, ("tls-ca-cert-file", &config.tls_ca_cert_file), |pem| {
            certificates(pem)?
                .into_iter()
                .try_for_each(|it| roots.add(it))
                .map_err(|it| it.to_string())
        })?;
    }
    if !config.tls_ca_cert_dir.is_empty() {
        let dir = config.dir.join(&config.tls_ca_cert_dir);
        let entries = dir.read_dir().map_err(|error| blame("tls-ca-cert-dir", &dir, error))?;
        // OpenSSL reads only the files that are named by a hash, so that is all that the setting trusts.
        for entry in entries.flatten().filter(|it| is_hash_name(&it.file_name().to_string_lossy()))
        {
            let pem = std::fs::read(entry.path());
            let found = pem.map_err(|it| it.to_string()).and_then(|pem| certificates(&pem));
            roots.add_parsable_certificates(
                found.map_err(|it| blame("tls-ca-cert-dir", &entry.path(), it))?,
            );
        }
    }
    match roots.is_empty() {
        true => Err("checking certificates takes 'tls-ca-cert-file', or a 'tls-ca-cert-dir' that \
                     `openssl rehash` has prepared"
            .into()),
        false => Ok(Arc::new(roots)),
    }
}

/// Such as `9d66eef0.0`.
fn is_hash_name(name: &str) -> bool {
    name.split_once('.').is_some_and(|(hash, number)| {
        hash.len() == 8 && u32::from_str_radix(hash, 16).is_ok() && number.parse::<u32>().is_ok()
    })
}

fn certificates(pem: &[u8]) -> Result<Vec<CertificateDer<'static>>, String> {
    let found = CertificateDer::pem_slice_iter(pem).collect::<Result<Vec<_>, _>>().ok();
    found.filter(|it| !it.is_empty()).ok_or("it holds no certificate in PEM form".into())
}

fn read<T>(
    config: &Config,
    (setting, name): (&str, &str),
    parse: impl FnOnce(&[u8]) -> Result<T, String>,
) -> Result<T, String> {
    if name.is_empty() {
        return Err(format!("TLS needs '{setting}'"));
    }
    let path = config.dir.join(name);
    let pem = std::fs::read(&path).map_err(|error| blame(setting, &path, error))?;
    parse(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem))
        .map_err(|it| blame(setting, &path, it))
}

fn blame(setting: &str, path: &Path, cause: impl Display) -> String {
    format!("'{setting}', {}: {cause}", path.display())
}
