//! What each answer and each hint does to a session.

use std::mem;

use tokio::time::Instant;

use super::{Observing, Session};
use crate::{
    Error, ErrorKind, Result,
    catalog::Catalog,
    consumer::{
        claimer::{Claimer, Membership},
        faults::{Call, call_of},
        lease_state::Phase,
        member::{Admission, Member},
        op::Answer,
    },
    link::{Clock, diverged},
    store::{Hint, Snapshot},
};

impl Session {
    /// Whether a snapshot is on its way that makes further hints needless.
    pub(in crate::consumer) fn is_hinted(&self) -> bool {
        self.polling.is_hinted()
    }

    pub(in crate::consumer) fn hint(&mut self, hint: Hint) {
        let needs_snapshot = match hint {
            Hint::Appended(heads) => !heads.into_iter().all(|head| {
                let claimer = self.claimers.get_mut(head.partition() as usize);
                claimer.is_some_and(|claimer| claimer.take_hint(head.sequence()))
            }),
            Hint::Changed => true,
        };
        if needs_snapshot {
            self.polling.hint();
        }
    }

    /// Takes in the answer to a call that was `sent` earlier.
    pub(in crate::consumer) fn hear(
        &mut self,
        members: &mut Vec<&mut Member>,
        answer: Answer,
        sent: Instant,
        now: Instant,
    ) {
        if !self.count_members(members) {
            return;
        }
        let (call, membership) = (call_of(&answer), &self.membership);
        let result = match answer {
            Answer::Snapshot(snapshot) => self.observing.take().map_or(Ok(()), |asked| {
                // A store that finds by itself that it has diverged has read all that it can.
                if snapshot.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::Diverged) {
                    self.faults.reloaded();
                }
                self.observe(members, &snapshot?, asked, sent, now)
            }),
            Answer::Swap(partition, answer) => {
                let claimer = &mut self.claimers[partition as usize];
                claimer.swapped(membership, members, answer, (sent, now)).map(|swapped| {
                    if let Some(swapped) = swapped {
                        members.iter_mut().for_each(|it| it.prefetch.swapped(swapped.took));
                        self.polling.progressed();
                        self.released |= swapped.released;
                    }
                })
            }
            Answer::Read(partition, records) => {
                let claimer = &mut self.claimers[partition as usize];
                let is_current = claimer.read.end();
                members.iter_mut().for_each(|member| member.prefetch.read(now - sent));
                records.map(|records| {
                    // Only a peek finds nothing. Its hint was false, and may have hidden a true one.
                    match records.last() {
                        Some(last) => claimer.head = claimer.head.max(last.sequence()),
                        None => {
                            claimer.hinted_head = 0;
                            self.polling.hint();
                        }
                    }
                    if is_current {
                        claimer.received(membership, records, now);
                    }
                })
            }
            Answer::Search(partition, searched) => {
                let claimer = &mut self.claimers[partition as usize];
                let is_current = claimer.search.end();
                searched.map(|searched| {
                    claimer.buffer.add_found(searched.found);
                    if is_current {
                        claimer.received(membership, searched.records, now);
                    }
                })
            }
            Answer::LoadPages(partition, loaded) => {
                let Claimer { pages, ledger, .. } = &mut self.claimers[partition as usize];
                pages.loading = false;
                loaded.map(|loaded| {
                    pages.cache.insert(loaded);
                    pages.cache.follow(ledger, membership.clock.at(now));
                })
            }
            Answer::Upkeep(partition, done) => {
                self.claimers[partition as usize].pages.upkeep_ended(done)
            }
            Answer::DeadLetters(partition, copied) => {
                let claimer = &mut self.claimers[partition as usize];
                claimer.copying = false;
                copied.map(|copied| {
                    membership.metrics.copied(copied.copies());
                    claimer.copied = Some(copied);
                })
            }
        };
        match result {
            Ok(()) => self.faults.succeeded(call, now),
            Err(error) => self.failed(members, error, Some(call), now),
        }
        self.has_news = true;
    }

    pub(super) fn failed(
        &mut self,
        members: &mut [&mut Member],
        error: Error,
        call: Option<Call>,
        now: Instant,
    ) {
        self.membership.metrics.faulted();
        self.claimers.iter_mut().for_each(Claimer::distrust);
        self.polling.insist();
        let result = self.faults.failed(error.clone(), call, self.membership.lease(), now);
        for member in members {
            let result = match member.give_up_at {
                Some(at) if now >= at => {
                    Err(error.about("the last acks, retries or rejects could not be stored"))
                }
                _ => result.clone(),
            };
            if result.is_err() {
                member.leases.advance(Phase::Ended(result), now);
            }
        }
    }

    fn observe(
        &mut self,
        members: &mut [&mut Member],
        snapshot: &Snapshot,
        Observing { before, seen }: Observing,
        sent: Instant,
        now: Instant,
    ) -> Result<()> {
        self.polling.found(!seen.matches(snapshot));
        self.polling.has_staged = snapshot.staged > 0;
        self.membership.clock = Clock { reading: snapshot.now, sent, received: now };
        if snapshot.catalog.tag != self.catalog_tag {
            self.load(&Catalog::decode(&self.membership.stream, &snapshot.catalog.bytes)?)?;
            self.catalog_tag = snapshot.catalog.tag;
            members.iter_mut().for_each(|member| member.check_holds_at = now);
            self.claimers.iter_mut().for_each(|it| it.realign(&self.membership, members, now));
        }
        let mut blobs = vec![None; self.claimers.len()];
        for row in &snapshot.ledgers {
            blobs.get_mut(row.partition as usize).into_iter().for_each(|it| *it = Some(&row.blob));
        }
        let shown = snapshot.heads.iter().copied().zip(blobs);
        for ((claimer, shown), before) in self.claimers.iter_mut().zip(shown).zip(before) {
            claimer.observe(&self.membership, members, shown, before, now)?;
        }
        for member in members.iter_mut().filter(|it| it.admission == Admission::SnapshotSent) {
            member.admission = Admission::Granted;
        }
        let sum =
            |of: fn(&Claimer) -> u64| self.claimers.iter().map(of).fold(0, u64::saturating_add);
        let missed = sum(|claimer| claimer.ledger.missed());
        let in_flight = sum(|claimer| claimer.ledger.in_flight());
        let lag = sum(Claimer::lag).saturating_add(snapshot.staged);
        self.membership.metrics.stands_at(lag, in_flight, missed);
        if missed > mem::replace(&mut self.missed, missed) {
            tracing::warn!(
                missed,
                "a forced trim has removed events that the group had not settled"
            );
        }
        Ok(())
    }

    fn load(&mut self, catalog: &Catalog) -> Result<()> {
        let Membership { stream, group: known, floors, .. } = &mut self.membership;
        let Some(group) = catalog.groups.iter().find(|group| group.id == known.id) else {
            let message =
                format!("group {:?} of stream {:?} has been deleted", known.name, stream.name);
            return Err(Error::new(ErrorKind::NotFound, message));
        };
        if group.epoch < known.epoch {
            return Err(diverged(
                stream,
                format_args!("a change to group {:?} has been lost", known.name),
            ));
        }
        (*known, *floors) = (group.clone(), catalog.floors.clone());
        self.policy = Some(catalog.policy);
        Ok(())
    }
}
