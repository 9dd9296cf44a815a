//! What the parameters ask of TLS.

use std::{env, path::PathBuf};

use base64::{Engine, prelude::BASE64_STANDARD};
use rheo_core::Result;
use sqlx::postgres::PgSslMode;

use super::parameters::{Parameters, invalid, unsupported};

const MODES: &[(&str, PgSslMode)] = &[
    ("disable", PgSslMode::Disable),
    ("allow", PgSslMode::Allow),
    ("prefer", PgSslMode::Prefer),
    ("require", PgSslMode::Require),
    ("verify-ca", PgSslMode::VerifyCa),
    ("verify-full", PgSslMode::VerifyFull),
];

/// The TLS of connections over TCP. A Unix socket has none.
pub(super) struct Tls {
    /// With a root certificate, `require` has become `verify-ca`.
    pub(super) mode: PgSslMode,
    pub(super) roots: Option<Roots>,
    /// The client's certificate and its key.
    pub(super) identity: Option<(PathBuf, PathBuf)>,
}

/// The authorities to trust.
pub(super) enum Roots {
    File(PathBuf),
    /// The operating system's, as PEM.
    System(Vec<u8>),
}

impl Tls {
    pub(super) const NONE: Self = Self { mode: PgSslMode::Disable, roots: None, identity: None };

    /// The mode that is asked for. It must be sound even where it has no effect.
    pub(super) fn mode(parameters: &Parameters) -> Result<PgSslMode> {
        let system = parameters.get("sslrootcert") == Some("system");
        let mode = match parameters.choice("sslmode", MODES)? {
            Some(mode) => mode,
            None if system => PgSslMode::VerifyFull,
            None if parameters.get("requiressl") == Some("1") => PgSslMode::Require,
            None => PgSslMode::Prefer,
        };
        let direct =
            parameters.choice("sslnegotiation", &[("postgres", false), ("direct", true)])?;
        if system && !matches!(mode, PgSslMode::VerifyFull) {
            Err(invalid("sslrootcert", "is system, which needs sslmode=verify-full"))
        } else if direct == Some(true) && is_optional(mode) {
            Err(invalid("sslnegotiation", "is direct, which needs sslmode=require or stronger"))
        } else {
            Ok(mode)
        }
    }

    pub(super) fn new(mode: PgSslMode, parameters: &Parameters) -> Result<Self> {
        let identity = identity(parameters);
        if matches!(mode, PgSslMode::Disable) {
            return identity.map(|_| Self::NONE);
        }
        refuse_what_the_driver_lacks(parameters)?;
        let roots = if is_optional(mode) { None } else { roots(parameters)? };
        let mode = match (mode, &roots) {
            (PgSslMode::Require, Some(_)) => PgSslMode::VerifyCa,
            // Anybody can get a certificate from some public authority.
            (PgSslMode::VerifyCa, None) => {
                return Err(invalid("sslrootcert", "must name a file under sslmode=verify-ca"));
            }
            _ => mode,
        };
        if matches!(mode, PgSslMode::VerifyCa | PgSslMode::VerifyFull) {
            let revoked = parameters.file("sslcrl", ".postgresql/root.crl");
            if revoked.is_some_and(|file| file.exists()) {
                return Err(unsupported("sslcrl", "a check for revoked certificates"));
            } else if parameters.get("sslcrldir").is_some() {
                return Err(unsupported("sslcrldir", "a check for revoked certificates"));
            }
        }
        Ok(Self { mode, roots, identity: identity? })
    }
}

/// Whether a connection may do without TLS.
fn is_optional(mode: PgSslMode) -> bool {
    matches!(mode, PgSslMode::Disable | PgSslMode::Allow | PgSslMode::Prefer)
}

fn refuse_what_the_driver_lacks(parameters: &Parameters) -> Result<()> {
    let versions = [("", 0), ("TLSv1", 10), ("TLSv1.1", 11), ("TLSv1.2", 12), ("TLSv1.3", 13)];
    let version = |name| parameters.choice(name, &versions);
    if version("ssl_min_protocol_version")? == Some(13) {
        Err(unsupported("ssl_min_protocol_version", "a refusal of TLS 1.2"))
    } else if matches!(version("ssl_max_protocol_version")?, Some(10..13)) {
        Err(unsupported("ssl_max_protocol_version", "a refusal of TLS 1.3"))
    } else if parameters.get("sslsni").is_some_and(|sni| sni != "1") {
        Err(unsupported("sslsni", "a handshake without the host's name"))
    } else {
        Ok(())
    }
}

fn roots(parameters: &Parameters) -> Result<Option<Roots>> {
    let given = parameters.get("sslrootcert");
    if given == Some("system") {
        let certificates = rustls_native_certs::load_native_certs().certs;
        let pem = certificates.iter().map(|der| {
            let text = BASE64_STANDARD.encode(der);
            format!("-----BEGIN CERTIFICATE-----\n{text}\n-----END CERTIFICATE-----\n")
        });
        return Ok(Some(Roots::System(pem.collect::<String>().into_bytes())));
    }
    match parameters.file("sslrootcert", ".postgresql/root.crt").filter(|file| file.exists()) {
        // Under `require`, libpq would go on without the check that was meant.
        None if given.is_some() => Err(invalid("sslrootcert", "names a file that does not exist")),
        file => Ok(file.map(Roots::File)),
    }
}

fn identity(parameters: &Parameters) -> Result<Option<(PathBuf, PathBuf)>> {
    let modes = [("disable", Some(false)), ("allow", None), ("require", Some(true))];
    match parameters.choice("sslcertmode", &modes)?.flatten() {
        Some(true) => Err(unsupported("sslcertmode", "proof that the server wants a certificate")),
        // The driver reads that variable itself, and cannot be made to forget it.
        Some(false) if env::var_os("PGSSLCERT").is_some() => {
            Err(unsupported("sslcertmode", "PGSSLCERT to be ignored"))
        }
        Some(false) => Ok(None),
        None => {
            let existing = |name, default| parameters.file(name, default).filter(|it| it.exists());
            let Some(certificate) = existing("sslcert", ".postgresql/postgresql.crt") else {
                return Ok(None);
            };
            if parameters.get("sslpassword").is_some() {
                return Err(unsupported("sslpassword", "an encrypted key to be read"));
            }
            let key = existing("sslkey", ".postgresql/postgresql.key");
            let key = key.ok_or_else(|| invalid("sslkey", "must name the key of sslcert"))?;
            Ok(Some((certificate, key)))
        }
    }
}
