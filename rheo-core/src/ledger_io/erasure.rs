//! Takes what is known of erased events out of one ledger, its pages and its consumers.

use std::collections::{BTreeMap, BTreeSet};

use tokio::time::sleep;

use super::{
    early::REWRITES,
    editor::{Attempt, Change, Editor},
    pages::Pages,
    reader::BATCH,
};
use crate::{
    Result,
    backoff::Backoff,
    ledger::{Loaded, Sequences, Upkeep},
    store::PageKey,
};

/// What has been learnt of the ledger's pages. They never change, so it holds after a collision.
#[derive(Default)]
struct Survey {
    clean: BTreeSet<PageKey>,
    to_rewrite: BTreeMap<PageKey, Loaded>,
}

impl Editor<'_> {
    /// Call it once the store has erased `events`. It leaves their reasons only in dead letters, for
    /// the store to erase again. It returns when no consumer will hand out what it read of them before,
    /// and with `handled`, when every delivery that was out has ended.
    pub(crate) async fn erase(&mut self, events: &Sequences, handled: bool) -> Result<()> {
        self.remove_reasons(events).await?;
        let version = self.ledger.version();
        let awaited: Vec<_> = self.ledger.live_leases(self.now()).filter(|_| handled).collect();
        self.delete_unused_pages().await?;
        // A consumer may have read a dying event before it was erased, and be about to store it as a
        // dead letter. That copy is ignored if it comes after this one, or after a tombstone.
        self.copy_dying().await?;
        self.remove_spent().await?;
        self.tidy().await;
        let (link, mut rest) = (self.link, Backoff::for_faults());
        while self.ledger.has_erased_out(version, self.now())
            || self.ledger.live_leases(self.now()).any(|lease| awaited.contains(&lease))
        {
            sleep(rest.next()).await;
            self.reload(link).await?;
        }
        Ok(())
    }

    async fn remove_reasons(&mut self, events: &Sequences) -> Result<()> {
        let mut survey = Survey::default();
        loop {
            let Some(is_all) = self.survey(&mut survey, events).await? else { continue };
            self.cache.insert(survey.to_rewrite.clone());
            let erase = |Change { ledger, turn, cache, rewrites, pages }: &mut Change<'_>| {
                ledger.erase(events);
                let keys = Vec::from_iter(survey.to_rewrite.keys().copied());
                *pages = Some(ledger.erase_in_pages(turn, (cache, rewrites), &keys, events)?);
                Some(())
            };
            if matches!(self.try_edit(erase).await?, Attempt::Stored(())) && is_all {
                return Ok(());
            }
        }
    }

    /// Reads pages until it has found enough for one swap to rewrite, and says whether those are all.
    /// `None` if it has moved on to a later ledger.
    async fn survey(&mut self, survey: &mut Survey, events: &Sequences) -> Result<Option<bool>> {
        let link = self.link;
        self.fill(link, |ledger, cache| ledger.missing_pages(cache, None, true)).await?;
        let keys: BTreeSet<_> = self.ledger.pages(&self.cache).map(|(it, _)| it.key).collect();
        survey.to_rewrite.retain(|key, _| keys.contains(key));
        let unread =
            keys.difference(&survey.clean).filter(|it| !survey.to_rewrite.contains_key(it));
        for keys in unread.copied().collect::<Vec<_>>().chunks(BATCH) {
            if survey.to_rewrite.len() >= REWRITES {
                return Ok(Some(false));
            }
            let Some(loaded) = self.load(link, keys).await? else { return Ok(None) };
            for (key, page) in loaded {
                if page.has_reason_of(events) {
                    survey.to_rewrite.insert(key, page);
                } else {
                    survey.clean.insert(key);
                }
            }
        }
        Ok(Some(true))
    }

    /// Makes the sweep that has been begun, unless somebody else has.
    async fn delete_unused_pages(&mut self) -> Result<()> {
        let link = self.link;
        self.fill(link, |ledger, cache| Vec::from_iter(ledger.missing_root(cache))).await?;
        if let Some(sweep @ Upkeep::Sweep(_)) = self.ledger.upkeep(&self.cache, 0) {
            let pages = Pages::of(&self.group, self.partition);
            link.retry(|| pages.keep_up(&*link.store, &self.stream, &sweep)).await?;
        }
        Ok(())
    }
}
