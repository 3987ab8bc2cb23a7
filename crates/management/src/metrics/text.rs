//! Prometheus's text format, written straight to one buffer.

use axum::body::Bytes;

use crate::http::{Answer, Result};

/// Encoded once for an object, and used for each of its metrics.
#[derive(Default)]
pub(super) struct Labels(String);

impl Labels {
    pub(super) fn new(labels: &[(&str, &str)]) -> Self {
        let mut text = String::with_capacity(labels.iter().map(|(name, value)| name.len() + value.len() + 5).sum());
        for (index, (name, value)) in labels.iter().enumerate() {
            text.extend([if index == 0 { "{" } else { "," }, name, "=\""]);
            if value.contains(['\\', '"', '\n']) {
                text.push_str(&value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"));
            } else {
                text.push_str(value);
            }
            text.push_str(if index + 1 == labels.len() { "\"}" } else { "\"" });
        }
        Self(text)
    }
}

#[derive(Clone, Copy)]
pub(super) enum Value {
    Whole(u64),
    Fraction(f64),
    /// The metric means nothing for this object, which gets no series.
    Absent,
}

impl Value {
    pub(super) fn seconds(milliseconds: u64) -> Self {
        if milliseconds == 0 { Self::Whole(0) } else { Self::Fraction(milliseconds as f64 / 1000.0) }
    }

    pub(super) fn or_zero(self) -> f64 {
        match self {
            Self::Whole(whole) => whole as f64,
            Self::Fraction(fraction) => fraction,
            Self::Absent => 0.0,
        }
    }
}

macro_rules! from_whole {
    ($($whole:ty),*) => {$(
        impl From<$whole> for Value {
            fn from(whole: $whole) -> Self {
                Self::Whole(whole as u64)
            }
        }
    )*};
}
from_whole!(u64, u32, usize, bool);

impl From<f64> for Value {
    fn from(fraction: f64) -> Self {
        Self::Fraction(fraction)
    }
}

impl<T: Into<Self>> From<Option<T>> for Value {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Absent, Into::into)
    }
}

pub(super) struct Text {
    out: Answer,
    /// Goes before a metric's name, unless that starts with `leveret_`, or is marked as complete by a leading `/`.
    prefix: &'static str,
    /// The full name of the current metric.
    name: String,
}

impl Text {
    pub(super) fn new(prefix: &'static str, out: Answer) -> Self {
        Self { out, prefix, name: String::new() }
    }

    /// Starts a metric: a counter if its name ends in `_total`, and otherwise a gauge.
    pub(super) fn metric(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(name, help, if name.ends_with("_total") { "counter" } else { "gauge" })
    }

    fn begin(&mut self, name: &str, help: &str, kind: &str) -> &mut Self {
        self.name = match name.strip_prefix('/') {
            Some(whole) => whole.into(),
            None if name.starts_with("leveret_") => name.into(),
            None => [self.prefix, name].concat(),
        };
        self.out.put_all(["# HELP ", &self.name, " ", help, "\n# TYPE ", &self.name, " ", kind, "\n"]);
        self
    }

    #[inline]
    pub(super) fn sample(&mut self, labels: &Labels, value: Value) {
        if matches!(value, Value::Absent) {
            return;
        }
        self.out.put(&self.name);
        self.out.put(&labels.0);
        match value {
            // Among thousands of objects, most values are zero.
            Value::Whole(0) | Value::Fraction(0.0) => self.out.put(" 0\n"),
            Value::Whole(whole) => self.out.put_all([" ", itoa::Buffer::new().format(whole), "\n"]),
            _ => self.out.put_all([" ", &value.or_zero().to_string(), "\n"]),
        }
    }

    pub(super) fn histogram(&mut self, name: &str, help: &str, labels: &[(&str, &str)], histogram: Histogram<'_>) {
        let name = self.begin(name, help, "histogram").name.clone();
        let mut total = 0;
        self.name = format!("{name}_bucket");
        for (bound, count) in histogram.bounds.iter().map(String::as_str).chain(["+Inf"]).zip(histogram.counts) {
            total += count;
            self.sample(&Labels::new(&[labels, &[("le", bound)]].concat()), total.into());
        }
        for (suffix, value) in [("sum", histogram.sum.into()), ("count", total.into())] {
            self.name = format!("{name}_{suffix}");
            self.sample(&Labels::new(labels), value);
        }
    }

    pub(super) fn finish(self) -> Result<Bytes> {
        self.out.finish()
    }
}

pub(super) struct Histogram<'a> {
    pub(super) bounds: &'a [String],
    /// A count for each bound, and a last one for larger values. The counts are not cumulative.
    pub(super) counts: &'a [u64],
    pub(super) sum: f64,
}
