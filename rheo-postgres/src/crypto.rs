//! The provider of cryptography behind TLS.

#[cfg(feature = "aws-lc-rs")]
use rustls::crypto::aws_lc_rs::default_provider;
#[cfg(all(feature = "ring", not(feature = "aws-lc-rs")))]
#[allow(deprecated, reason = "rustls discourages ring, but an application may have it")]
use rustls::crypto::ring::default_provider;
use sqlx::postgres::{PgConnectOptions, PgSslMode};

#[cfg(not(any(feature = "aws-lc-rs", feature = "ring")))]
compile_error!("rheo-postgres needs one of its features `aws-lc-rs` and `ring`, for TLS");

/// Sees that sqlx can connect with `options` without a panic.
///
/// Under `verify-ca`, and only then, sqlx asks rustls for the process's default provider. If two
/// are compiled in and the application has not chosen, rustls panics.
pub(crate) fn prepare(options: &PgConnectOptions) {
    if matches!(options.get_ssl_mode(), PgSslMode::VerifyCa) {
        // This fails if there is a default already, which then stays.
        #[allow(deprecated, reason = "as above")]
        let _ = default_provider().install_default();
    }
}
