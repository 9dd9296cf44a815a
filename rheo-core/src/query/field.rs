//! Tests on the fields of a JSON payload.

use std::{cmp::Ordering, fmt, str::FromStr};

use serde::{Deserialize, Serialize, de::IgnoredAny};
use serde_json::Value;

use super::json::{self, Json, Narrowing};
use crate::{Error, Event, Format, Result, model::limits};

/// Bytes in a comparison's text. A group's filter is stored in its stream's catalogue.
const MAX_BYTES: usize = 4096;

/// A field of a JSON payload, reached through nested objects.
///
/// ```
/// # use rheo_core::{Field, Filter};
/// let cheap = Filter::new().field(Field::new("quote.rate").lt(80));
/// assert_eq!(cheap, Filter::new().field("quote.rate<80".parse()?));
/// # Ok::<(), rheo_core::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Field(pub(super) Vec<String>);

/// A test on one [`Field`].
///
/// It holds only between values of one JSON type, and never for a missing field: `rate != 5` does
/// not match `{"rate":"five"}` or `{}`. Integers compare exactly, other numbers as doubles, and
/// text by its UTF-8 bytes. Arrays and objects are equal or not, and have no order.
///
/// As text it reads `PATH OP VALUE` or `PATH exists`. `OP` is one of `=`, `!=`, `<`, `<=`, `>` and
/// `>=`. `VALUE` is JSON if it parses as JSON, and otherwise text. A part of the path that holds a
/// dot, a space or an operator goes in double quotes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Comparison {
    pub(super) field: Field,
    /// The operator and the JSON text of its operand. Without them, the field need only exist.
    pub(super) against: Option<(Operator, String)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Operator {
    Equal,
    NotEqual,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

/// Longest first, so that `<=` is not read as `<`.
const OPERATORS: [(&str, Operator); 7] = [
    ("!=", Operator::NotEqual),
    ("<=", Operator::AtMost),
    (">=", Operator::AtLeast),
    ("==", Operator::Equal),
    ("=", Operator::Equal),
    ("<", Operator::Less),
    (">", Operator::Greater),
];

impl Field {
    /// The field at a dotted path, such as `quote.rate`.
    pub fn new(path: &str) -> Self {
        Self::nested(path.split('.'))
    }

    /// The field under these names, outermost first. A name may hold dots.
    pub fn nested(names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self(names.into_iter().map(Into::into).collect())
    }

    /// The names that lead to the field, outermost first.
    pub fn path(&self) -> &[String] {
        &self.0
    }

    /// The field's JSON text in `json`, if it is there.
    pub fn find<'a>(&self, json: &'a str) -> Option<&'a str> {
        json::find(json, &self.0)
    }

    /// The field is there, even if it is `null`.
    pub fn exists(self) -> Comparison {
        Comparison { field: self, against: None }
    }

    /// The field equals `value`.
    pub fn eq(self, value: impl Into<Value>) -> Comparison {
        self.against(Operator::Equal, &value.into())
    }

    /// The field is another value of the same type.
    pub fn ne(self, value: impl Into<Value>) -> Comparison {
        self.against(Operator::NotEqual, &value.into())
    }

    /// The field is less than `value`.
    pub fn lt(self, value: impl Into<Value>) -> Comparison {
        self.against(Operator::Less, &value.into())
    }

    /// The field is at most `value`.
    pub fn le(self, value: impl Into<Value>) -> Comparison {
        self.against(Operator::AtMost, &value.into())
    }

    /// The field is greater than `value`.
    pub fn gt(self, value: impl Into<Value>) -> Comparison {
        self.against(Operator::Greater, &value.into())
    }

    /// The field is at least `value`.
    pub fn ge(self, value: impl Into<Value>) -> Comparison {
        self.against(Operator::AtLeast, &value.into())
    }

    fn against(self, operator: Operator, value: &Value) -> Comparison {
        Comparison { field: self, against: Some((operator, value.to_string())) }
    }

    /// Reads a path from the front of `text`, and returns it with what follows.
    fn take(mut text: &str) -> Option<(Self, &str)> {
        let mut names = Vec::new();
        loop {
            let end = if text.starts_with('"') {
                let mut quoted = serde_json::Deserializer::from_str(text).into_iter::<String>();
                names.push(quoted.next()?.ok()?);
                quoted.byte_offset()
            } else {
                let end = text.find(ends_a_name).unwrap_or(text.len());
                names.push(text.get(..end).filter(|name| !name.is_empty())?.to_owned());
                end
            };
            match text[end..].strip_prefix('.') {
                Some(rest) => text = rest,
                None => return Some((Self(names), &text[end..])),
            }
        }
    }
}

fn ends_a_name(character: char) -> bool {
    character.is_whitespace() || ".=!<>\"".contains(character)
}

impl Comparison {
    /// The field that is tested.
    pub fn field(&self) -> &Field {
        &self.field
    }

    pub(crate) fn narrowing(&self) -> Narrowing {
        let Some((operator, operand)) = &self.against else { return Narrowing::Exists };
        match (operator, Json::parse(operand)) {
            (Operator::Equal, Some(Json::Text(text))) => match String::from_utf8(text) {
                Ok(text) if !text.contains('\0') => Narrowing::Text(text),
                _ => Narrowing::Exists,
            },
            (_, Some(Json::Number(number, _))) => {
                // Far more than the last digit of a double, and far less than a useful range.
                let (near, slack) = (number.clamp(-1e300, 1e300), number.abs() * 1e-12 + 1e-300);
                let low = if near == number { near - slack } else { f64::NEG_INFINITY };
                let high = if near == number { near + slack } else { f64::INFINITY };
                let (low, high) = match operator {
                    Operator::Equal => (low, high),
                    Operator::Less | Operator::AtMost => (f64::NEG_INFINITY, high),
                    Operator::Greater | Operator::AtLeast => (low, f64::INFINITY),
                    Operator::NotEqual => (f64::NEG_INFINITY, f64::INFINITY),
                };
                Narrowing::Number { low, high }
            }
            _ => Narrowing::Exists,
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let (depth, bytes) = (self.field.0.len(), self.to_string().len());
        if !(1..=limits::JSON_DEPTH).contains(&depth) {
            let limit = limits::JSON_DEPTH;
            Err(Error::invalid(format!("a field's path has {depth} names; it takes 1 to {limit}")))
        } else if bytes > MAX_BYTES {
            Err(Error::invalid(format!("a comparison has {bytes} bytes; the limit is {MAX_BYTES}")))
        } else {
            Ok(())
        }
    }

    pub(super) fn matches(&self, event: &Event) -> bool {
        let holds = || {
            let found = self.field.find(str::from_utf8(event.payload()).ok()?)?;
            let Some((operator, operand)) = &self.against else { return Some(true) };
            let (found, operand) = (Json::parse(found)?, Json::parse(operand)?);
            match operator {
                Operator::Equal => found.equals(&operand),
                Operator::NotEqual => found.equals(&operand).map(|equal| !equal),
                Operator::Less => found.order(&operand).map(Ordering::is_lt),
                Operator::AtMost => found.order(&operand).map(Ordering::is_le),
                Operator::Greater => found.order(&operand).map(Ordering::is_gt),
                Operator::AtLeast => found.order(&operand).map(Ordering::is_ge),
            }
        };
        event.format() == Format::Json && holds() == Some(true)
    }
}

impl FromStr for Field {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match Self::take(text) {
            Some((field, "")) => Ok(field),
            // With nothing after the path, a name such as `unit price` needs no quotes.
            _ if !text.contains('"') && text.split('.').all(|name| !name.is_empty()) => {
                Ok(Self::new(text))
            }
            _ => Err(Error::invalid(format!(
                "{text:?} is not a field; join names with dots, as in quote.rate, and put a name \
                 that holds a dot in double quotes"
            ))),
        }
    }
}

impl FromStr for Comparison {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (field, rest) = Field::take(text.trim())?;
            let rest = rest.trim_start();
            if rest == "exists" {
                return Some(field.exists());
            }
            let (operator, value) = OPERATORS
                .iter()
                .find_map(|(sign, operator)| Some((*operator, rest.strip_prefix(sign)?.trim())))?;
            // `=>` and `<>` are slips, not comparisons with text that starts with `>`.
            if value.is_empty() || value.starts_with(['=', '<', '>']) {
                return None;
            }
            Some(match serde_json::from_str::<IgnoredAny>(value) {
                Ok(_) => Comparison { field, against: Some((operator, value.to_owned())) },
                Err(_) => field.against(operator, &value.into()),
            })
        };
        parse().ok_or_else(|| {
            Error::invalid(format!(
                "{text:?} is not a comparison; write PATH OP VALUE, as in quote.rate>=2.5, where \
                 OP is one of = != < <= > >=, and put a name with spaces in double quotes"
            ))
        })
    }
}

impl fmt::Display for Field {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let written =
            self.0.iter().map(|name| match name.is_empty() || name.contains(ends_a_name) {
                true => Value::from(name.as_str()).to_string(),
                false => name.clone(),
            });
        f.write_str(&written.collect::<Vec<_>>().join("."))
    }
}

impl fmt::Display for Comparison {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((operator, operand)) = &self.against else {
            return write!(f, "{} exists", self.field);
        };
        let sign = OPERATORS.iter().rfind(|(_, known)| known == operator).map_or("", |pair| pair.0);
        write!(f, "{}{sign}{operand}", self.field)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn comparisons_hold_within_one_type() {
        for (comparison, payload, expected) in [
            ("a.b>=2.5", r#"{"a":{"b":2.50}}"#, true),
            ("a=1", r#"{"a":1.0}"#, true),
            ("a=1", r#"{"a":"1"}"#, false),
            ("a!=1", r#"{"a":"1"}"#, false),
            ("a!=1", "{}", false),
            ("a!=1", r#"{"a":2}"#, true),
            ("a=18446744073709551615", r#"{"a":18446744073709551614}"#, false),
            ("a>1e300", r#"{"a":1e999}"#, true),
            ("a=Japan", r#" {"a" : "J\u0061pan"} "#, true),
            ("a=2", r#"{"a":1,"\u0061":2}"#, true),
            ("a=2", r#"{"\ud800":"\ud800","a":2}"#, true),
            ("a exists", r#"{"a":null}"#, true),
            ("a.0 exists", r#"{"a":[1]}"#, false),
            (r#""a.b"=true"#, r#"{"a.b":true}"#, true),
            (r#"a={"x":[1],"y":2}"#, r#"{"a":{"y":2.0,"x":[1]}}"#, true),
            ("a<[2]", r#"{"a":[1]}"#, false),
        ] {
            let parsed: Comparison = comparison.parse().unwrap();
            let event = Event::raw_json("t", payload).unwrap();
            assert_eq!(parsed.matches(&event), expected, "{comparison} on {payload}");
            assert_eq!(parsed.to_string().parse::<Comparison>().unwrap(), parsed);
        }
    }

    #[test]
    fn broken_comparisons_are_refused() {
        for text in ["", "rate", "rate<", "<5", "a..b=1", "rate=>5", "rate<>5", "\"a=1"] {
            assert!(text.parse::<Comparison>().is_err(), "{text}");
        }
    }
}
