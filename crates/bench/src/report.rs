//! The result of a run, for people and as JSON.

use std::fmt;

use hdrhistogram::Histogram;
use serde::Serialize;

#[derive(Debug, Serialize)]
pub(crate) struct Report {
    pub(crate) scenario: &'static str,
    /// What `count` and `rate` are of.
    pub(crate) unit: &'static str,
    pub(crate) seconds: f64,
    pub(crate) count: u64,
    pub(crate) rate: f64,
    pub(crate) publish_rate: f64,
    pub(crate) rebind_rate: Option<f64>,
    pub(crate) body_bytes: Option<usize>,
    pub(crate) latency_micros: Option<Latency>,
    /// From the start of the process, attempts to connect included.
    pub(crate) first_delivery_seconds: Option<f64>,
}

#[derive(Debug, Serialize)]
pub(crate) struct Latency {
    samples: u64,
    p50: u64,
    p90: u64,
    p99: u64,
    p999: u64,
    max: u64,
}

impl Latency {
    pub(crate) fn of(histogram: &Histogram<u64>) -> Option<Self> {
        let [p50, p90, p99, p999] = [0.5, 0.9, 0.99, 0.999].map(|quantile| histogram.value_at_quantile(quantile));
        (!histogram.is_empty()).then(|| Self { samples: histogram.len(), p50, p90, p99, p999, max: histogram.max() })
    }
}

impl Report {
    pub(crate) fn to_json(&self) -> String {
        serde_json::to_string(self).expect("a report is plain data")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}: {} {}/s", self.scenario, grouped(self.rate), self.unit)?;
        write!(out, "\n  measured        {} {} in {:.2} s", grouped(self.count as f64), self.unit, self.seconds)?;
        if self.publish_rate > 0.0 {
            write!(out, "\n  published       {} messages/s", grouped(self.publish_rate))?;
        }
        if let Some(rate) = self.rebind_rate {
            write!(out, "\n  bindings        {} changes/s", grouped(rate))?;
        }
        if let Some(bytes) = self.body_bytes {
            write!(out, "\n  bodies          {:.1} MiB/s", self.rate * bytes as f64 / f64::from(1 << 20))?;
        }
        if let Some(Latency { p50, p90, p99, p999, max, .. }) = self.latency_micros {
            let [p50, p90, p99, p999, max] = [p50, p90, p99, p999, max].map(|micros| grouped(micros as f64));
            write!(out, "\n  latency in µs   p50 {p50}   p90 {p90}   p99 {p99}   p99.9 {p999}   max {max}")?;
        }
        if let Some(seconds) = self.first_delivery_seconds {
            write!(out, "\n  first delivery  after {seconds:.3} s")?;
        }
        Ok(())
    }
}

/// A whole number with commas between its thousands.
pub(crate) fn grouped(number: f64) -> String {
    let mut digits = format!("{number:.0}");
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

#[cfg(test)]
mod tests {
    #[test]
    fn thousands_are_grouped() {
        assert_eq!([0.0, 999.4, 1000.0, 123_456_789.0].map(super::grouped), ["0", "999", "1,000", "123,456,789"]);
    }
}
