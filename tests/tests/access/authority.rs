//! Certificates made for one test, and a client that speaks TLS.

use std::fs;
use std::io::{self, BufReader, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use slotraft_tests::Value;
use slotraft_tests::client::{encode, read_value};
use slotraft_tests::server::PATIENCE;
use tempfile::TempDir;

/// Its folder holds `ca.crt`, and `NAME.crt` and `NAME.key` for `node`, `ada` and `nobody`.
pub struct Authority(TempDir);

impl Authority {
    pub fn new(title: &str) -> Authority {
        let named = |name: &str| {
            let mut params = CertificateParams::new(["localhost".to_owned()]).unwrap();
            params.distinguished_name.push(DnType::CommonName, name);
            params
        };
        let (authority, mut params) = (Authority(TempDir::new().unwrap()), named(title));
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(authority.path("ca.crt"), issuer.pem()).unwrap();
        for name in ["node", "ada", "nobody"] {
            let key = KeyPair::generate().unwrap();
            let certificate = named(name).signed_by(&key, &issuer).unwrap();
            fs::write(authority.path(&format!("{name}.crt")), certificate.pem()).unwrap();
            fs::write(authority.path(&format!("{name}.key")), key.serialize_pem()).unwrap();
        }
        authority
    }

    pub fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().into()
    }

    /// A node's flags, separated by spaces.
    pub fn flags(&self) -> String {
        let [ca, certificate, key] = ["ca.crt", "node.crt", "node.key"].map(|it| self.path(it));
        format!("--tls-ca-cert-file {ca} --tls-cert-file {certificate} --tls-key-file {key}")
    }

    /// For a client that trusts this authority, and may show a certificate from any.
    pub fn client(&self, shows: Option<(&Authority, &str)>) -> Arc<ClientConfig> {
        let mut roots = RootCertStore::empty();
        roots.add(CertificateDer::from_pem_file(self.path("ca.crt")).unwrap()).unwrap();
        #[allow(deprecated, reason = "it picks ring, the only provider that is built")]
        let builder = ClientConfig::builder().with_root_certificates(roots);
        let Some((issuer, name)) = shows else { return builder.with_no_client_auth().into() };
        let certificate =
            CertificateDer::from_pem_file(issuer.path(&format!("{name}.crt"))).unwrap();
        let key = PrivateKeyDer::from_pem_file(issuer.path(&format!("{name}.key"))).unwrap();
        builder.with_client_auth_cert(vec![certificate], key).unwrap().into()
    }
}

pub struct TlsClient(BufReader<StreamOwned<ClientConnection, TcpStream>>);

impl TlsClient {
    /// The handshake comes with the first call.
    pub fn connect(port: u16, config: &Arc<ClientConfig>) -> TlsClient {
        let socket = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
        socket.set_read_timeout(Some(PATIENCE)).unwrap();
        let connection = ClientConnection::new(config.clone(), "localhost".try_into().unwrap());
        TlsClient(BufReader::new(StreamOwned::new(connection.unwrap(), socket)))
    }

    pub fn call(&mut self, line: &str) -> io::Result<Value> {
        self.0.get_mut().write_all(&encode(&Vec::from_iter(line.split(' '))))?;
        read_value(&mut self.0)
    }

    pub fn session(&self) -> &ClientConnection {
        &self.0.get_ref().conn
    }
}
