//! What a URL means, by the rules of libpq and so of `psql`: which servers to try, as whom, and
//! with what protection. A protection that cannot be given is refused by its parameter's name.
//!
//! Nothing here connects; `connect.rs` does. Whatever else opens a connection for a URL must start
//! from the same [`ConnInfo`].

#[cfg(feature = "source")]
mod endpoint;
mod hosts;
mod parameters;
mod password;
mod tls;
pub(crate) mod url;

use std::{env, fmt, path::PathBuf, time::Duration};

use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rheo_core::Result;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

use self::{
    hosts::Host,
    parameters::{Parameters, invalid, unsupported},
    tls::{Roots, Tls},
};

/// A URL with every default filled in. It displays as its hosts and database, with no secret.
pub(crate) struct ConnInfo {
    hosts: Vec<Host>,
    user: String,
    database: String,
    password: Option<String>,
    password_file: Option<PathBuf>,
    tls: Tls,
    /// The driver's settings that are the same for every host.
    common: PgConnectOptions,
    /// The kinds of session to look for, each on every host before the next.
    pub(crate) sessions: &'static [Session],
    /// Whether the hosts are tried in random order.
    pub(crate) shuffle: bool,
    /// How long one host is waited for.
    pub(crate) connect_timeout: Option<Duration>,
}

/// A value of `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Session {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
}

const SESSIONS: &[(&str, &[Session])] = &[
    ("any", &[Session::Any]),
    ("read-write", &[Session::ReadWrite]),
    ("read-only", &[Session::ReadOnly]),
    ("primary", &[Session::Primary]),
    ("standby", &[Session::Standby]),
    ("prefer-standby", &[Session::Standby, Session::Any]),
];

impl ConnInfo {
    /// `given` is a [split](url::split) URL.
    pub(crate) fn resolve(given: Vec<(String, String)>) -> Result<Self> {
        let parameters = Parameters::gather(given)?;
        let hosts = Host::list(&parameters)?;
        refuse_what_the_driver_lacks(&parameters, &hosts)?;
        let mode = Tls::mode(&parameters)?;
        let mode = if hosts.iter().all(Host::is_socket) { PgSslMode::Disable } else { mode };
        let common = common_settings(&parameters)?;
        // The driver knows the name of the operating system's user.
        let user = parameters.get("user").unwrap_or(common.get_username()).to_owned();
        let sessions = parameters.choice("target_session_attrs", SESSIONS)?;
        let orders = [("disable", false), ("random", true)];
        let seconds = parameters.number::<i32>("connect_timeout")?.filter(|&it| it > 0);
        Ok(Self {
            hosts,
            database: parameters.get("dbname").unwrap_or(&user).to_owned(),
            user,
            password: parameters.get("password").map(str::to_owned),
            password_file: parameters.file("passfile", ".pgpass"),
            tls: Tls::new(mode, &parameters)?,
            common,
            sessions: sessions.unwrap_or(&[Session::Any]),
            shuffle: parameters.choice("load_balance_hosts", &orders)?.unwrap_or(false),
            connect_timeout: seconds.map(|it| Duration::from_secs(it.unsigned_abs().into())),
        })
    }

    /// The driver's settings for each host; there is at least one. The password file is read each
    /// time, as the driver then reads the certificates, so that all of them can be replaced.
    pub(crate) fn servers(&self) -> Vec<PgConnectOptions> {
        self.hosts.iter().map(|host| self.server(host)).collect()
    }

    fn password(&self, host: &Host) -> String {
        let password = self.password.clone().or_else(|| {
            let file = self.password_file.as_ref()?;
            password::look_up(file, &host.names(), host.port, &self.database, &self.user)
        });
        password.unwrap_or_default()
    }

    fn server(&self, host: &Host) -> PgConnectOptions {
        let tls = if host.is_socket() { &Tls::NONE } else { &self.tls };
        let mut server = (self.common.clone().host(&host.name).port(host.port))
            .username(&self.user)
            .password(&self.password(host))
            .database(&self.database)
            .ssl_mode(tls.mode);
        if let Some(address) = host.address {
            server = server.hostaddr(address);
        }
        if let Some((certificate, key)) = &tls.identity {
            server = server.ssl_client_cert(certificate).ssl_client_key(key);
        }
        match &tls.roots {
            Some(Roots::File(file)) => server.ssl_root_cert(file),
            Some(Roots::System(pem)) => server.ssl_root_cert_from_pem(pem.clone()),
            None => server,
        }
    }
}

impl fmt::Display for ConnInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        write!(f, "{}/{}", hosts.join(","), self.database)
    }
}

fn refuse_what_the_driver_lacks(parameters: &Parameters, hosts: &[Host]) -> Result<()> {
    let levels = [("disable", false), ("prefer", false), ("require", true)];
    let requires = |name| parameters.choice(name, &levels).map(|level| level == Some(true));
    let is_not = |name, usual: &[&str]| parameters.get(name).is_some_and(|it| !usual.contains(&it));
    let (name, what) = if requires("channel_binding")? {
        ("channel_binding", "channel binding (sslmode=verify-full guards against the same attack)")
    } else if requires("gssencmode")? {
        ("gssencmode", "GSSAPI encryption")
    } else if is_not("require_auth", &[]) {
        ("require_auth", "a limit on the ways of logging in")
    } else if is_not("requirepeer", &[]) && hosts.iter().any(Host::is_socket) {
        ("requirepeer", "a check on the user that runs the server")
    } else if is_not("min_protocol_version", &["3.0"]) {
        ("min_protocol_version", "a protocol newer than 3.0")
    } else if is_not("replication", &["0", "false", "no", "off"]) {
        ("replication", "a replication connection")
    } else {
        return Ok(());
    };
    Err(unsupported(name, what))
}

fn common_settings(parameters: &Parameters) -> Result<PgConnectOptions> {
    // The driver takes `options` only from a URL, and adds it to PGOPTIONS. With a password in that
    // URL, it does not read the password file by its own rules.
    let mut url = "postgres://?password=".to_owned();
    if let Some(options) = parameters.get("options")
        && env::var("PGOPTIONS").as_deref() != Ok(options)
    {
        url.push_str(&format!("&options={}", utf8_percent_encode(options, NON_ALPHANUMERIC)));
    }
    let common: PgConnectOptions = url.parse().map_err(|_| invalid("options", "is malformed"))?;
    // PgBouncer refuses a client that sets this, and since Postgres 12 the default loses nothing.
    let mut common = common.extra_float_digits(None);
    let name = parameters.get("application_name").or(parameters.get("fallback_application_name"));
    if let Some(name) = name {
        common = common.application_name(name);
    }
    if let Some(capacity) = parameters.number("statement-cache-capacity")? {
        common = common.statement_cache_capacity(capacity);
    }
    Ok(common)
}
