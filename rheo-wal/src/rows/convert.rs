//! Has the source turn into JSON the values that only it understands, a call for each type.

use std::{collections::BTreeMap, time::Duration};

use rheo_core::{ErrorKind, Result};

use super::{Change, json::Form};
use crate::{
    error,
    protocol::Value,
    session::{Query, Session},
};

/// A value can have a gigabyte, and a call that timed out would only be made again.
const PATIENCE: Duration = Duration::from_secs(300);

/// What became of a value.
enum Converted {
    Json(String),
    /// It has no JSON form, or its type has changed under it. Its text stands for it.
    Text,
    /// It is JSON that `jsonb` cannot hold.
    Unfit,
}

/// Replaces with JSON the text of every value whose form is [`Form::Converted`].
pub(crate) async fn convert(session: &mut Session, changes: &mut [Change<'_>]) -> Result<()> {
    let mut texts = BTreeMap::<u32, Vec<String>>::new();
    visit(changes, |type_id, text, _| texts.entry(type_id).or_default().push(text.clone()));
    if texts.is_empty() {
        return Ok(());
    }
    let mut answers = BTreeMap::new();
    for (type_id, texts) in texts {
        answers.insert(type_id, of_type(session, type_id, &texts).await?.into_iter());
    }
    visit(changes, |type_id, text, is_unfit| {
        match answers.get_mut(&type_id).and_then(Iterator::next) {
            Some(Converted::Json(json)) => *text = json,
            other => {
                *is_unfit |= matches!(other, Some(Converted::Unfit));
                *text = serde_json::Value::from(text.as_str()).to_string();
            }
        }
    });
    Ok(())
}

/// Calls `each` with the type and the text of each such value, and its row's `is_unfit`.
fn visit(changes: &mut [Change<'_>], mut each: impl FnMut(u32, &mut String, &mut bool)) {
    for rows in changes.iter_mut().filter_map(|change| change.rows.as_mut()) {
        for field in &rows.layout.fields {
            let Form::Converted(type_id) = field.form else { continue };
            for row in rows.old.iter_mut().chain(rows.new.iter_mut()) {
                if let Value::Text(text) = &mut row.values[field.index] {
                    each(type_id, text.to_mut(), &mut row.is_unfit);
                }
            }
        }
    }
}

/// An answer for each of `texts`, in order.
async fn of_type(session: &mut Session, type_id: u32, texts: &[String]) -> Result<Vec<Converted>> {
    // Asked each time, since the WAL does not say when a type is renamed.
    const NAME: &str = "SELECT format_type(oid, -1) FROM pg_type WHERE oid = $1::oid";
    let name = session.texts(Query::new(NAME).bind(i64::from(type_id))).await?.pop();
    let Some(name) = name else { return Ok(texts.iter().map(|_| Converted::Text).collect()) };
    let ask = |what: &str, texts: &[String]| {
        // Statements are cached by their text, and another type may have had this name.
        let sql = format!(
            "SELECT {what} FROM unnest($1) WITH ORDINALITY given (value, n) ORDER BY n -- {type_id}"
        );
        Query::new(sql).bind(texts).allow(PATIENCE)
    };
    let (to_json, parse) =
        (format!("to_jsonb(value::{name})::text"), format!("num_nulls(value::{name})::text"));

    // One bad value fails a whole call, so the values are halved until it is alone.
    let (mut answers, mut left) = (Vec::new(), vec![texts]);
    while let Some(texts) = left.pop() {
        match or_code(session.texts(ask(&to_json, texts)).await)? {
            Ok(json) => answers.extend(json.into_iter().map(Converted::Json)),
            Err(_) if texts.len() > 1 => {
                let (first, second) = texts.split_at(texts.len() / 2);
                left.extend([second, first]);
            }
            Err(code) => {
                // A \u0000, half a surrogate pair, a number of a million digits, or too much.
                let is_limit =
                    matches!(&*code, "22P05" | "22P02" | "22003") || code.starts_with("54");
                let is_unfit =
                    is_limit && or_code(session.texts(ask(&parse, texts)).await)?.is_ok();
                answers.push(if is_unfit { Converted::Unfit } else { Converted::Text });
            }
        }
    }
    Ok(answers)
}

/// The inner error is the SQLSTATE of a failure that a value may have caused.
fn or_code<T>(outcome: Result<T>) -> Result<Result<T, String>> {
    let error = match outcome {
        Ok(answer) => return Ok(Ok(answer)),
        Err(error) => error,
    };
    let code = error::code(&error).map(str::to_owned);
    code.filter(|_| error.kind() == ErrorKind::Database).map(Err).ok_or(error)
}
