//! The conformance suite, on every backend.
