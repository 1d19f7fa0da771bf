//! Protocol versions and cipher suites, by the names that OpenSSL gives them.

use std::sync::Arc;

use rustls::crypto::ring::cipher_suite::*;
use rustls::crypto::{CryptoProvider, ring};
use rustls::version::{TLS12, TLS13};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion};

use crate::config::Config;

type Suites = [(&'static str, SupportedCipherSuite)];

static TLS_1_3: &Suites = &[
    ("TLS_AES_256_GCM_SHA384", TLS13_AES_256_GCM_SHA384),
    ("TLS_AES_128_GCM_SHA256", TLS13_AES_128_GCM_SHA256),
    ("TLS_CHACHA20_POLY1305_SHA256", TLS13_CHACHA20_POLY1305_SHA256),
];
static TLS_1_2: &Suites = &[
    ("ECDHE-ECDSA-AES256-GCM-SHA384", TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-ECDSA-AES128-GCM-SHA256", TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-ECDSA-CHACHA20-POLY1305", TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256),
    ("ECDHE-RSA-AES256-GCM-SHA384", TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384),
    ("ECDHE-RSA-AES128-GCM-SHA256", TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256),
    ("ECDHE-RSA-CHACHA20-POLY1305", TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256),
];
/// OpenSSL's classes that hold every suite above, and those that hold none.
const STRONG: [&str; 3] = ["ALL", "DEFAULT", "HIGH"];
const WEAK: [&str; 10] =
    ["MEDIUM", "LOW", "EXPORT", "NULL", "aNULL", "eNULL", "MD5", "RC4", "DES", "3DES"];

#[allow(deprecated, reason = "ring lacks post-quantum key exchange, but needs no large C build")]
pub(super) fn provider(config: &Config) -> Result<Arc<CryptoProvider>, String> {
    let cipher_suites = [
        choose("tls-ciphersuites", &config.tls_ciphersuites, TLS_1_3)?,
        choose("tls-ciphers", &config.tls_ciphers, TLS_1_2)?,
    ];
    Ok(Arc::new(CryptoProvider {
        cipher_suites: cipher_suites.concat(),
        ..ring::default_provider()
    }))
}

fn choose(setting: &str, list: &str, known: &Suites) -> Result<Vec<SupportedCipherSuite>, String> {
    let mut chosen = vec![];
    for word in if list.is_empty() { "ALL" } else { list }.split([':', ',', ' ']) {
        let named = known.iter().filter(|(name, _)| *name == word || STRONG.contains(&word));
        let excludes_none = word.strip_prefix('!').is_some_and(|class| WEAK.contains(&class));
        if named.clone().count() == 0 && !excludes_none && !word.is_empty() {
            let names = Vec::from_iter(known.iter().map(|(name, _)| *name)).join(", ");
            return Err(format!("'{setting}': '{word}' is not supported; choose from {names}"));
        }
        chosen.extend(named.map(|(_, suite)| *suite));
    }
    Ok(chosen)
}

pub(super) fn versions(config: &Config) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let parse = |word: &str| match &*word.to_ascii_lowercase() {
        "tlsv1.2" => Ok(&TLS12),
        "tlsv1.3" => Ok(&TLS13),
        _ => {
            Err(format!("'tls-protocols': '{word}' is not supported; choose from TLSv1.2, TLSv1.3"))
        }
    };
    match config.tls_protocols.trim() {
        "" => Ok(vec![&TLS13, &TLS12]),
        words => words.split_ascii_whitespace().map(parse).collect(),
    }
}
