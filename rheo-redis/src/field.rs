//! The payload fields that were asked to have an index.
//!
//! They get none, since a script would have to parse every payload. They are remembered, so that an
//! export carries them to a database that does index them.

use rheo_core::{Field, Result, store::StreamRef};

use crate::{database::Database, error, index, script};

pub(crate) async fn remember(db: &Database, stream: &StreamRef, field: &Field) -> Result<()> {
    let name = [&[index::FIELD][..], field.to_string().as_bytes()].concat();
    db.call(&script::PUT_STATE, stream).arg(name).arg("").run().await.map(drop)
}

pub(crate) async fn list(db: &Database, stream: &StreamRef) -> Result<Vec<Field>> {
    let names = index::names(db, stream, &[index::FIELD]).await?;
    let field = |name: Vec<u8>| String::from_utf8(name).ok()?.parse::<Field>().ok();
    names.into_iter().map(|name| field(name).ok_or_else(|| error::damaged("a field"))).collect()
}
