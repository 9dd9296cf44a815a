//! Reading, merging and deleting one ledger's pages.

use std::collections::BTreeMap;

use crate::{
    Error, Result,
    catalog::Group,
    ledger::{Loaded, Merge, Sweep, Upkeep, UpkeepDone, decode_page},
    link::{diverged, ledger_name},
    model::envelope,
    store::{GroupId, PageKey, Store, StreamRef},
};

/// Pages that are deleted in one call.
const DELETIONS: usize = 256;

/// Whose pages.
#[derive(Clone, Debug)]
pub(crate) struct Pages {
    group: GroupId,
    group_name: String,
    pub(crate) partition: u32,
}

impl Pages {
    pub(crate) fn of(group: &Group, partition: u32) -> Self {
        Self { group: group.id, group_name: group.name.clone(), partition }
    }

    /// The pages under `keys`, in that order. `root` is the key of the one that is a root, if any.
    ///
    /// One that is not there gives `Diverged`. A page that a later ledger has done with looks just
    /// the same, so the caller loads the ledger again before it believes that.
    pub(crate) async fn load(
        &self,
        store: &dyn Store,
        stream: &StreamRef,
        keys: &[PageKey],
        root: Option<PageKey>,
    ) -> Result<Vec<(PageKey, Loaded)>> {
        let rows = store.load_pages(stream, self.group, self.partition, keys).await?;
        let rows: BTreeMap<_, _> = rows.into_iter().map(|row| (row.key, row.bytes)).collect();
        let load = |&key: &PageKey| {
            let (group, partition) = (&self.group_name, self.partition);
            let bytes = rows.get(&key).ok_or_else(|| {
                let page = format_args!("page {:x} of group {group:?}", key.id.0);
                diverged(stream, format_args!("{page} for partition {partition} is missing"))
            })?;
            match decode_page(bytes).map_err(|error| self.about(&error, stream))? {
                loaded if matches!(loaded, Loaded::Root(_)) == (Some(key) == root) => {
                    Ok((key, loaded))
                }
                _ => Err(self.about(&envelope::damaged("it is of the wrong kind"), stream)),
            }
        };
        keys.iter().map(load).collect()
    }

    fn about(&self, error: &Error, stream: &StreamRef) -> Error {
        error.about(format_args!(
            "a page of {}",
            ledger_name(stream, &self.group_name, self.partition)
        ))
    }

    pub(crate) async fn keep_up(
        &self,
        store: &dyn Store,
        stream: &StreamRef,
        step: &Upkeep,
    ) -> Result<UpkeepDone> {
        match step {
            Upkeep::Merge(merge) => self.merge(store, stream, merge).await,
            Upkeep::Sweep(sweep) => self.sweep(store, stream, sweep).await,
            Upkeep::Review => Ok(UpkeepDone::Reviewed),
        }
    }

    async fn merge(
        &self,
        store: &dyn Store,
        stream: &StreamRef,
        merge: &Merge,
    ) -> Result<UpkeepDone> {
        let inputs = self.load(store, stream, &merge.inputs(), None).await?;
        let merged = merge.run(inputs.into_iter().filter_map(|(_, it)| it.into_page()).collect());
        store.put_pages(stream, self.group, self.partition, &merged.outputs.rows()).await?;
        Ok(UpkeepDone::Merged(merged))
    }

    async fn sweep(
        &self,
        store: &dyn Store,
        stream: &StreamRef,
        sweep: &Sweep,
    ) -> Result<UpkeepDone> {
        let mut unused = store.list_pages(stream, self.group, self.partition).await?;
        unused.retain(|key| sweep.deletes(key));
        for keys in unused.chunks(DELETIONS) {
            store.delete_pages(stream, self.group, self.partition, keys).await?;
        }
        Ok(sweep.done())
    }
}
