//! Figures and their rates. Counts are read when they are asked for; only rates come from samples.

pub(crate) mod figures;
mod history;
mod traffic;

use std::time::Duration;

use leveret_core::queue::report::QueueReport;

use self::figures::Figures;
pub(crate) use self::history::{History, Subject};
pub(crate) use self::traffic::{Counts, Traffic, add};
use crate::Management;
use crate::http::Call;
use crate::json::Row;

pub(crate) const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
/// The rows of one list share this many samples of each figure, though each gets at least two.
const MOST_SAMPLES_IN_LIST: u64 = 50_000;

pub(crate) fn sample(management: &Management) {
    let broker = &management.broker;
    let clients = management.broker.clients.all();
    let vhosts = management.traffic.by_vhost(broker);
    let mut history = management.history.write();
    history.begin(broker.now());
    history.record(Subject::Broker, figures::churn(broker));
    history.record(Subject::Broker, figures::resources(broker));
    for (vhost, counts) in vhosts {
        let name = &**vhost.name();
        let mut lengths = [0; 3];
        for queue in vhost.queues() {
            let subject = Subject::Queue(name, queue.name());
            let report = QueueReport::brief(&queue).unwrap_or_default();
            add(&mut lengths, figures::lengths_of(&report));
            history.record(subject, figures::lengths(figures::lengths_of(&report)));
            history.record(subject, figures::queue_traffic(&report));
        }
        for exchange in vhost.exchanges() {
            history.record(Subject::Exchange(name, &exchange.spec.name), figures::exchange_traffic(&exchange));
        }
        history.record(Subject::Vhost(name), figures::lengths(lengths));
        history.record(Subject::Vhost(name), figures::traffic(&counts));
        history.record(Subject::Vhost(name), figures::vhost_bytes(&counts));
    }
    for client in clients {
        history.record(Subject::Connection(client.id), figures::bytes(&client));
        for channel in client.channels() {
            history.record(Subject::Channel(client.id, channel.number), figures::traffic(&channel.counters.read()));
        }
    }
    history.forget_the_rest();
}

impl Call {
    /// Writes each figure and its `_details`: the rate, summed over `subjects`, and samples if they are asked for.
    pub(crate) fn put_figures<const N: usize>(&self, row: &mut Row<'_>, subjects: &[Subject<'_>], figures: Figures<N>) {
        let history = self.management.history.read();
        let rates = history.rates(subjects, &figures);
        let [age, step] = figures.query.map(|name| Some(self.number::<u64>(name)? / SAMPLE_INTERVAL.as_secs()));
        let most = MOST_SAMPLES_IN_LIST / row.list_len.max(1) as u64;
        let samples = age.map(|age| history.samples(subjects, &figures, age, step.unwrap_or(1), most));
        // The sampler needs the lock, and writing the rows can take a while.
        drop(history);
        for (index, (name, details)) in figures.names.iter().enumerate() {
            row.put(name, figures.values[index]).object(details, |row| {
                row.put("rate", rates[index]);
                let samples = samples.as_deref().unwrap_or_default();
                let (Some(newest), Some(oldest)) = (samples.first(), samples.last()) else { return };
                let sum: u64 = samples.iter().map(|(_, values)| values[index]).sum();
                row.put("avg", sum as f64 / samples.len() as f64)
                    .put("avg_rate", figures.rates_between(oldest, newest)[index])
                    .list("samples", samples, |(time, values), row| {
                        row.put("sample", values[index]).put("timestamp", time);
                    });
            });
        }
    }

    /// Like RabbitMQ, leaves `message_stats` out of an object that has seen no message.
    pub(crate) fn put_message_stats<const N: usize>(&self, row: &mut Row<'_>, of: Subject<'_>, figures: Figures<N>) {
        if figures.values != [0; N] {
            row.object("message_stats", |row| self.put_figures(row, &[of], figures));
        }
    }
}
