//! Rheo.
