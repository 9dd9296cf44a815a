//! Answers one step of a query: finds the next events in the index, and then reads them. Each script
//! does a bounded part, and the searching between them is done here.

use rheo_core::{
    Position, Record, Result,
    store::{Rows, Select, StreamRef},
};

use crate::{
    database::Database,
    index::{self, Set, Span},
    plan::{Plan, Rank},
    read::{self, Runs},
    script::{self, STEP_READS},
};

/// How many times more each round of a search reads than the one before.
const GROWTH: usize = 4;

/// About how many members of the index can be read for the cost of one event.
const MEMBERS_PER_EVENT: usize = 4;

/// A span of so few members is read at once. That costs less than another round trip.
const FEW_MEMBERS: usize = 256;

/// The least that a round may read, so that a small budget does not make for many rounds.
const LEAST_BYTES: usize = 64 << 10;

/// The next events that may match, in order.
struct Candidates {
    ranks: Vec<Rank>,
    has_more: bool,
}

struct Search<'a> {
    db: &'a Database,
    stream: &'a StreamRef,
    plan: Plan<'a>,
}

pub(crate) async fn query(db: &Database, stream: &StreamRef, select: &Select) -> Result<Rows> {
    let mut search = Search { db, stream, plan: Plan::new(select) };
    let narrowest = search.narrowest().await?;
    let (mut records, mut bytes) = (Vec::<Record>::new(), 0);
    let (mut round, mut spent) = (select.limit.clamp(1, STEP_READS), 0);
    loop {
        // A walk goes on only until it has cost as much as sorting would, so the two together cost
        // a small multiple of the cheaper.
        spent += round * MEMBERS_PER_EVENT;
        let to_sort = narrowest.as_ref().filter(|(_, count)| *count <= spent.max(FEW_MEMBERS));
        let Candidates { ranks, has_more } = search.next(to_sort.map(|it| &it.0), round).await?;
        if to_sort.is_some() {
            // Each sort reads the whole span, so another must be earned by as much walking.
            spent = 0;
        }
        let positions: Vec<Position> = ranks.iter().map(|rank| rank.1).collect();
        let budget = select.max_bytes.max(LEAST_BYTES);
        let (read, is_cut_short) = Runs::of(&positions).read(db, stream, budget).await?;

        let plan = &mut search.plan;
        plan.after = match read.last() {
            Some(last) if is_cut_short => {
                Some(plan.rank(last.time().as_microsecond(), last.position()))
            }
            _ => ranks.last().copied(),
        };
        for record in read {
            if plan.may_match(&record) {
                if !records.is_empty()
                    && (records.len() >= select.limit || bytes >= select.max_bytes)
                {
                    return Ok(Rows { records, more: true });
                }
                bytes += record.payload().len();
                records.push(record);
            }
        }
        let more = has_more || is_cut_short;
        // Only a walk that a narrower span could replace goes on to fill its page.
        let is_filling = narrowest.is_some() && to_sort.is_none() && records.len() < select.limit;
        let wants_more = records.is_empty() || is_filling && bytes < select.max_bytes;
        if !(more && wants_more) {
            return Ok(Rows { records, more });
        }
        round = (round * GROWTH).min(STEP_READS);
    }
}

impl Search<'_> {
    /// The smallest of the plan's other spans, with the number of its members.
    async fn narrowest(&self) -> Result<Option<(Span, usize)>> {
        let spans = self.plan.others();
        if spans.is_empty() || self.plan.id().is_some() {
            return Ok(None);
        }
        let mut call = self.db.call(&script::COUNT_RANGES, self.stream);
        for span in &spans {
            call = call.span(span);
        }
        let counts = call.run().await?.list()?;
        let mut counted = Vec::new();
        for (span, count) in spans.into_iter().zip(counts) {
            counted.push((span, count.integer::<usize>()?));
        }
        Ok(counted.into_iter().min_by_key(|(_, count)| *count))
    }

    async fn next(&self, to_sort: Option<&Span>, limit: usize) -> Result<Candidates> {
        if let Some(id) = self.plan.id() {
            return self.with_id(id, limit).await;
        } else if let Some(span) = to_sort {
            return self.sort(span.clone(), limit).await;
        }
        let few = (!self.plan.select.by_position).then(|| self.plan.few_positions(STEP_READS));
        match few.flatten() {
            Some(positions) => self.at_positions(&positions, limit).await,
            None => self.walk(limit).await,
        }
    }

    async fn with_id(&self, id: &str, limit: usize) -> Result<Candidates> {
        let entries = self.db.call(&script::FIND_ID, self.stream).arg(id).run().await?;
        let mut ranks = Vec::new();
        for entry in entries.list()? {
            self.plan.take_entry(&entry.bytes()?, &mut ranks)?;
        }
        Ok(self.first_of(ranks, limit))
    }

    async fn at_positions(&self, positions: &[Position], limit: usize) -> Result<Candidates> {
        let marks = read::marks(self.db, self.stream, positions).await?;
        let ranks = marks.iter().map(|mark| self.plan.rank(mark.time, mark.position));
        Ok(self.first_of(ranks.filter(|&rank| self.plan.admits(rank)).collect(), limit))
    }

    /// Reads all of `span`, and keeps only the first `limit` of its events meanwhile.
    async fn sort(&self, mut span: Span, limit: usize) -> Result<Candidates> {
        let mut found = Candidates { ranks: Vec::new(), has_more: false };
        loop {
            let members =
                index::first(self.db, self.stream, Set::Events, &span, STEP_READS, false).await?;
            for member in &members {
                self.plan.take_entry(member, &mut found.ranks)?;
            }
            let first = self.first_of(found.ranks, limit);
            found = Candidates { ranks: first.ranks, has_more: found.has_more || first.has_more };
            match members.last() {
                Some(last) if members.len() == STEP_READS => span = span.past(last, false),
                _ => return Ok(found),
            }
        }
    }

    async fn walk(&self, limit: usize) -> Result<Candidates> {
        let (mut span, descending) = (self.plan.walk(), self.plan.select.descending);
        // One more than is wanted shows whether there are more.
        let (mut ranks, mut step) = (Vec::new(), (limit + 1).min(STEP_READS));
        loop {
            let members =
                index::first(self.db, self.stream, Set::Events, &span, step, descending).await?;
            for member in &members {
                self.plan.take_walked(member, &mut ranks)?;
                if ranks.len() > limit {
                    break;
                }
            }
            match members.last() {
                Some(last) if members.len() == step && ranks.len() < limit => {
                    span = span.past(last, descending);
                    step = (step * GROWTH).min(STEP_READS);
                }
                _ => {
                    let has_more = ranks.len() > limit || members.len() == step;
                    ranks.truncate(limit);
                    return Ok(Candidates { ranks, has_more });
                }
            }
        }
    }

    fn first_of(&self, mut ranks: Vec<Rank>, limit: usize) -> Candidates {
        ranks.sort_unstable();
        if self.plan.select.descending {
            ranks.reverse();
        }
        let has_more = ranks.len() > limit;
        ranks.truncate(limit);
        Candidates { ranks, has_more }
    }
}
