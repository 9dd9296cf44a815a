//! Makes of a value's text what `to_jsonb` makes of the value, under `sql/settings.sql`.

use crate::catalog::TypeFacts;

/// How a type's values become JSON.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Form {
    String,
    Boolean,
    Number,
    Float,
    Timestamp,
    TimestampWithZone,
    /// A `jsonb`, whose text is that already.
    Json,
    /// Only the server can tell, as for an array or a composite. This is the type's id.
    /// [`convert`](super::convert()) replaces the text with JSON.
    Converted(u32),
}

impl Form {
    pub(super) fn of(facts: &TypeFacts) -> Self {
        // The ids of built-in types never change.
        match facts.base {
            16 => Self::Boolean,
            20 | 21 | 23 | 1700 => Self::Number,
            700 | 701 => Self::Float,
            1114 => Self::Timestamp,
            1184 => Self::TimestampWithZone,
            3802 => Self::Json,
            114 => Self::Converted(facts.base),
            _ if facts.is_structured => Self::Converted(facts.base),
            _ => Self::String,
        }
    }

    pub(super) fn write(self, text: &str, json: &mut Vec<u8>) {
        match self {
            Self::String => string(text, json),
            Self::Boolean => verbatim(if text == "t" { "true" } else { "false" }, json),
            // NaN and the infinities.
            Self::Number | Self::Float if !text.ends_with(|it: char| it.is_ascii_digit()) => {
                string(text, json);
            }
            Self::Float => float(text, json),
            Self::Timestamp => string(&text.replacen(' ', "T", 1), json),
            Self::TimestampWithZone => {
                string(&text.replacen(' ', "T", 1).replacen("+00", "+00:00", 1), json);
            }
            Self::Number | Self::Json | Self::Converted(_) => verbatim(text, json),
        }
    }
}

/// serde_json escapes the same characters as Postgres does, in the same way.
pub(super) fn string(text: &str, json: &mut Vec<u8>) {
    serde_json::to_writer(json, text).expect("a vector takes any text");
}

fn verbatim(text: &str, json: &mut Vec<u8>) {
    json.extend_from_slice(text.as_bytes());
}

/// `jsonb` has no exponents, and no negative zero.
fn float(text: &str, json: &mut Vec<u8>) {
    let parts =
        text.split_once('e').and_then(|(left, right)| Some((left, right.parse::<i16>().ok()?)));
    let Some((mantissa, exponent)) = parts else {
        return verbatim(if text == "-0" { "0" } else { text }, json);
    };
    // There is one digit before the point.
    let (sign, digits) = mantissa.split_at(usize::from(mantissa.starts_with('-')));
    let (digits, places) = (digits.replace('.', ""), usize::from(exponent.unsigned_abs()));
    let plain = if exponent < 0 {
        format!("{sign}0.{}{digits}", "0".repeat(places - 1))
    } else if digits.len() > places + 1 {
        let (whole, fraction) = digits.split_at(places + 1);
        format!("{sign}{whole}.{fraction}")
    } else {
        format!("{sign}{digits}{}", "0".repeat(places + 1 - digits.len()))
    };
    verbatim(&plain, json);
}

/// How deeply the arrays and objects of valid JSON nest.
pub(super) fn depth(json: &[u8]) -> usize {
    let (mut depth, mut deepest, mut in_string, mut is_escaped) = (0usize, 0, false, false);
    for &byte in json {
        match (in_string, byte) {
            (true, _) if is_escaped => is_escaped = false,
            (true, b'\\') => is_escaped = true,
            (_, b'"') => in_string = !in_string,
            (false, b'{' | b'[') => depth += 1,
            (false, b'}' | b']') => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = depth.max(deepest);
    }
    deepest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn values_are_spelled_as_jsonb_spells_them() {
        for (form, text, expected) in [
            (Form::Float, "-0", "0"),
            (Form::Float, "-1.5e-10", "-0.00000000015"),
            (Form::Float, "1.2345e+20", "123450000000000000000"),
            (Form::Float, "1.2345678e+06", "1234567.8"),
            (Form::Float, "-Infinity", r#""-Infinity""#),
            (Form::Number, "NaN", r#""NaN""#),
            (Form::Timestamp, "infinity", r#""infinity""#),
            (
                Form::TimestampWithZone,
                "0044-03-15 01:02:03.5+00 BC",
                r#""0044-03-15T01:02:03.5+00:00 BC""#,
            ),
        ] {
            let mut json = Vec::new();
            form.write(text, &mut json);
            assert_eq!(String::from_utf8(json).unwrap(), expected);
        }
    }

    #[test]
    fn brackets_in_a_string_are_no_depth() {
        assert_eq!(depth(br#"{"a": ["\"[[", "\\"], "b": {}}"#), 2);
    }
}
