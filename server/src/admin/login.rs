//! How a tool proves who it is, with redis-cli's options. No error quotes a password.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::ClientConfig;

use super::client::{Client, Refused};
use super::endpoint::Endpoint;
use crate::config::Config;

const PASSWORD_VARIABLE: &str = "REDISCLI_AUTH";

#[derive(clap::Args)]
#[command(next_help_heading = "Logging in")]
pub struct LoginOptions {
    /// The user to log in as [default: default]
    #[arg(long, global = true)]
    user: Option<String>,
    /// Its password. REDISCLI_AUTH holds it out of sight of other processes
    #[arg(long, short = 'a', alias = "pass", global = true, allow_hyphen_values = true)]
    password: Option<String>,
    /// Connect with TLS
    #[arg(long, global = true, requires = "cacert")]
    tls: bool,
    /// The authorities that the nodes' certificates must come from
    #[arg(long, global = true, value_name = "FILE", requires = "tls")]
    cacert: Option<String>,
    /// A certificate to show them
    #[arg(long, global = true, value_name = "FILE", requires_all = ["tls", "key"])]
    cert: Option<String>,
    /// Its private key
    #[arg(long, global = true, value_name = "FILE", requires = "cert")]
    key: Option<String>,
}

pub struct Login {
    /// A user and its password.
    credentials: Option<(String, String)>,
    tls: Option<Arc<ClientConfig>>,
}

impl Login {
    pub fn new(options: LoginOptions) -> anyhow::Result<Login> {
        let inherited = || std::env::var(PASSWORD_VARIABLE).ok().filter(|it| !it.is_empty());
        let (user, password) = (options.user, options.password.or_else(inherited));
        ensure!(
            user.is_none() || password.is_some(),
            "--user needs a password, in --password or {PASSWORD_VARIABLE}"
        );
        let files = Config {
            tls_ca_cert_file: options.cacert.unwrap_or_default(),
            tls_cert_file: options.cert.unwrap_or_default(),
            tls_key_file: options.key.unwrap_or_default(),
            dir: Default::default(),
            ..Config::default()
        };
        let tls = options.tls.then(|| crate::tls::for_tool(&files)).transpose();
        Ok(Login {
            credentials: password.map(|it| (user.unwrap_or("default".into()), it)),
            tls: tls.map_err(|cause| anyhow!(in_options(cause))).context("cannot set up TLS")?,
        })
    }

    /// A connection that speaks RESP3.
    pub fn open(&self, endpoint: &Endpoint) -> anyhow::Result<Client> {
        let mut client = Client::dial(endpoint, self.tls.as_ref())?;
        let mut hello = vec!["HELLO", "3"];
        if let Some((user, password)) = &self.credentials {
            hello.extend(["AUTH", user, password]);
        }
        client.ask(&hello).map(|_| client).map_err(|error| self.explain(error))
    }

    fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        let advice = match error.downcast_ref::<Refused>() {
            None if self.tls.is_some() => "check that this is its TLS port, --cacert and --cert",
            None => "check that this is its client port, and whether it needs --tls",
            Some(refused) => {
                let cause = match refused.code() {
                    "NOAUTH" => {
                        &format!("it needs a password, in --password or {PASSWORD_VARIABLE}")
                    }
                    "WRONGPASS" => "it does not accept this user and password",
                    // An error about an unknown command quotes its arguments.
                    _ if refused.0.contains("unknown command") => "it does not know HELLO",
                    _ => &refused.0,
                };
                return Refused(cause.into()).into();
            }
        };
        anyhow!("{error:#} ({advice})")
    }
}

/// The files are read as a node reads its own, and those errors name its settings.
fn in_options(cause: String) -> String {
    [("'tls-ca-cert-file'", "--cacert"), ("'tls-cert-file'", "--cert"), ("'tls-key-file'", "--key")]
        .into_iter()
        .fold(cause, |cause, (setting, option)| cause.replacen(setting, option, 1))
}
