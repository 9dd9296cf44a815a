//! Serves a Rheo log over HTTP, so that programs in any language can append, query and consume.
//!
//! An [`Api`] gives an axum [`Router`](axum::Router) for you to mount, or [listens](Api::listen) by
//! itself. A [`Push`] sends a group's events to a URL. Neither keeps any state of its own, so any number
//! of replicas can run, and any can be killed. `rheo serve` runs both from a [`Config`].
//!
//! ```no_run
//! use rheo_http::{Api, Right, Token};
//!
//! # async fn example(log: rheo_core::Log, secret: &str) -> rheo_core::Result<()> {
//! let api = Api::new(log).token(Token::new(secret, [Right::Append])?.streams(["orders"]));
//! let app = axum::Router::new().nest("/rheo", api.router());
//! # Ok(()) }
//! ```
//!
//! The router has a web dashboard at its root. `docs/http-api.md` describes the routes, and
//! `docs/dashboard.md` the dashboard.

// Each module imports only from the paragraphs above its own.
mod capture;
mod forms;
mod problem;

mod access;
mod limits;
mod signature;

mod hook;
mod push;

mod state;

mod health;
mod route;

mod dashboard;
mod routes;

mod api;
mod server;

mod config;

pub use access::{Right, Token};
pub use api::Api;
pub use capture::CaptureStatus;
pub use config::Config;
pub use hook::Hook;
pub use limits::Limits;
pub use push::Push;
pub use server::Server;
pub use signature::Scheme;
pub use tokio_util::sync::CancellationToken;

/// The code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../../docs/http.md")]
struct Manual;

#[cfg(doctest)]
#[doc = include_str!("../../docs/dashboard.md")]
struct DashboardManual;
