//! Queries.

use rheo_core::{
    Result,
    store::{Rows, Select, StreamRef, Test},
};

use crate::{
    connection::Database,
    field,
    plan::{self, Plan},
};

pub(crate) async fn query(db: &Database, stream: &StreamRef, select: &Select) -> Result<Rows> {
    let sorted = worth_sorting(db, stream, select).await?;
    let call = Plan::new(stream, select, sorted).select(&db.schema, stream, select);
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

/// A test whose index does not have the query's order, but leaves few enough rows to sort. The
/// statistics cannot tell, and to sort many rows again for each step would take quadratic time.
async fn worth_sorting<'a>(
    db: &Database,
    stream: &StreamRef,
    select: &'a Select,
) -> Result<Option<&'a Test>> {
    match plan::driver(select) {
        id @ Some(Test::Id(_)) => Ok(id),
        _ if select.tests.iter().any(plan::is_short_range) => Ok(None),
        // A type's events are many, so a field's index may do better.
        None | Some(Test::Type(_)) => {
            for test in &select.tests {
                if let Test::Field(comparison) = test
                    && field::is_indexed(db, stream, comparison.field()).await?
                    && leaves_few(db, stream, test).await?
                {
                    return Ok(Some(test));
                }
            }
            Ok(None)
        }
        // One sort costs no more than a walk, and most such queries end with their first step.
        Some(test)
            if select.by_position
                && (select.after.is_none() || leaves_few(db, stream, test).await?) =>
        {
            Ok(Some(test))
        }
        Some(_) => Ok(None),
    }
}

async fn leaves_few(db: &Database, stream: &StreamRef, test: &Test) -> Result<bool> {
    Ok(db.all(Plan::probe(&db.schema, stream, test), |_| Ok(())).await?.is_empty())
}
