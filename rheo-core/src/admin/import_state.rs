//! Stores the state that follows an export's events: groups, dead letters, the policy and indexes.
//!
//! New groups enter the catalogue only after the whole export has been read, so that none is seen half
//! made or comes of a damaged export. A group that is there already has each ledger replaced by a swap
//! that holds only while the group has done nothing here.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, sync::Arc};

use futures::Stream;

use super::{
    dead::{STEP, STEP_BYTES},
    export_parts::{Part, PartReader, out_of_place},
    steer::replace,
    stream::index_field,
};
use crate::{
    Error, ErrorKind, Field, Position, Record, Result,
    catalog::{Catalog, Group, Policy},
    ledger::{ImportedPages, Ledger, decode_page},
    ledger_io::{Change, Editor},
    link::{Link, View},
    model::{ids, limits},
    store::{Bytes, DeadKey, DeadRow, DeathId, GroupId, Ledgers, StreamId, StreamRef},
};

/// Imports one stream's state from `parts`.
pub(super) struct StateImport<'a, R> {
    pub(super) link: &'a Arc<Link>,
    pub(super) stream: &'a StreamRef,
    /// The floors of the stream that was exported.
    pub(super) floors: &'a [u64],
    pub(super) parts: &'a mut PartReader<R>,
}

/// What remains to be done for one stream, once the export is known to be whole.
pub(super) struct StagedState {
    source: Option<StreamId>,
    new_groups: Vec<NewGroup>,
    /// Whether a group has consumed here.
    in_use: bool,
    policy: Policy,
    fields: Vec<Field>,
}

/// A group whose ledgers are stored, and which is not in the catalogue yet.
struct NewGroup {
    group: Group,
    /// How far each partition can be trimmed before the group loses an event.
    highest_floors: Vec<u64>,
}

/// One ledger that is being imported.
struct LedgerImport {
    view: View,
    group: Group,
    partition: u32,
    /// The dead letters that an earlier import stored, and this one has not had.
    stale: BTreeSet<DeadKey>,
    /// The dead letters that this one has had.
    letters: BTreeSet<(u64, DeathId)>,
    pages: ImportedPages,
}

impl<R: Stream<Item = Result<Record>> + Unpin> StateImport<'_, R> {
    /// `source` is the id of the stream that was exported.
    pub(super) async fn stage(&mut self, source: Option<StreamId>) -> Result<StagedState> {
        let (Part::Catalog(catalog), Part::Fields(fields)) =
            (self.part().await?, self.part().await?)
        else {
            return Err(out_of_place());
        };
        let (mut catalog, mut in_use) = (Catalog::decode(self.stream, &catalog)?, false);
        let mut new_groups = Vec::new();
        for group in std::mem::take(&mut catalog.groups) {
            if !self.group(&group, &mut new_groups).await? {
                let (stream, group) = (&*self.stream.name, group.name);
                tracing::warn!(
                    stream,
                    group,
                    "the group has already consumed events in this log, so the import does not \
                     change the group"
                );
                in_use = true;
            }
        }
        Ok(StagedState { source, new_groups, in_use, policy: catalog.policy, fields })
    }

    async fn part(&mut self) -> Result<Part> {
        self.parts.part(self.stream).await
    }

    /// Says whether the group was taken, in every partition.
    async fn group(&mut self, source: &Group, new_groups: &mut Vec<NewGroup>) -> Result<bool> {
        limits::check_name("the group's name", &source.name)?;
        let (stream, wanted) = (self.stream.clone(), source.clone());
        let found =
            self.link.run(|link| async move { prepare(&link, &stream, wanted).await }).await?;
        let Some((view, group)) = found else {
            for _ in 0..self.stream.partitions {
                while !matches!(self.part().await?, Part::Ledger(_)) {}
            }
            return Ok(false);
        };
        let mut highest_floors = Vec::new();
        for partition in view.partitions() {
            highest_floors.extend(self.ledger(&view, &group, partition).await?);
        }
        let taken = highest_floors.len() == view.partitions().len();
        if view.group(&group.name).is_err() {
            new_groups.push(NewGroup { group, highest_floors });
            return Ok(taken);
        }
        let source = source.clone();
        let add = move |catalog: &mut Catalog| enter(catalog, &group, &source);
        update_catalog(self.link, self.stream, add).await?;
        Ok(taken)
    }

    /// If the ledger was replaced, returns the highest floor that takes no event from it.
    async fn ledger(&mut self, view: &View, group: &Group, partition: u32) -> Result<Option<u64>> {
        let (link, view, group) = (self.link, view.clone(), group.clone());
        let mut import = link.run(|link| LedgerImport::begin(link, view, group, partition)).await?;
        loop {
            import = match self.part().await? {
                Part::DeadLetters(rows) => link.run(|link| import.put_dead(link, rows)).await?,
                Part::Page(page) => link.run(|link| import.put_page(link, page)).await?,
                Part::Ledger(ledger) => {
                    let floor = self.floors[partition as usize];
                    return link.run(|link| import.finish(link, ledger, floor)).await;
                }
                Part::Catalog(_) | Part::Fields(_) => return Err(out_of_place()),
            }
        }
    }
}

impl StagedState {
    pub(super) async fn finish(self, link: &Arc<Link>, stream: &StreamRef) -> Result<()> {
        let Self { source, new_groups, in_use, policy, fields } = self;
        let has_policy = policy.has_limits() || policy.holds_state;
        let merge = move |here: &mut Catalog| {
            for NewGroup { group, highest_floors } in &new_groups {
                // Until it is in the catalogue, the group holds no trim back.
                let is_overtaken = here.floors.iter().zip(highest_floors).any(|(is, may)| is > may);
                if is_overtaken && here.groups.iter().all(|it| it.id != group.id) {
                    return Err(overtaken(group));
                }
                enter(here, group, group)?;
            }
            // A policy that an earlier import brought follows its source, even to none.
            let keeps_policy = in_use || !has_policy && here.imported_from != source;
            let has_scheduled = here.policy.has_scheduled || policy.has_scheduled;
            here.policy = if keeps_policy { here.policy } else { policy };
            here.policy.has_scheduled = has_scheduled;
            here.imported_from = source;
            Ok(())
        };
        update_catalog(link, stream, merge).await?;
        for field in fields {
            link.run(|link| index_field(link, stream.name.to_string(), field)).await?;
        }
        Ok(())
    }
}

fn overtaken(group: &Group) -> Error {
    let message = format!(
        "group {:?} still needs events that have been trimmed from this log; import into a new \
         stream",
        group.name
    );
    Error::new(ErrorKind::Conflict, message)
}

pub(super) async fn update_catalog(
    link: &Arc<Link>,
    stream: &StreamRef,
    change: impl Fn(&mut Catalog) -> Result<()> + Send + 'static,
) -> Result<()> {
    let stream = stream.clone();
    let update = |link: Arc<Link>| async move {
        loop {
            let view = link.view_of(&stream, Ledgers::None).await?;
            let mut next = view.catalog.clone();
            change(&mut next)?;
            if next == view.catalog || link.swap_catalog(&view, &next).await? {
                return Ok(());
            }
        }
    };
    link.run(update).await
}

/// The group to import into, with the settings of `source`, and a view of its ledgers. `None` if a
/// group of that name has consumed here.
async fn prepare(link: &Link, stream: &StreamRef, source: Group) -> Result<Option<(View, Group)>> {
    loop {
        let view = link.view_of(stream, Ledgers::All).await?;
        let Ok(here) = view.group(&source.name) else {
            // The same id each time, so that an interrupted import leaves no rows without an owner.
            let id = Some(GroupId((source.id.0 ^ stream.id.0) & i64::MAX));
            let id = id.filter(|id| !view.catalog.deleted.contains(id));
            let mut group = Group { id: id.unwrap_or_else(GroupId::random), ..source };
            for partition in view.partitions() {
                group.epoch = group.epoch.max(view.ledger(&group, partition)?.1.epoch());
            }
            return Ok(Some((view, group)));
        };
        for (partition, &origin) in view.partitions().zip(&here.origins) {
            if !view.ledger(here, partition)?.1.is_unused(origin) {
                return Ok(None);
            }
        }
        let Group { start, settings, paused, .. } = source.clone();
        let mut next = Group { start, settings, paused, ..here.clone() };
        if next == *here {
            return Ok(Some((view, next)));
        }
        next.begin_epoch(&stream.name)?;
        replace(link, &view, &next).await?;
    }
}

/// Adds `group` to the catalogue unless it is there, and gives it the starts of `source`.
fn enter(catalog: &mut Catalog, group: &Group, source: &Group) -> Result<()> {
    let is_full = catalog.groups.len() >= limits::GROUPS;
    let why = match catalog.groups.iter_mut().find(|it| it.name == group.name) {
        Some(here) if here.id == group.id => {
            let origins = here.origins.iter_mut().zip(&group.origins).zip(&source.origins);
            // One that has changed meanwhile is a seek's.
            for ((here, _), source) in origins.filter(|((here, before), _)| *here == *before) {
                here.skipped = source.skipped;
            }
            return Ok(());
        }
        Some(_) => "it was created in this log during the import; import again",
        None if is_full => "the stream has reached its limit of groups; delete a group first",
        None => {
            catalog.groups.push(group.clone());
            return Ok(());
        }
    };
    Err(Error::new(
        ErrorKind::Conflict,
        format!("group {:?} cannot be imported: {why}", group.name),
    ))
}

impl LedgerImport {
    async fn begin(link: Arc<Link>, view: View, group: Group, partition: u32) -> Result<Self> {
        let pages = ImportedPages::for_ledger(&view.ledger(&group, partition)?.1);
        let mut stale = BTreeSet::new();
        loop {
            let first = DeadKey { position: Position::new(partition, 0), death: DeathId(0) };
            let after = Some(stale.last().copied().unwrap_or(first));
            let list = || link.store.list_dead(&view.stream, group.id, after, STEP, STEP_BYTES);
            let (rows, known) = (link.retry(list).await?, stale.len());
            stale.extend(
                rows.iter().map(DeadRow::key).filter(|it| it.position.partition() == partition),
            );
            if stale.len() == known {
                return Ok(Self { view, group, partition, stale, letters: BTreeSet::new(), pages });
            }
        }
    }

    async fn put_dead(mut self, link: Arc<Link>, rows: Vec<DeadRow>) -> Result<Self> {
        let places = Position::new(self.partition, 1)
            ..=Position::new(self.partition, self.view.head(self.partition));
        for DeadKey { position, death } in rows.iter().map(DeadRow::key) {
            if !places.contains(&position) {
                return Err(out_of_place());
            }
            self.stale.remove(&DeadKey { position, death });
            self.letters.insert((position.sequence(), death));
        }
        if !rows.is_empty() {
            link.retry(|| link.store.put_dead(&self.view.stream, self.group.id, &rows)).await?;
        }
        Ok(self)
    }

    async fn put_page(mut self, link: Arc<Link>, page: Bytes) -> Result<Self> {
        let page = decode_page(&page).map_err(|error| error.about("a page of the export"))?;
        let mut bundles = page.into_page().ok_or_else(out_of_place)?.bundles().to_vec();
        bundles.iter_mut().for_each(|bundle| bundle.match_letters(&self.letters));
        let rows = self.pages.add(bundles, ids::rng().u64(..)).rows();
        if !rows.is_empty() {
            let (stream, group) = (&self.view.stream, self.group.id);
            link.retry(|| link.store.put_pages(stream, group, self.partition, &rows)).await?;
        }
        Ok(self)
    }

    async fn finish(
        self,
        link: Arc<Link>,
        ledger: Bytes,
        source_floor: u64,
    ) -> Result<Option<u64>> {
        let Self { view, group, partition, .. } = &self;
        let mut source =
            Ledger::decode(&ledger).map_err(|it| it.about("a ledger of the export"))?;
        if source.cursor() - 1 > view.head(*partition) {
            return Err(Error::invalid(format!(
                "group {:?} has read past the export's events",
                group.name
            )));
        }
        let highest_floor = self.pages.frontier_of(&source).max(source_floor);
        if view.catalog.floor(*partition) > highest_floor {
            return Err(overtaken(group));
        }
        source.match_letters(&self.letters);
        let (is_new, origin) =
            (view.group(&group.name).is_err(), group.origins[*partition as usize]);
        let is_unused = |ledger: &Ledger| is_new || ledger.is_unused(origin);
        let import = |change: &mut Change<'_>| {
            let (ledger, turn) = (&mut change.ledger, &change.turn);
            (is_unused(ledger) && ledger.epoch() == group.epoch && self.pages.fit(ledger))
                .then(|| change.pages = Some(ledger.import(turn, &source, &self.pages)))
        };
        let mut editor = Editor::new(&link, view, group, *partition)?;
        if editor.edit(import).await?.is_none() {
            let message = format!("group {:?} changed during the import; import again", group.name);
            return if is_unused(&editor.ledger) {
                Err(Error::new(ErrorKind::Conflict, message))
            } else {
                Ok(None)
            };
        }
        for keys in Vec::from_iter(self.stale.iter().copied()).chunks(STEP) {
            link.retry(|| link.store.remove_dead(&view.stream, group.id, keys)).await?;
        }
        editor.tidy().await;
        Ok(Some(highest_floor))
    }
}
