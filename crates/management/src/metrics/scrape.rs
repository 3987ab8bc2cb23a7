//! One scrape: which metrics and objects it asks for, and whether one by one or all together.

use std::cell::OnceCell;
use std::sync::Arc;

use leveret_core::vhost::Vhost;

use super::text::{Labels, Text, Value};
use crate::http::{Answer, Call};
use crate::stats::Counts;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Detail {
    /// One value for each metric, over all objects.
    Totals,
    /// A value for each object.
    Each,
    /// A value for each object, but only in the families and vhosts that the query names.
    Chosen,
}

/// How the values of all objects become one.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Total {
    Sum,
    Highest,
    /// The metric has no total, and appears only when each object is listed.
    Omitted,
}

/// One row of a table of metrics. Its columns are the families that RabbitMQ puts the metric in (separated by spaces),
/// its name, how it is totalled, its help text, and how to read it from an object.
pub(super) type Metric<T> = (&'static str, &'static str, Total, &'static str, fn(&T) -> Value);

pub(super) struct Scrape<'a> {
    pub(super) call: &'a Call,
    pub(super) detail: Detail,
    pub(super) text: Text,
    traffic: OnceCell<Counts>,
}

impl<'a> Scrape<'a> {
    pub(super) fn new(call: &'a Call, detail: Detail) -> Self {
        let prefix = if detail == Detail::Chosen { "rabbitmq_detailed_" } else { "rabbitmq_" };
        let text = Text::new(prefix, Answer::new(call.account()));
        Self { call, detail, text, traffic: OnceCell::new() }
    }

    pub(super) fn wants(&self, families: &str) -> bool {
        self.detail != Detail::Chosen
            || self.call.queries("family").any(|chosen| families.split(' ').any(|family| family == chosen))
    }

    pub(super) fn wants_any<T>(&self, metrics: &[Metric<T>]) -> bool {
        metrics.iter().any(|(families, ..)| self.wants(families))
    }

    pub(super) fn wants_vhost(&self, vhost: &str) -> bool {
        self.detail != Detail::Chosen
            || self.call.query("vhost").is_none()
            || self.call.queries("vhost").any(|chosen| chosen == vhost)
    }

    pub(super) fn vhosts(&self) -> Vec<Arc<Vhost>> {
        let mut vhosts = self.call.broker().vhosts();
        vhosts.retain(|vhost| self.wants_vhost(vhost.name()));
        vhosts
    }

    /// The counts of the whole broker, including closed channels and deleted vhosts.
    pub(super) fn traffic(&self) -> Counts {
        *self.traffic.get_or_init(|| self.call.management.traffic.total(self.call.broker()))
    }

    /// For metrics that keep their labels in every kind of scrape.
    pub(super) fn write_each<T>(&mut self, metrics: &[Metric<T>], objects: &[T], labels: impl Fn(&T) -> Labels) {
        if !self.wants_any(metrics) {
            return;
        }
        let labels: Vec<_> = objects.iter().map(labels).collect();
        for (families, name, _, help, read) in metrics {
            if self.wants(families) {
                self.text.metric(name, help);
                for (object, labels) in objects.iter().zip(&labels) {
                    self.text.sample(labels, read(object));
                }
            }
        }
    }

    pub(super) fn write_one<T>(&mut self, metrics: &[Metric<T>], object: T) {
        self.write_each(metrics, &[object], |_| Labels::default());
    }

    /// Writes a value for each object or one total, whichever the scrape asks for.
    pub(super) fn write<T>(&mut self, metrics: &[Metric<T>], objects: &[T], labels: impl Fn(&T) -> Labels) {
        if self.detail != Detail::Totals {
            return self.write_each(metrics, objects, labels);
        }
        for (_, name, total, help, read) in metrics {
            let values = objects.iter().map(|object| read(object).or_zero());
            let total = match total {
                Total::Sum => values.fold(0.0, |sum, value| sum + value),
                Total::Highest => values.fold(0.0, f64::max),
                Total::Omitted => continue,
            };
            self.text.metric(name, help).sample(&Labels::default(), total.into());
        }
    }
}
