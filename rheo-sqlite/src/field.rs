//! Indexes on payload fields.
//!
//! An index is on an expression of SQLite's built-in functions, so every connection keeps it up,
//! the application's own included. Where those functions might read a payload otherwise than core
//! does, the expression gives a mark of doubt, and every look-up takes the marked rows as well.

use rheo_core::{
    Comparison, Field,
    store::{Narrowing, StreamRef, narrowing},
};
use rusqlite::{Connection, OptionalExtension};

use crate::{
    error::Outcome,
    place::Places,
    sql::{Sql, literal},
};

/// A blob, which no JSON value is read as.
const DOUBT: &str = "x''";

pub(crate) fn create_index(
    connection: &Connection,
    stream: &StreamRef,
    field: &Field,
) -> Outcome<()> {
    let places = Places::of(connection, stream)?;
    if find_index(connection, places, field)?.is_some() {
        return Ok(());
    }
    let sql = "INSERT INTO rheo_fields (stream, path) VALUES (?, ?)";
    connection.execute(sql, (places.stream, field.to_string()))?;
    let (name, value) = (index_name(connection.last_insert_rowid()), value(field));
    let stream = places.stream;
    let sql = format!("CREATE INDEX {name} ON rheo_records ({value}) WHERE stream = {stream}");
    connection.execute(&sql, [])?;
    Ok(())
}

pub(crate) fn list(connection: &Connection, stream: &StreamRef) -> Outcome<Vec<Field>> {
    let paths: Vec<String> = connection
        .prepare("SELECT path FROM rheo_fields WHERE stream = ?")?
        .query_map([Places::of(connection, stream)?.stream], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    Ok(paths.iter().map(|path| path.parse()).collect::<rheo_core::Result<_>>()?)
}

pub(crate) fn drop_indexes(connection: &Connection, places: Places) -> Outcome<()> {
    let numbers: Vec<i64> = connection
        .prepare("DELETE FROM rheo_fields WHERE stream = ? RETURNING number")?
        .query_map([places.stream], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    for number in numbers {
        connection.execute(&format!("DROP INDEX IF EXISTS {}", index_name(number)), [])?;
    }
    Ok(())
}

/// A `SELECT` of the places that may pass `comparison`, if an index can tell.
pub(crate) fn look_up(
    connection: &Connection,
    places: Places,
    comparison: &Comparison,
) -> Outcome<Option<Sql>> {
    let field = comparison.field();
    let wanted = match narrowing(comparison) {
        Narrowing::Text(text) => Sql::new("= ?").with(text),
        Narrowing::Number { low, high } => Sql::new("BETWEEN ? AND ?").with(low).with(high),
        // Every value, since the mark sorts after them all.
        _ => Sql::new(format!("< {DOUBT}")),
    };
    let Some(index) = find_index(connection, places, field)? else { return Ok(None) };
    let (stream, value) = (places.stream, value(field));
    let select = format!(
        "SELECT place FROM rheo_records INDEXED BY {index} WHERE stream = {stream} AND {value} "
    );
    Ok(Some(Sql::new(&select).join(&wanted).then(&format!(" UNION ALL {select}= {DOUBT}"))))
}

/// A condition that turns most other rows away without parsing them. Core's own test is faster
/// than [`value`], so the rest is left to core.
pub(crate) fn sieve(comparison: &Comparison) -> Sql {
    let needed = match narrowing(comparison) {
        Narrowing::Text(text) => text,
        _ => comparison.field().path().last().cloned().unwrap_or_default(),
    };
    // With no escapes in the payload, each of its strings stands there as it is.
    Sql::new(r"(instr(payload, ?) OR instr(payload, '\'))").with(format!("\"{needed}\""))
}

fn find_index(connection: &Connection, places: Places, field: &Field) -> Outcome<Option<String>> {
    let number = connection
        .prepare_cached("SELECT number FROM rheo_fields WHERE stream = ? AND path = ?")?
        .query_row((places.stream, field.to_string()), |row| row.get(0));
    Ok(number.optional()?.map(index_name))
}

fn index_name(number: i64) -> String {
    format!("rheo_records_by_field_{number}")
}

/// The expression for the field's text or number. It is 0 for a field of another type, null for a
/// missing one, and otherwise [`DOUBT`].
///
/// A query uses an index only if it repeats the expression exactly, so this is part of the stored
/// format.
fn value(field: &Field) -> String {
    let names = field.path();
    let any = |test: fn(char) -> bool| names.iter().any(|name| name.contains(test));
    let mut sql = "CASE WHEN typeof(payload) != 'text' THEN NULL".to_owned();
    let mut doubt = |condition: &str| sql.push_str(&format!(" WHEN {condition} THEN {DOUBT}"));

    // Versions of SQLite differ over escaped names, and end a string at an escaped NUL.
    doubt(match any(|c| !c.is_ascii() || c.is_control() || "\"\\/".contains(c)) {
        true => r"instr(payload, '\')",
        false => r"payload GLOB '*\u00[0-7]*'",
    });
    // A name that must be escaped is in no other payload, and a path cannot spell it.
    if any(|c| c < ' ' || c == '"' || c == '\\') {
        return sql + " END";
    }
    doubt("NOT json_valid(payload)");
    // Of two members with one name, SQLite reads the first and core the last.
    let mut path = "$".to_owned();
    for name in names {
        path.push_str(&format!(".\"{name}\""));
        doubt(&format!("json_type(json_remove(payload, {0}), {0}) IS NOT NULL", literal(&path)));
    }
    let path = literal(&path);
    format!(
        "{sql} WHEN json_type(payload, {path}) IN ('null', 'array', 'object') THEN 0 \
         ELSE json_extract(payload, {path}) END"
    )
}
