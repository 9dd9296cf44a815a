//! Errors as `application/problem+json` (RFC 9457).

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use rheo_core::{Error, ErrorKind, json::Object};

pub(crate) const MEDIA_TYPE: &str = "application/problem+json";

pub(crate) type Result<T> = std::result::Result<T, Problem>;

/// Why a request failed.
#[derive(Clone, Debug)]
pub(crate) struct Problem {
    pub(crate) status: StatusCode,
    pub(crate) kind: ErrorKind,
    pub(crate) detail: String,
}

/// The error for a setting or an argument that breaks a rule.
pub(crate) fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

/// Replaces the names of Rust's types in an error of serde's.
pub(crate) fn in_plain_words(message: &str) -> String {
    let words = [
        ("expected usize", "expected a whole number"),
        ("expected u64", "expected a whole number"),
        ("expected u32", "expected a whole number"),
        ("expected a nonzero usize", "expected a whole number above 0"),
        ("expected f64", "expected a number"),
        ("expected a sequence", "expected a list in square brackets"),
        ("invalid type: sequence", "invalid type: list"),
        ("invalid type: map", "invalid type: object"),
    ];
    words.iter().fold(message.to_owned(), |message, &(rust, plain)| message.replace(rust, plain))
}

impl Problem {
    pub(crate) fn new(status: StatusCode, kind: ErrorKind, detail: impl Into<String>) -> Self {
        Self { status, kind, detail: detail.into() }
    }

    pub(crate) fn invalid(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, ErrorKind::Invalid, detail)
    }

    pub(crate) fn unauthorized(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, ErrorKind::Denied, detail)
    }

    pub(crate) fn forbidden(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, ErrorKind::Denied, detail)
    }

    /// The server is at one of its limits, and the same request may work in a moment.
    pub(crate) fn busy(detail: impl Into<String>) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, ErrorKind::Unavailable, detail)
    }

    /// Puts the part of the request that is at fault in front of the detail.
    pub(crate) fn about(self, part: impl std::fmt::Display) -> Self {
        Self { detail: format!("{part}: {}", self.detail), ..self }
    }

    /// Replaces the advice that core gives to Rust programs and to the command with the API's routes.
    pub(crate) fn with_routes(mut self) -> Self {
        const ADVICE: [(&str, &str); 3] = [
            ("Log::create_stream or `rheo stream create`", "`PUT /v1/streams/{stream}`"),
            (
                "Log::create_group or `rheo group create`",
                "`PUT /v1/streams/{stream}/groups/{group}`",
            ),
            (
                "was it trimmed?",
                "it may have been trimmed, or still be in `GET /v1/streams/{stream}/scheduled`",
            ),
        ];
        if self.kind == ErrorKind::NotFound {
            for (general, own) in ADVICE {
                self.detail = self.detail.replace(general, own);
            }
        }
        self
    }

    pub(crate) fn write(&self, buffer: &mut Vec<u8>) {
        Object::new(buffer)
            .member("title", &self.status.canonical_reason())
            .member("status", &self.status.as_u16())
            .member("kind", &format_args!("{:?}", self.kind))
            .member("detail", &self.detail)
            .end();
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let status = match error.kind() {
            ErrorKind::Invalid => StatusCode::BAD_REQUEST,
            ErrorKind::NotFound => StatusCode::NOT_FOUND,
            ErrorKind::Conflict | ErrorKind::LeaseLost => StatusCode::CONFLICT,
            ErrorKind::Unavailable | ErrorKind::OutcomeUnknown | ErrorKind::Closed => {
                StatusCode::SERVICE_UNAVAILABLE
            }
            ErrorKind::Full => StatusCode::INSUFFICIENT_STORAGE,
            ErrorKind::Unsupported => StatusCode::NOT_IMPLEMENTED,
            // `Denied` too: it is the server that the database has refused, and not the client.
            _ => StatusCode::INTERNAL_SERVER_ERROR,
        };
        let detail = match error.kind() {
            ErrorKind::OutcomeUnknown => format!("the change may or may not be stored: {error}"),
            _ => error.to_string(),
        };
        Self::new(status, error.kind(), detail)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        let mut body = Vec::new();
        self.write(&mut body);
        let mut response =
            (self.status, [(header::CONTENT_TYPE, MEDIA_TYPE)], body).into_response();
        let advice = match self.status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => {
                Some((header::RETRY_AFTER, "1"))
            }
            _ => None,
        };
        response
            .headers_mut()
            .extend(advice.map(|(name, it)| (name, HeaderValue::from_static(it))));
        response
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unknown_outcome_says_so() {
        let problem = Problem::from(Error::new(ErrorKind::OutcomeUnknown, "no reply"));
        assert_eq!(problem.detail, "the change may or may not be stored: no reply");
        let response = problem.into_response();
        assert_eq!(response.status(), StatusCode::SERVICE_UNAVAILABLE);
        assert_eq!(response.headers()[header::RETRY_AFTER], "1");
    }
}
