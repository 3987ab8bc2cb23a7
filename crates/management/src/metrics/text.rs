//! Prometheus's text format, written straight to one buffer.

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

pub(super) struct Text {
    out: String,
    /// Goes before every name that does not start with `leveret_`.
    pub(super) prefix: &'static str,
    /// The full name of the current metric.
    name: String,
}

impl Default for Text {
    fn default() -> Self {
        Self { out: String::new(), prefix: "rabbitmq_", name: String::new() }
    }
}

impl Text {
    /// Starts a metric: a counter if its name ends in `_total`, and otherwise a gauge.
    pub(super) fn metric(&mut self, name: &str, help: &str) -> &mut Self {
        self.begin(name, help, if name.ends_with("_total") { "counter" } else { "gauge" })
    }

    fn begin(&mut self, name: &str, help: &str, kind: &str) -> &mut Self {
        self.name = [if name.starts_with("leveret_") { "" } else { self.prefix }, name].concat();
        self.out.extend(["# HELP ", &self.name, " ", help, "\n# TYPE ", &self.name, " ", kind, "\n"]);
        self
    }

    #[inline]
    fn line(&mut self, suffix: &str, labels: &Labels, value: &str) {
        self.out.extend([&self.name, suffix, &labels.0, " ", value, "\n"]);
    }

    /// A metric in seconds takes its value in milliseconds.
    #[inline]
    pub(super) fn sample(&mut self, labels: &Labels, value: u64) {
        if value > 0 && self.name.ends_with("_seconds") {
            self.line("", labels, &(value as f64 / 1000.0).to_string());
        } else {
            self.line("", labels, itoa::Buffer::new().format(value));
        }
    }

    /// `counts` has one for each bound, of what is above the bound before, and one more for the rest.
    pub(super) fn histogram(&mut self, (name, help): (&str, &str), bounds: &[String], counts: &[u64], sum: f64) {
        self.begin(name, help, "histogram");
        let mut total = 0;
        for (bound, count) in bounds.iter().map(String::as_str).chain(["+Inf"]).zip(counts) {
            total += count;
            self.line("_bucket", &Labels::new(&[("le", bound)]), &total.to_string());
        }
        self.line("_sum", &Labels::default(), &sum.to_string());
        self.line("_count", &Labels::default(), &total.to_string());
    }

    pub(super) fn into_bytes(self) -> Vec<u8> {
        self.out.into_bytes()
    }
}
