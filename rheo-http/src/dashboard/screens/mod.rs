//! A file for each screen.

pub(super) mod actions;
pub(super) mod append;
mod captures;
pub(super) mod dead;
pub(super) mod event;
mod events;
pub(super) mod group;
pub(super) mod overview;
mod pending;
pub(super) mod scheduled;
mod selection;
pub(super) mod sign_in;
pub(super) mod stream;
