//! Queries.

use rheo_core::{
    Comparison, Result,
    store::{Rows, Select, StreamRef, Test},
};

use crate::{
    connection::Database,
    field,
    plan::{self, Plan},
};

pub(crate) async fn query(db: &Database, stream: &StreamRef, select: &Select) -> Result<Rows> {
    let indexed = narrow_index(db, stream, select).await?;
    let call = Plan::new(stream, select, indexed).select(&db.schema, stream, select);
    let records = db
        .all(call, |row| {
            let partition = row.partition()?;
            row.record(stream, partition)
        })
        .await?;
    let bytes: usize = records.iter().map(|record| record.payload().len()).sum();
    let more = !records.is_empty() && (records.len() >= select.limit || bytes >= select.max_bytes);
    Ok(Rows { records, more })
}

/// A comparison whose field has an index that leaves few rows. Postgres keeps no statistics that
/// could tell, and sorting many rows again for each step would take quadratic time.
async fn narrow_index<'a>(
    db: &Database,
    stream: &StreamRef,
    select: &'a Select,
) -> Result<Option<&'a Comparison>> {
    for test in select.tests.iter().filter(|_| plan::wants_field_index(select)) {
        if let Test::Field(comparison) = test
            && field::is_indexed(db, stream, comparison.field()).await?
            && db.all(Plan::probe(&db.schema, stream, comparison), |_| Ok(())).await?.is_empty()
        {
            return Ok(Some(comparison));
        }
    }
    Ok(None)
}
