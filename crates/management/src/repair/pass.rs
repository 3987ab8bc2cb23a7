//! Going through stored messages takes many requests. This is one request's part: where it begins and ends, and which
//! messages it chooses.

use std::collections::BTreeSet;
use std::str::FromStr;
use std::time::{Duration, Instant};

use leveret_core::inspect::browse::place::{Cutoff, Place};
use leveret_core::inspect::browse::{Browser, Found};
use leveret_core::model::names::Kind;
use leveret_core::session::Session;
use leveret_filter::Filter;
use serde::Deserialize;

use crate::http::{Call, Error, Result};
use crate::json::Row;

/// A request takes no further batch once it has looked at this many messages, or has run for this long.
const MOST_SCANNED: u64 = 16_384;
const MOST_TIME: Duration = Duration::from_millis(500);

#[derive(Deserialize)]
pub(super) struct Choice {
    ids: Option<Vec<String>>,
    filter: Option<String>,
    from: Option<String>,
    until: Option<String>,
}

impl Choice {
    pub(super) fn is_narrowed(&self) -> bool {
        self.ids.is_some() || self.filter.is_some()
    }
}

pub(super) struct Pass {
    pub(super) session: Session,
    pub(super) browser: Browser,
    /// How many of the ids that were asked for have been passed without finding their message.
    pub(super) missing: u64,
    /// The ids that were asked for and have not been reached yet. `None` if the request names none.
    ids: Option<BTreeSet<Place>>,
    filter: Option<Filter>,
    cutoff: Cutoff,
    /// Set if the last batch was not used up.
    left_off_at: Option<Place>,
    began: Instant,
    scanned: u64,
    has_begun: bool,
    filter_errors: u64,
    first_filter_error: Option<String>,
}

fn parse<T: FromStr<Err = String>>(text: &str) -> Result<T> {
    text.parse().map_err(Error::bad_request)
}

impl Pass {
    pub(super) fn begin(call: &Call, choice: &Choice) -> Result<Self> {
        let kind = match call.parameter("kind") {
            "queues" => Kind::Queue,
            "exchanges" => Kind::Exchange,
            _ => return Err(Error::not_found()),
        };
        let from = choice.from.as_deref().map(parse).transpose()?.unwrap_or_default();
        let ids = choice.ids.as_ref().map(|ids| ids.iter().map(|id| parse(id)).collect::<Result<BTreeSet<_>>>());
        let filter = choice.filter.as_deref().map(Filter::compile).transpose();
        let session = call.session()?;
        let mut browser = Browser::open(&session, kind, call.parameter("name"), from)?;
        let until = choice.until.as_deref().map(parse).transpose()?;
        let cutoff: Cutoff = until.unwrap_or_else(|| browser.cutoff(call.broker().now()));
        browser.stop_at(cutoff.clone());
        Ok(Self {
            ids: ids.transpose()?.map(|mut ids| ids.split_off(&from)),
            filter: filter.map_err(|error| Error::bad_request(format!("invalid filter {error}")))?,
            session,
            browser,
            missing: 0,
            cutoff,
            left_off_at: None,
            began: Instant::now(),
            scanned: 0,
            has_begun: false,
            filter_errors: 0,
            first_filter_error: None,
        })
    }

    pub(super) fn has_begun(&self) -> bool {
        self.has_begun
    }

    fn next_place(&self) -> Option<Place> {
        let next = self.left_off_at.or_else(|| self.browser.next_place())?;
        self.ids.as_ref().map_or(Some(next), |ids| ids.first().copied())
    }

    /// `None` when this request has done its share.
    pub(super) async fn next_batch(&mut self) -> Option<Vec<Found>> {
        let is_spent = self.scanned >= MOST_SCANNED || self.has_begun() && self.began.elapsed() >= MOST_TIME;
        if is_spent || self.left_off_at.is_some() {
            return None;
        }
        self.browser.skip_to(self.next_place()?);
        self.has_begun = true;
        Some(self.browser.next_batch(&self.session).await)
    }

    /// Leaves a whole batch to the next request.
    pub(super) fn leave(&mut self, batch: &[Found]) {
        self.left_off_at = batch.first().map(|found| found.place);
    }

    /// The first `most` of a batch that the request chooses. Filters may take a while.
    pub(super) fn choose(&mut self, batch: Vec<Found>, most: usize) -> Vec<Found> {
        let mut chosen = Vec::new();
        for found in batch {
            if self.ids.as_ref().is_some_and(BTreeSet::is_empty) {
                break;
            }
            if chosen.len() == most {
                self.left_off_at = Some(found.place);
                break;
            }
            self.scanned += 1;
            if self.is_named(found.place) && self.cutoff.includes(&found) && self.passes_filter(&found) {
                chosen.push(found);
            }
        }
        chosen
    }

    fn is_named(&mut self, place: Place) -> bool {
        let Some(ids) = &mut self.ids else { return true };
        while ids.first().is_some_and(|id| *id < place) {
            ids.pop_first();
            self.missing += 1;
        }
        ids.remove(&place)
    }

    fn passes_filter(&mut self, found: &Found) -> bool {
        let Some(filter) = &self.filter else { return true };
        filter.evaluate(found.message.parts().view()).unwrap_or_else(|error| {
            self.filter_errors += 1;
            self.first_filter_error.get_or_insert(error.reason);
            false
        })
    }

    /// Writes how far this request got, and where the next one should begin.
    pub(super) fn finish(&mut self, row: &mut Row<'_>) {
        let next = self.next_place();
        if next.is_none() {
            self.missing += self.ids.take().map_or(0, |ids| ids.len() as u64);
        }
        row.put("scanned", self.scanned)
            .put("filter_errors", self.filter_errors)
            .put("first_filter_error", &self.first_filter_error)
            .put("next", next.map(|place| place.to_string()))
            .put("until", self.cutoff.to_string());
    }
}
