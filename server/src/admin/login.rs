//! How a tool proves who it is, with redis-cli's options. No error quotes a password.

use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use rustls::ClientConfig;

use super::client::{Client, Refused};
use super::endpoint::Endpoint;
use crate::config::Config;

#[derive(Clone, Default, clap::Args)]
pub struct Credentials {
    /// The user to log in as [default: default]
    #[arg(long, global = true)]
    user: Option<String>,
    /// Its password. REDISCLI_AUTH holds it out of sight of other processes
    #[arg(long, short = 'a', alias = "pass", global = true, allow_hyphen_values = true)]
    password: Option<String>,
}

#[derive(Default, clap::Args)]
#[command(next_help_heading = "Logging in")]
pub struct LoginOptions {
    #[command(flatten)]
    credentials: Credentials,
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

/// The same for the server that an import reads, whose options leave the plain names to the target.
#[derive(clap::Args)]
#[command(next_help_heading = "Logging in to a live source")]
pub struct SourceLoginOptions {
    /// As --user
    #[arg(long, value_name = "USER")]
    source_user: Option<String>,
    /// As --password. SLOTRAFT_SOURCE_AUTH holds it out of sight of other processes
    #[arg(long, value_name = "PASSWORD", allow_hyphen_values = true)]
    source_password: Option<String>,
    /// As --tls
    #[arg(long, requires = "source_cacert")]
    source_tls: bool,
    /// As --cacert
    #[arg(long, value_name = "FILE", requires = "source_tls")]
    source_cacert: Option<String>,
    /// As --cert
    #[arg(long, value_name = "FILE", requires_all = ["source_tls", "source_key"])]
    source_cert: Option<String>,
    /// As --key
    #[arg(long, value_name = "FILE", requires = "source_cert")]
    source_key: Option<String>,
}

/// What errors call the options: how their names start, and the password's variable.
#[derive(Clone, Copy)]
struct Names(&'static str, &'static str);

#[derive(Clone)]
pub struct Login {
    user: Option<String>,
    password: Option<String>,
    tls: Option<Arc<ClientConfig>>,
    names: Names,
}

impl Login {
    pub fn new(options: LoginOptions) -> anyhow::Result<Login> {
        Login::named(options, Names("--", "REDISCLI_AUTH"))
    }

    pub fn without_tls(credentials: Credentials) -> anyhow::Result<Login> {
        Login::new(LoginOptions { credentials, ..LoginOptions::default() })
    }

    pub fn for_source(options: SourceLoginOptions) -> anyhow::Result<Login> {
        let options = LoginOptions {
            credentials: Credentials {
                user: options.source_user,
                password: options.source_password,
            },
            tls: options.source_tls,
            cacert: options.source_cacert,
            cert: options.source_cert,
            key: options.source_key,
        };
        Login::named(options, Names("--source-", "SLOTRAFT_SOURCE_AUTH"))
    }

    fn named(options: LoginOptions, names: Names) -> anyhow::Result<Login> {
        let Names(dashes, variable) = names;
        let inherited = || std::env::var(variable).ok().filter(|it| !it.is_empty());
        let Credentials { user, password } = options.credentials;
        let password = password.or_else(inherited);
        ensure!(
            user.is_none() || password.is_some(),
            "{dashes}user needs a password, in {dashes}password or {variable}"
        );
        let files = Config {
            tls_ca_cert_file: options.cacert.unwrap_or_default(),
            tls_cert_file: options.cert.unwrap_or_default(),
            tls_key_file: options.key.unwrap_or_default(),
            dir: Default::default(),
            ..Config::default()
        };
        let tls = options.tls.then(|| crate::tls::for_tool(&files)).transpose();
        let tls = tls.map_err(|cause| anyhow!(in_options(cause, dashes)));
        Ok(Login { user, password, tls: tls.context("cannot set up TLS")?, names })
    }

    /// A connection that speaks RESP3.
    pub fn open(&self, endpoint: &Endpoint) -> anyhow::Result<Client> {
        let mut hello = vec!["HELLO", "3"];
        if let Some(password) = &self.password {
            hello.extend(["AUTH", self.user.as_deref().unwrap_or("default"), password]);
        }
        self.greet(endpoint, &hello)
    }

    /// One that speaks RESP2, as servers of any age do.
    pub fn open_plain(&self, endpoint: &Endpoint) -> anyhow::Result<Client> {
        match (&self.user, &self.password) {
            (Some(user), Some(password)) => self.greet(endpoint, &["AUTH", user, password]),
            (None, Some(password)) => self.greet(endpoint, &["AUTH", password]),
            // Unlike `PING`, this is answered while the data loads.
            (_, None) => self.greet(endpoint, &["INFO", "cluster"]),
        }
    }

    fn greet(&self, endpoint: &Endpoint, greeting: &[&str]) -> anyhow::Result<Client> {
        let mut client = Client::dial(endpoint, self.tls.as_ref())?;
        client.ask(greeting).map(|_| client).map_err(|error| self.explain(error, greeting[0]))
    }

    fn explain(&self, error: anyhow::Error, command: &str) -> anyhow::Error {
        let Names(dashes, variable) = self.names;
        let advice = match error.downcast_ref::<Refused>() {
            None if self.tls.is_some() => {
                format!("check that this is its TLS port, {dashes}cacert and {dashes}cert")
            }
            None => format!("check that this is its client port, and whether it needs {dashes}tls"),
            Some(refused) => {
                let cause = match refused.code() {
                    "NOAUTH" => format!("it needs a password, in {dashes}password or {variable}"),
                    "WRONGPASS" => "it does not accept this user and password".into(),
                    // An error about an unknown command quotes its arguments.
                    _ if refused.0.contains("unknown command") => {
                        format!("it does not know {command}")
                    }
                    _ => refused.0.clone(),
                };
                return Refused(cause).into();
            }
        };
        anyhow!("{error:#} ({advice})")
    }
}

/// The files are read as a node reads its own, and those errors name its settings.
fn in_options(cause: String, dashes: &str) -> String {
    [("'tls-ca-cert-file'", "cacert"), ("'tls-cert-file'", "cert"), ("'tls-key-file'", "key")]
        .into_iter()
        .fold(cause, |cause, (setting, name)| {
            cause.replacen(setting, &format!("{dashes}{name}"), 1)
        })
}
