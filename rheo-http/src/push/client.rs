//! The HTTP client of a push, and the provider of cryptography behind its TLS.

use axum::http::Uri;
use bytes::Bytes;
use http_body_util::Full;
use hyper_rustls::{ConfigBuilderExt, HttpsConnector};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use rheo_core::{Error, ErrorKind, Result};
#[cfg(feature = "aws-lc-rs")]
use rustls::crypto::aws_lc_rs::default_provider;
#[cfg(all(feature = "ring", not(feature = "aws-lc-rs")))]
#[allow(deprecated, reason = "rustls discourages ring, but an application may have it")]
use rustls::crypto::ring::default_provider;
use rustls::{ClientConfig, RootCertStore};

#[cfg(not(any(feature = "aws-lc-rs", feature = "ring")))]
compile_error!("rheo-http needs one of its features `aws-lc-rs` and `ring`, for TLS");

pub(super) type Client = legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>;

/// A client for `url`. It trusts the system's root certificates, which plain http does without.
pub(super) fn new(url: &Uri) -> Result<Client> {
    let no_tls = |why: &dyn std::error::Error| {
        Error::new(ErrorKind::Unsupported, format!("TLS cannot be set up: {why}"))
    };
    #[allow(deprecated, reason = "as above")]
    let tls = ClientConfig::builder_with_provider(default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().map_err(|why| no_tls(&why))?;
    let tls = match url.scheme_str() {
        Some("https") => tls.with_native_roots().map_err(|why| no_tls(&why))?,
        _ => tls.with_root_certificates(RootCertStore::empty()),
    };
    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    let connector = HttpsConnector::from((tcp, tls.with_no_client_auth()));
    Ok(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(connector))
}
