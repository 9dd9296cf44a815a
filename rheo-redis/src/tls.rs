//! TLS. The driver's own asks rustls for the default provider of cryptography, which panics in a
//! program that has two. So Rheo names its provider, and hands the driver a finished stream.

use std::{fmt::Display, sync::Arc};

use rheo_core::{Error, ErrorKind, Result};
#[cfg(feature = "aws-lc-rs")]
use rustls::crypto::aws_lc_rs::default_provider;
#[cfg(all(feature = "ring", not(feature = "aws-lc-rs")))]
#[allow(deprecated, reason = "rustls discourages ring, but an application may have it")]
use rustls::crypto::ring::default_provider;
use rustls::{
    ClientConfig, RootCertStore,
    pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject},
};
use tokio_rustls::TlsConnector;

use crate::url::{self, Url};

#[cfg(not(any(feature = "aws-lc-rs", feature = "ring")))]
compile_error!("rheo-redis needs one of its features `aws-lc-rs` and `ring`, for TLS");

/// A connector that checks each server's certificate and name.
pub(crate) fn connector(url: &Url) -> Result<TlsConnector> {
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(match url.parameter("rheo_tls_ca") {
        Some(file) => certificates(file)?,
        None => rustls_native_certs::load_native_certs().certs,
    });
    if roots.is_empty() {
        return Err(unusable("no authority is trusted; name a PEM file with rheo_tls_ca"));
    }
    #[allow(deprecated, reason = "as above")]
    let config = ClientConfig::builder_with_provider(default_provider().into());
    let config = config.with_safe_default_protocol_versions().map_err(unusable)?;
    let config = config.with_root_certificates(roots);
    let config = match (url.parameter("rheo_tls_cert"), url.parameter("rheo_tls_key")) {
        (None, None) => config.with_no_client_auth(),
        (Some(chain), Some(file)) => {
            // The parser's error can quote a line of the key.
            let unread = |_| unusable(format_args!("{file:?} is not a private key in PEM"));
            let key = PrivateKeyDer::from_pem_file(file).map_err(unread)?;
            config.with_client_auth_cert(certificates(chain)?, key).map_err(unusable)?
        }
        _ => return Err(url::invalid("it has only one of rheo_tls_cert and rheo_tls_key")),
    };
    Ok(TlsConnector::from(Arc::new(config)))
}

fn certificates(file: &str) -> Result<Vec<CertificateDer<'static>>> {
    let read = CertificateDer::pem_file_iter(file).and_then(Iterator::collect);
    read.map_err(|why| unusable(format_args!("cannot read the certificates in {file:?}: {why}")))
}

fn unusable(why: impl Display) -> Error {
    Error::new(ErrorKind::Invalid, format!("TLS to Redis cannot be set up: {why}"))
}
