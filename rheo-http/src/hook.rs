//! Turns another service's webhook into an event.

use axum::http::{HeaderMap, HeaderName, header};
use rheo_core::{Event, limits::KEY_BYTES};
use serde_json::Value;

use crate::{
    problem::{Problem, Result, invalid},
    signature::{self, Keys, Scheme},
};

/// One sender's webhooks, and the stream that they go to. Give it to [`Api::hook`](crate::Api::hook).
///
/// Each becomes an event under the sender's own id, so one that is sent twice is stored once.
#[derive(Clone, Debug)]
pub struct Hook {
    pub(crate) stream: String,
    keys: Keys,
    /// As a JSON pointer.
    key_field: Option<String>,
    headers: Vec<HeaderName>,
}

impl Hook {
    /// Takes the webhooks that any of `secrets` has signed. The stream is created if it is missing.
    ///
    /// # Errors
    /// [`Invalid`](rheo_core::ErrorKind::Invalid) if there is no secret, or one has the wrong form.
    pub fn new(
        stream: impl Into<String>,
        scheme: Scheme,
        secrets: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> rheo_core::Result<Self> {
        let keys = Keys::new(scheme, secrets)?;
        Ok(Self { stream: stream.into(), keys, key_field: None, headers: Vec::new() })
    }

    /// Takes each event's key from this path of the body, such as `repository.full_name`. A body that
    /// has no text or number there, or text that cannot be a key, gets no key.
    #[must_use]
    pub fn key_field(mut self, path: &str) -> Self {
        let step = |name: &str| format!("/{}", name.replace('~', "~0").replace('/', "~1"));
        self.key_field = Some(path.split('.').map(step).collect());
        self
    }

    /// Stores this header of the request with the event. No other header is stored.
    ///
    /// # Errors
    /// [`Invalid`](rheo_core::ErrorKind::Invalid) if no header can have that name.
    pub fn keep_header(mut self, name: &str) -> rheo_core::Result<Self> {
        let name = name.parse().map_err(|_| invalid(format!("{name:?} is not a header's name")))?;
        self.headers.push(name);
        Ok(self)
    }

    /// The event for a request, once its signature has been checked.
    pub(crate) fn event(&self, headers: &HeaderMap, body: &[u8]) -> Result<Event> {
        self.keys.verify(headers, body)?;
        let header = |name: &str| headers.get(name).and_then(|value| value.to_str().ok());
        // GitHub sends its JSON inside a form, unless it is told otherwise.
        let is_form = self.keys.scheme == Scheme::GitHub
            && header(header::CONTENT_TYPE.as_str()) == Some("application/x-www-form-urlencoded")
            && body.starts_with(b"payload=");
        let payload = match is_form.then(|| form_urlencoded::parse(body).next()).flatten() {
            Some((_, json)) => json.into_owned().into_bytes(),
            None => body.to_vec(),
        };
        let json: Value = serde_json::from_slice(&payload).unwrap_or_default();
        let member = |name: &str| json[name].as_str().filter(|text| !text.is_empty());

        let (id, kind) = match self.keys.scheme {
            Scheme::GitHub => {
                let kind = [header("x-github-event"), member("action")].into_iter().flatten();
                (header("x-github-delivery"), kind.collect::<Vec<_>>().join("."))
            }
            Scheme::Stripe => (member("id"), member("type").unwrap_or_default().to_owned()),
            Scheme::Standard => {
                let id = signature::standard(headers, "id")?;
                (Some(id), member("type").unwrap_or_default().to_owned())
            }
        };
        let id = id.ok_or_else(|| Problem::invalid("the webhook has no id"))?;
        let kind = if kind.is_empty() { "webhook" } else { &kind };
        let payload = bytes::Bytes::from(payload);
        let mut event = Event::raw_json(kind, payload.clone())
            .unwrap_or_else(|_| Event::bytes(kind, payload))
            .with_id(id);
        // A key that the log refuses would cost the whole event.
        let is_key = |text: &str| (1..=KEY_BYTES).contains(&text.len()) && !text.contains('\0');
        match self.key_field.as_ref().and_then(|pointer| json.pointer(pointer)) {
            Some(Value::String(key)) if is_key(key) => event = event.with_key(key),
            Some(Value::Number(key)) => event = event.with_key(key.to_string()),
            _ => {}
        }
        let kept = self.headers.iter().filter_map(|name| Some((name, header(name.as_str())?)));
        Ok(kept.fold(event, |event, (name, value)| event.with_header(name.as_str(), value)))
    }
}
