//! The address of a view, relative to any other.

use std::{fmt, str::FromStr};

use axum::{
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};

use crate::problem::{Problem, Result};

/// A page and its parameters. It is read from each request, and written into links and forms.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Link {
    pub(super) page: &'static str,
    parameters: Vec<(String, String)>,
}

impl Link {
    pub(super) fn new(page: &'static str) -> Self {
        Self { page, parameters: Vec::new() }
    }

    /// Reads a URL's query, or a form's body.
    pub(super) fn parse(page: &'static str, query: impl AsRef<[u8]>) -> Self {
        Self { page, parameters: form_urlencoded::parse(query.as_ref()).into_owned().collect() }
    }

    pub(super) fn of_stream(page: &'static str, stream: &str) -> Self {
        Self::new(page).with("stream", stream)
    }

    pub(super) fn of_group(page: &'static str, stream: &str, group: &str) -> Self {
        Self::of_stream(page, stream).with("group", group)
    }

    /// The page that asks whether to do `action` to a group.
    pub(super) fn action(action: &str, stream: &str, group: &str) -> Self {
        Self::of_group("action", stream, group).with("do", action)
    }

    pub(super) fn event(stream: &str, id: &str, partition: u32) -> Self {
        Self::of_stream("event", stream).with("id", id).with("partition", partition)
    }

    /// The same parameters on another page.
    pub(super) fn on(&self, page: &'static str) -> Self {
        Self { page, ..self.clone() }
    }

    pub(super) fn with(self, name: &str, value: impl ToString) -> Self {
        let mut link = self.without(name);
        link.parameters.push((name.to_owned(), value.to_string()));
        link
    }

    pub(super) fn without(mut self, name: &str) -> Self {
        self.parameters.retain(|(own, _)| own != name);
        self
    }

    /// Only the parameters in `names` that have a value.
    pub(super) fn only(&self, names: &[&str]) -> Self {
        let mut link = self.clone();
        link.parameters.retain(|(name, value)| names.contains(&&**name) && !value.is_empty());
        link
    }

    pub(super) fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.parameters.iter().map(|(name, value)| (&**name, &**value))
    }

    pub(super) fn all<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a str> {
        self.parameters().filter(move |(own, _)| *own == name).map(|(_, value)| value)
    }

    /// A form sends the fields that were left empty, so those count as missing.
    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.all(name).next().filter(|value| !value.is_empty())
    }

    pub(super) fn require(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Problem::invalid(format!("the address names no {name}")))
    }

    pub(super) fn parsed<T: FromStr<Err: fmt::Display>>(&self, name: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            text.parse().map_err(|why| Problem::invalid(format!("{name} is {text:?}: {why}")))
        };
        self.get(name).map(parse).transpose()
    }

    /// Sends the browser here, so that reloading does not post a form again.
    pub(super) fn redirect(&self) -> Response {
        (StatusCode::SEE_OTHER, [(header::LOCATION, self.to_string())]).into_response()
    }
}

impl fmt::Display for Link {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut query = form_urlencoded::Serializer::new(String::new());
        let query = query.extend_pairs(&self.parameters).finish();
        write!(f, "{}{}{query}", self.page, if query.is_empty() { "" } else { "?" })
    }
}
