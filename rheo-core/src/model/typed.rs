//! Events as the variants of a serde enum: the variant's name is the type, and its content the payload.

use std::collections::BTreeMap;

use serde::{
    Deserializer, Serialize,
    de::{
        DeserializeOwned, DeserializeSeed, EnumAccess, Error as _, IntoDeserializer, VariantAccess,
        Visitor,
    },
};
use serde_json::{de::SliceRead, value::RawValue};

use crate::{Error, Event, Format, Result};

impl Event {
    /// An event from a variant of an enum. The variant's name, as serde spells it, is the event's type,
    /// and what it holds is the payload. A variant that holds nothing has the payload `null`.
    ///
    /// ```
    /// # use {rheo_core::Event, serde::{Deserialize, Serialize}};
    /// #[derive(Debug, PartialEq, Serialize, Deserialize)]
    /// #[serde(rename_all = "snake_case")]
    /// enum Order {
    ///     Placed { cents: u64 },
    ///     Paid,
    /// }
    ///
    /// let event = Event::typed(&Order::Placed { cents: 250 })?;
    /// assert_eq!((event.event_type(), event.payload()), ("placed", &br#"{"cents":250}"#[..]));
    /// assert_eq!(event.decode_typed::<Order>()?, Order::Placed { cents: 250 });
    /// # Ok::<(), rheo_core::Error>(())
    /// ```
    ///
    /// # Errors
    /// If the event could not be read back: `T` is not an enum, or has serde's `tag` or `untagged`, or
    /// the value has a NaN in it.
    pub fn typed<T: Serialize + DeserializeOwned>(value: &T) -> Result<Self> {
        let json = Self::json("", value)?;
        let event = match json.decode::<BTreeMap<String, &RawValue>>() {
            Ok(mut variant) => variant.pop_first().map(|(name, content)| (name, content.get())),
            Err(_) => json.decode::<String>().ok().map(|name| (name, "null")),
        };
        let (name, content) = event.ok_or_else(|| Error::invalid(NOT_AN_ENUM))?;
        let (event_type, payload) = (name.into(), content.to_owned().into());
        let event = Self { event_type, payload, ..json };
        event.decode_typed::<T>().map(|_| event)
    }

    /// Reads an event as the variant of `T` that its type names. See [`typed`](Self::typed).
    ///
    /// Serde's attributes deal with events that an older or a newer program wrote:
    ///
    /// | The event has | Give the enum |
    /// |---|---|
    /// | A type that you do not know | A variant `#[serde(other)] Unknown` |
    /// | A type or a field that has been renamed | `#[serde(alias = "old_name")]` |
    /// | Fewer fields than today's | `#[serde(default)]` on the new ones |
    /// | Another shape altogether | A variant for each shape, under its own name |
    ///
    /// # Errors
    /// With serde's message if no variant has that name, or the payload does not fit it.
    pub fn decode_typed<T: DeserializeOwned>(&self) -> Result<T> {
        T::deserialize(Variant(self)).map_err(|error| {
            Error::invalid(format!(
                "an event of type {:?} does not decode: {error}",
                self.event_type
            ))
        })
    }
}

const NOT_AN_ENUM: &str = "typed events need an enum that has neither serde's `tag` nor `untagged`";

/// Shows an event to serde as a variant.
struct Variant<'a>(&'a Event);

type Json<'a> = serde_json::Deserializer<SliceRead<'a>>;

impl<'a> Variant<'a> {
    fn content(&self) -> serde_json::Result<Json<'a>> {
        match self.0.format {
            Format::Erased => Err(serde_json::Error::custom(super::ERASED_PAYLOAD)),
            _ => Ok(serde_json::Deserializer::from_slice(self.0.payload())),
        }
    }
}

impl<'a> Deserializer<'a> for Variant<'a> {
    type Error = serde_json::Error;

    fn deserialize_any<V: Visitor<'a>>(self, _: V) -> serde_json::Result<V::Value> {
        Err(serde_json::Error::custom(NOT_AN_ENUM))
    }

    fn deserialize_enum<V: Visitor<'a>>(
        self,
        _: &'static str,
        _: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        visitor.visit_enum(self)
    }

    serde::forward_to_deserialize_any! {
        <V: Visitor<'a>>
        bool i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str string bytes byte_buf option
        unit unit_struct newtype_struct seq tuple tuple_struct map struct identifier ignored_any
    }
}

impl<'a> EnumAccess<'a> for Variant<'a> {
    type Error = serde_json::Error;
    type Variant = Self;

    fn variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> serde_json::Result<(S::Value, Self)> {
        let name = IntoDeserializer::<serde_json::Error>::into_deserializer(self.0.event_type());
        Ok((seed.deserialize(name)?, self))
    }
}

impl<'a> VariantAccess<'a> for Variant<'a> {
    type Error = serde_json::Error;

    /// Any payload will do, so that `#[serde(other)]` takes any event.
    fn unit_variant(self) -> serde_json::Result<()> {
        Ok(())
    }

    fn newtype_variant_seed<S: DeserializeSeed<'a>>(self, seed: S) -> serde_json::Result<S::Value> {
        seed.deserialize(&mut self.content()?)
    }

    fn tuple_variant<V: Visitor<'a>>(self, len: usize, visitor: V) -> serde_json::Result<V::Value> {
        self.content()?.deserialize_tuple(len, visitor)
    }

    fn struct_variant<V: Visitor<'a>>(
        self,
        fields: &'static [&'static str],
        visitor: V,
    ) -> serde_json::Result<V::Value> {
        // A variant that once held nothing may since have gained fields with defaults.
        match self.0.payload() {
            b"null" => serde_json::Deserializer::from_slice(b"{}"),
            _ => self.content()?,
        }
        .deserialize_struct("", fields, visitor)
    }
}

#[cfg(test)]
mod tests {
    use serde::Deserialize;

    use super::*;

    #[derive(Debug, PartialEq, Serialize, Deserialize)]
    #[serde(rename_all = "snake_case")]
    enum Sample {
        Unit,
        One(f64),
        Two(u64, String),
        #[serde(alias = "old_name")]
        Fields {
            #[serde(default)]
            n: u64,
        },
        #[serde(other)]
        Unknown,
    }

    #[test]
    fn every_kind_of_variant_comes_back() {
        for (value, name, payload) in [
            (Sample::Unit, "unit", "null"),
            (Sample::One(1.5), "one", "1.5"),
            (Sample::Two(u64::MAX, "é".into()), "two", r#"[18446744073709551615,"é"]"#),
            (Sample::Fields { n: 1 }, "fields", r#"{"n":1}"#),
        ] {
            let event = Event::typed(&value).unwrap();
            assert_eq!((event.event_type(), event.payload()), (name, payload.as_bytes()));
            assert_eq!(event.decode_typed::<Sample>().unwrap(), value);
        }
    }

    #[test]
    fn old_and_unknown_events_are_read_as_serde_is_told() {
        let read = |name, json: &'static str| {
            Event::raw_json(name, json).unwrap().decode_typed::<Sample>()
        };
        assert_eq!(read("old_name", "{}").unwrap(), Sample::Fields { n: 0 });
        assert_eq!(read("fields", "null").unwrap(), Sample::Fields { n: 0 });
        assert_eq!(read("newer", r#"{"a":1}"#).unwrap(), Sample::Unknown);
        assert!(read("one", "[]").unwrap_err().to_string().contains("\"one\" does not decode"));
    }

    #[test]
    fn what_could_not_be_read_back_is_refused() {
        #[derive(Serialize, Deserialize)]
        #[serde(tag = "type")]
        enum Tagged {
            Only,
        }
        assert!(Event::typed(&Tagged::Only).unwrap_err().to_string().contains("`tag`"));
        assert!(Event::typed(&7).is_err() && Event::typed(&Sample::One(f64::NAN)).is_err());
    }
}
