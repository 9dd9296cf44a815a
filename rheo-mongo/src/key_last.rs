//! Finds the last event of each key that a batch has a condition on, in one command.

use std::collections::{BTreeMap, HashMap};

use mongodb::bson::rawdoc;
use rheo_core::{
    Result,
    store::{Condition, StreamRef},
};
use serde::Deserialize;

use crate::{
    command::aggregate,
    connection::Connection,
    document::{array, int, long},
    snapshot::Ends,
};

/// The sequence of the last retained event that each key had at `ends`, if it had one.
pub(crate) async fn read(
    db: &Connection,
    stream: &StreamRef,
    ends: &Ends,
    conditions: &[&Condition],
) -> Result<HashMap<String, u64>> {
    #[derive(Deserialize)]
    struct Last {
        #[serde(rename = "_id")]
        key: String,
        sequence: u64,
    }

    if conditions.is_empty() {
        return Ok(HashMap::new());
    }
    let mut keys = BTreeMap::<u32, Vec<&str>>::new();
    for condition in conditions {
        keys.entry(condition.partition).or_default().push(&condition.key);
    }
    let each = keys.into_iter().map(|(partition, keys)| {
        let at = partition as usize;
        rawdoc! {
            "key": { "$in": array(keys) },
            "partition": int(partition),
            "sequence": { "$gt": long(ends.floors[at]), "$lte": long(ends.heads[at].sequence) },
        }
    });
    let stages = [
        rawdoc! { "$match": { "$or": array(each) } },
        rawdoc! { "$group": { "_id": "$key", "sequence": { "$max": "$sequence" } } },
    ];
    let mut lasts = aggregate(&db.names.events(stream), stages);
    lasts.append("hint", "key");
    let lasts: Vec<Last> = db.all(lasts).await?;
    Ok(lasts.into_iter().map(|last| (last.key, last.sequence)).collect())
}
