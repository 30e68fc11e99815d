//! Reads a PostgreSQL URL, and connects to it.
//!
//! Invariant: where there is TLS, the server's certificate and name are checked. No message holds a password.

use std::sync::Arc;
use std::time::Duration;

use lev_protocol::{Error, ErrorCode};
use percent_encoding::percent_decode_str;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use rustls_platform_verifier::BuilderVerifierExt;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{AsyncMessage, Client, Config, Notification};
use tokio_postgres_rustls::MakeRustlsConnect;

const EXAMPLE: &str = "write it like postgres://USER:PASSWORD@HOST/DATABASE?sslmode=require";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A peer that has gone in silence is noticed within about twice this time.
const KEEPALIVE: Duration = Duration::from_secs(15);

/// A database, and how to sign in to it.
#[derive(Clone, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Address {
    /// It holds neither the user, the password nor a path of this machine's.
    pub url: String,
    pub user: String,
    pub password: String,
    /// In PEM. Without it, the system's authorities are trusted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub root_certificate: Option<String>,
}

fn bad_url(why: impl std::fmt::Display) -> Error {
    Error::new(ErrorCode::BadArgument, format!("cannot use the database's URL: {why}")).with_hint(EXAMPLE)
}

fn decoded(text: &str) -> String {
    percent_decode_str(text).decode_utf8_lossy().into_owned()
}

/// An error with its causes, which `tokio_postgres` leaves out of its own text.
pub(crate) fn explain(error: &tokio_postgres::Error) -> String {
    if let Some(refusal) = error.as_db_error() {
        return refusal.message().to_owned();
    }
    match std::error::Error::source(error) {
        Some(cause) => format!("{error}: {cause}"),
        None => error.to_string(),
    }
}

impl Address {
    /// Reads a URL as `psql` takes it. `password` is for one that has none.
    pub fn parse(url: &str, password: Option<String>) -> Result<Self, Error> {
        let rest = url.trim().strip_prefix("postgres://").or_else(|| url.trim().strip_prefix("postgresql://"));
        let rest = rest.ok_or_else(|| bad_url("it does not start with postgres://"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (user_info, place) = rest.rsplit_once('@').unwrap_or(("", rest));
        let (user, given_password) = user_info.split_once(':').unwrap_or((user_info, ""));

        let mut address =
            Self { url: String::new(), user: decoded(user), password: decoded(given_password), root_certificate: None };
        let mut kept = Vec::new();
        for parameter in query.split('&').filter(|parameter| !parameter.is_empty()) {
            match parameter.split_once('=') {
                Some(("user", value)) => address.user = decoded(value),
                Some(("password", value)) => address.password = decoded(value),
                Some(("sslrootcert", "system")) => {}
                Some(("sslrootcert", path)) => address.root_certificate = Some(read_certificate(&decoded(path))?),
                Some(("sslmode", "verify-ca" | "verify-full")) => kept.push("sslmode=require"),
                _ => kept.push(parameter),
            }
        }
        address.url = format!("postgres://{place}");
        if !kept.is_empty() {
            address.url += &format!("?{}", kept.join("&"));
        }
        if address.password.is_empty() {
            address.password = password.unwrap_or_default();
        }
        address.connector()?;
        Ok(address)
    }

    pub fn database_name(&self) -> Option<String> {
        self.url.parse::<Config>().ok()?.get_dbname().map(str::to_owned)
    }

    pub fn connector(&self) -> Result<Connector, Error> {
        let mut config: Config = self.url.parse().map_err(|error| bad_url(explain(&error)))?;
        if config.get_hosts().is_empty() {
            return Err(bad_url("it names no host"));
        }
        if config.get_dbname().is_none() {
            return Err(bad_url("it names no database"));
        }
        if !self.url.contains("sslmode=") {
            config.ssl_mode(if self.root_certificate.is_some() { SslMode::Require } else { SslMode::Disable });
        }
        if config.get_hosts().len() > 1 {
            config.target_session_attrs(TargetSessionAttrs::ReadWrite);
        }
        if !self.user.is_empty() {
            config.user(&self.user);
        }
        if !self.password.is_empty() {
            config.password(&self.password);
        }
        config.application_name("lev");
        config.connect_timeout(CONNECT_TIMEOUT / 2);
        config.keepalives_idle(KEEPALIVE);
        config.keepalives_interval(KEEPALIVE / 3);
        config.keepalives_retries(3);
        config.tcp_user_timeout(2 * KEEPALIVE);

        let tls = self.tls(config.get_ssl_mode()).map_err(|why| bad_url(format!("cannot set up TLS: {why}")))?;
        let shown = self.url.split('?').next().unwrap_or_default().to_owned();
        Ok(Connector { config, tls: MakeRustlsConnect::new(tls), shown })
    }

    fn tls(&self, mode: SslMode) -> Result<ClientConfig, Box<dyn std::error::Error>> {
        let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
        let builder = ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
        if self.root_certificate.is_none() && mode != SslMode::Disable {
            return Ok(builder.with_platform_verifier()?.with_no_client_auth());
        }
        let mut roots = RootCertStore::empty();
        for certificate in
            CertificateDer::pem_slice_iter(self.root_certificate.as_deref().unwrap_or_default().as_bytes())
        {
            roots.add(certificate?)?;
        }
        if self.root_certificate.is_some() && roots.is_empty() {
            return Err("sslrootcert holds no certificate in PEM".into());
        }
        Ok(builder.with_root_certificates(roots).with_no_client_auth())
    }
}

fn read_certificate(path: &str) -> Result<String, Error> {
    lev_blueprint::toml_file::read(path.as_ref()).map_err(bad_url)
}

/// Opens connections to one address.
pub(crate) struct Connector {
    config: Config,
    tls: MakeRustlsConnect,
    /// The database's name in messages.
    pub shown: String,
}

impl Connector {
    /// The notifications end when the connection does.
    pub async fn connect(&self) -> Result<(Client, mpsc::UnboundedReceiver<Notification>), Error> {
        let Ok(connected) = tokio::time::timeout(CONNECT_TIMEOUT, self.config.connect(self.tls.clone())).await else {
            return Err(self.unreachable("it does not answer"));
        };
        let (client, mut connection) = connected.map_err(|error| self.refusal(&error))?;
        let (sender, notifications) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notification(notification) = message {
                    let _ = sender.send(notification);
                }
            }
        });
        Ok((client, notifications))
    }

    pub fn unreachable(&self, why: &str) -> Error {
        Error::new(ErrorCode::NoDaemon, format!("cannot reach the database {}: {why}", self.shown))
            .with_hint("check the URL, and that PostgreSQL is up; runs that have started go on meanwhile")
    }

    fn refusal(&self, error: &tokio_postgres::Error) -> Error {
        let why = explain(error);
        let refused = |code| Error::new(code, format!("the database {} refuses: {why}", self.shown));
        match error.code().map(|state| state.code()) {
            Some(state) if state.starts_with("28") => {
                let hint = "check the user and the password, and the server's pg_hba.conf; a machine that was removed \
                            needs a new invitation";
                refused(ErrorCode::Forbidden).with_hint(hint)
            }
            Some("3D000") => refused(ErrorCode::BadConfig).with_hint("check the URL, or make it with `createdb`"),
            _ if why.contains("password missing") => {
                refused(ErrorCode::Forbidden).with_hint("put the password in the URL, or in PGPASSWORD")
            }
            _ if why.contains("certificate") => self.unreachable(&why).with_hint(
                "the certificate must name the URL's host; add sslrootcert=FILE for an authority of your own",
            ),
            _ => self.unreachable(&why),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_user_and_the_password_leave_the_url() {
        for (given, url, user, password) in [
            ("postgres://a:p%40ss@db/lev", "postgres://db/lev", "a", "p@ss"),
            ("postgresql://a:p@s/s@db:6/lev?sslmode=verify-full", "postgres://db:6/lev?sslmode=require", "a", "p@s/s"),
            ("postgres:///lev?host=/run&user=a&password=p", "postgres:///lev?host=/run", "a", "p"),
            ("postgres://a@one:1,two:2/lev", "postgres://one:1,two:2/lev", "a", "from the shell"),
        ] {
            let address = Address::parse(given, Some("from the shell".into())).unwrap();
            assert_eq!((&*address.url, &*address.user, &*address.password), (url, user, password));
        }
    }

    #[test]
    fn a_bad_url_is_refused_without_its_password() {
        for given in ["mysql://a:s3cret@db/lev", "postgres://a:s3cret@db", "postgres://a:s3cret@db:x/lev?nope=1"] {
            let error = Address::parse(given, None).err().unwrap();
            assert!(error.code == ErrorCode::BadArgument && !error.sentence().contains("s3cret"), "{error}");
        }
    }
}
