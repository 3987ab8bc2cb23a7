//! Which messages have arrived. Finds those that are doubled, reordered, lost or made up.

use leveret_client::NumberSet;

use crate::Error;
use crate::body::Stamp;
use crate::plan::Plan;

pub(crate) struct Ledger {
    /// For each publisher, how many messages it may have sent.
    sent: Vec<u64>,
    /// A row for each copy that a message has, and a column for each publisher.
    arrived: Vec<NumberSet>,
    /// For each subscription, where its row of `arrived` starts.
    rows: Vec<usize>,
    /// The least number that may come next: a row for each subscription. Empty where order is not promised.
    least_next: Vec<u64>,
}

impl Ledger {
    pub(crate) fn new(plan: &Plan) -> Self {
        let publishers = plan.publishers;
        let subscriptions = plan.subscriptions();
        let copies = plan.routing.copies() as usize;
        Self {
            sent: vec![0; publishers],
            arrived: vec![NumberSet::default(); copies * publishers],
            rows: (0..subscriptions).map(|subscription| subscription % copies * publishers).collect(),
            least_next: vec![0; if plan.promises_order() { subscriptions * publishers } else { 0 }],
        }
    }

    pub(crate) fn note_sent(&mut self, publisher: usize, total: u64) {
        self.sent[publisher] = total;
    }

    #[inline]
    pub(crate) fn note_arrival(&mut self, subscription: usize, stamp: Stamp) -> Result<(), Error> {
        let publisher = usize::from(stamp.publisher);
        let number = stamp.number;
        if self.sent.get(publisher).is_none_or(|&sent| number >= sent) {
            return Err(fault(stamp, "arrived but was never sent"));
        }
        if !self.arrived[self.rows[subscription] + publisher].insert(number) {
            return Err(fault(stamp, "arrived twice"));
        }
        if let Some(least) = self.least_next.get_mut(subscription * self.sent.len() + publisher) {
            if number < *least {
                return Err(fault(stamp, "arrived after a later one"));
            }
            *least = number + 1;
        }
        Ok(())
    }

    /// Once nothing more is on its way, a message that a later one has overtaken is lost.
    pub(crate) fn check_no_gaps(&self) -> Result<(), Error> {
        let Some(index) = self.arrived.iter().position(NumberSet::has_gap) else { return Ok(()) };
        let number = self.arrived[index].first_missing();
        let publisher = index % self.sent.len();
        Err(Error::Check(format!("message {number} of publisher {publisher} never arrived")))
    }
}

#[cold]
pub(crate) fn fault(stamp: Stamp, what: &str) -> Error {
    Error::Check(format!("message {} of publisher {} {what}", stamp.number, stamp.publisher))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Plays (subscription, number) arrivals of ten sent messages, and returns the complaint.
    fn complaint(arguments: &str, arrivals: &[(usize, u64)]) -> String {
        let mut ledger = Ledger::new(&Plan::parse(arguments).unwrap());
        ledger.note_sent(0, 10);
        let played = arrivals.iter().try_for_each(|&(subscription, number)| {
            ledger.note_arrival(subscription, Stamp { publisher: 0, variant: 0, number, sent_at_micros: 0 })
        });
        played.and_then(|()| ledger.check_no_gaps()).err().map(|error| error.to_string()).unwrap_or_default()
    }

    #[test]
    fn each_fault_is_named() {
        assert!(complaint("", &[(0, 0), (0, 0)]).ends_with("message 0 of publisher 0 arrived twice"));
        assert!(complaint("", &[(0, 1), (0, 0)]).ends_with("message 0 of publisher 0 arrived after a later one"));
        assert!(complaint("", &[(0, 0), (0, 2)]).ends_with("message 1 of publisher 0 never arrived"));
        assert!(complaint("", &[(0, 10)]).ends_with("was never sent"));
    }

    #[test]
    fn competing_consumers_may_overtake_each_other_but_not_share_a_message() {
        assert_eq!(complaint("--consumers 2", &[(0, 1), (1, 0)]), "");
        assert!(complaint("--consumers 2", &[(0, 0), (1, 0)]).ends_with("twice"));
    }

    #[test]
    fn each_fanout_queue_gets_its_own_copy() {
        assert_eq!(complaint("fanout", &[(0, 0), (1, 0)]), "");
        assert!(complaint("fanout", &[(0, 0), (1, 1)]).ends_with("never arrived"));
    }

    #[test]
    fn priorities_may_reorder() {
        assert_eq!(complaint("--priorities 2", &[(0, 1), (0, 0)]), "");
    }
}
