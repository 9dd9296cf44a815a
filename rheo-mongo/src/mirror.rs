//! The searchable copy of a JSON payload.
//!
//! BSON cannot give JSON back byte for byte, so an event keeps its text in `payload` and a copy in
//! `data` for the server to search. Where a copy could mislead a query there is none: the event is
//! marked `opaque`, and every query on a field returns it for core to judge.

use std::{borrow::Cow, fmt, fmt::Write, ops::Range};

use mongodb::bson::{RawDocumentBuf, spec::ElementType};
use percent_encoding::percent_decode_str;
use rheo_core::Field;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

pub(crate) const OPAQUE: &str = "opaque";

/// The largest payload that is copied. A copy can be seven times the size of its text, and an
/// array of over 100,000 distinct values, which takes more text than this, cannot be indexed.
const MAX_BYTES: usize = 256 << 10;

/// Adds the copy of `json` to an event's document.
pub(crate) fn add(document: &mut RawDocumentBuf, json: &str) {
    // Only an object has fields.
    if json.trim_ascii_start().starts_with('{') {
        match copy(json) {
            Some(copy) => document.append_ref("data", &copy),
            None => document.append_ref(OPAQUE, true),
        }
    }
}

/// Where `field` is in an event's document.
pub(crate) fn path(field: &Field) -> String {
    field.path().iter().fold("data".to_owned(), |path, name| path + "." + &escaped(name))
}

/// The field that is at such a path.
pub(crate) fn field_at(path: &str) -> Option<Field> {
    let names = path.strip_prefix("data.")?.split('.');
    let names = names.map(|name| percent_decode_str(if name == "%" { "" } else { name }));
    Some(Field::nested(names.map(|name| name.decode_utf8_lossy())))
}

/// Percent-encodes what MongoDB would not take as a plain name: a dot, a NUL, a leading `$`, and
/// the first digit of a name that could be an array's index. The empty name becomes `%`.
fn escaped(name: &str) -> Cow<'_, str> {
    let anywhere = |character| matches!(character, '.' | '\0' | '%');
    let leading = name.starts_with('$') || name.bytes().all(|byte| byte.is_ascii_digit());
    if name.is_empty() {
        return "%".into();
    } else if !leading && !name.contains(anywhere) {
        return name.into();
    }
    let mut safe = String::new();
    for (index, character) in name.char_indices() {
        if anywhere(character) || leading && index == 0 {
            let _ = write!(safe, "%{:02X}", character as u32);
        } else {
            safe.push(character);
        }
    }
    safe.into()
}

/// Fails on a repeated name, a number past a double's range or half a surrogate pair.
fn copy(json: &str) -> Option<RawDocumentBuf> {
    if json.len() > MAX_BYTES {
        return None;
    }
    let mut writer = Writer { bson: Vec::with_capacity(json.len() * 2), names: Vec::new() };
    Value(&mut writer).deserialize(&mut serde_json::Deserializer::from_str(json)).ok()?;
    RawDocumentBuf::from_bytes(writer.bson).ok()
}

/// Writes BSON as the JSON is read, with no tree in between: this runs for every event appended.
struct Writer {
    bson: Vec<u8>,
    /// Where the names of the objects that are still open lie in `bson`.
    names: Vec<Range<usize>>,
}

impl Writer {
    /// Leaves room for a document's length.
    fn open(&mut self) -> usize {
        self.bson.extend([0; 4]);
        self.bson.len() - 4
    }

    fn close(&mut self, start: usize) {
        self.bson.push(0);
        let length = (self.bson.len() - start) as u32;
        self.bson[start..start + 4].copy_from_slice(&length.to_le_bytes());
    }

    /// Starts an element, and returns where its type goes once its value has been read.
    fn element(&mut self, name: &str) -> usize {
        let start = self.bson.len();
        self.bson.push(0);
        self.bson.extend(name.as_bytes());
        self.bson.push(0);
        start
    }

    fn scalar<E>(&mut self, kind: ElementType, bytes: &[u8]) -> Result<ElementType, E> {
        self.bson.extend(bytes);
        Ok(kind)
    }
}

/// Writes one value, and answers with its type.
struct Value<'a>(&'a mut Writer);

impl<'de> DeserializeSeed<'de> for Value<'_> {
    type Value = ElementType;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<ElementType, D::Error> {
        json.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Value<'_> {
    type Value = ElementType;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<ElementType, E> {
        Ok(ElementType::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<ElementType, E> {
        self.0.scalar(ElementType::Boolean, &[value.into()])
    }

    fn visit_i64<E>(self, value: i64) -> Result<ElementType, E> {
        match i32::try_from(value) {
            Ok(small) => self.0.scalar(ElementType::Int32, &small.to_le_bytes()),
            Err(_) => self.0.scalar(ElementType::Int64, &value.to_le_bytes()),
        }
    }

    fn visit_u64<E: Error>(self, value: u64) -> Result<ElementType, E> {
        match i64::try_from(value) {
            Ok(signed) => self.visit_i64(signed),
            Err(_) => self.visit_f64(value as f64),
        }
    }

    fn visit_f64<E>(self, value: f64) -> Result<ElementType, E> {
        self.0.scalar(ElementType::Double, &value.to_le_bytes())
    }

    fn visit_str<E>(self, text: &str) -> Result<ElementType, E> {
        self.0.bson.extend((text.len() as u32 + 1).to_le_bytes());
        self.0.bson.extend(text.as_bytes());
        self.0.scalar(ElementType::String, &[0])
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<ElementType, A::Error> {
        let start = self.0.open();
        for index in 0_u32.. {
            let element = self.0.element(&index.to_string());
            let Some(kind) = items.next_element_seed(Value(self.0))? else {
                self.0.bson.truncate(element);
                break;
            };
            self.0.bson[element] = kind as u8;
        }
        self.0.close(start);
        Ok(ElementType::Array)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut members: A) -> Result<ElementType, A::Error> {
        let (start, outer) = (self.0.open(), self.0.names.len());
        while let Some(element) = members.next_key_seed(Name(self.0))? {
            self.0.bson[element] = members.next_value_seed(Value(self.0))? as u8;
        }
        // Of two members with one name, MongoDB matches the first and core the last.
        let Writer { bson, names } = self.0;
        let name = |range: &Range<usize>| (range.len(), &bson[range.clone()]);
        names[outer..].sort_unstable_by_key(name);
        if names[outer..].windows(2).any(|pair| name(&pair[0]) == name(&pair[1])) {
            return Err(Error::custom("a name is repeated"));
        }
        names.truncate(outer);
        self.0.close(start);
        Ok(ElementType::EmbeddedDocument)
    }
}

/// Starts the element for one member of an object.
struct Name<'a>(&'a mut Writer);

impl<'de> DeserializeSeed<'de> for Name<'_> {
    type Value = usize;

    fn deserialize<D: Deserializer<'de>>(self, json: D) -> Result<usize, D::Error> {
        json.deserialize_str(self)
    }
}

impl Visitor<'_> for Name<'_> {
    type Value = usize;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a name")
    }

    fn visit_str<E: Error>(self, name: &str) -> Result<usize, E> {
        // This is how a number arrives if the application turns on `arbitrary_precision`.
        if name.starts_with("$serde_json::private") {
            return Err(Error::custom("a number may be posing as an object"));
        }
        let element = self.0.element(&escaped(name));
        self.0.names.push(element + 1..self.0.bson.len());
        Ok(element)
    }
}

#[cfg(test)]
mod tests {
    use mongodb::bson::rawdoc;

    use super::*;

    #[test]
    fn a_copy_has_every_value_under_a_plain_name() {
        let json = r#"{"a":[1,[],{"a":null}],"$b.c":1e2,"":true,"7":"\u0000","%":4294967296}"#;
        let expected = rawdoc! {
            "a": [1, [], { "a": null }],
            "%24b%2Ec": 100.0,
            "%": true,
            "%37": "\0",
            "%25": 1_i64 << 32,
        };
        assert_eq!(copy(json), Some(expected));
        assert_eq!(path(&Field::nested(["$b.c", "", "a$1"])), "data.%24b%2Ec.%.a$1");
    }

    #[test]
    fn what_could_mislead_a_query_is_not_copied() {
        let large = format!(r#"{{"a":"{}"}}"#, "x".repeat(MAX_BYTES));
        let repeated = r#"{"o":{"a":1,"b":2,"\u0061":3}}"#;
        for json in [repeated, r#"{"a":1e999}"#, r#"{"a":"\ud800"}"#, r#"{"\ud800":1}"#, &large] {
            let mut document = RawDocumentBuf::new();
            add(&mut document, json);
            assert_eq!(document, rawdoc! { "opaque": true });
        }
    }
}
