//! Writes JSON objects straight to bytes, leaving out the fields that were not asked for.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use crate::http::Answer;

/// The chosen fields, each with what is chosen inside it. Choosing none means all.
#[derive(Default)]
pub(super) struct Columns(BTreeMap<String, Columns>);

impl Columns {
    const MOST_LEVELS: usize = 8;

    /// From a list such as `name,message_stats.publish`.
    pub(super) fn parse(list: &str) -> Self {
        let mut all = Self::default();
        for path in list.split(',').filter(|path| !path.is_empty()) {
            let mut columns = &mut all;
            for step in Self::steps(path) {
                columns = columns.0.entry(step.into()).or_default();
            }
        }
        all
    }

    pub(super) fn steps(path: &str) -> impl Iterator<Item = &str> {
        path.trim().splitn(Self::MOST_LEVELS, '.')
    }

    fn inside(&self, name: &str) -> Option<&Self> {
        if self.0.is_empty() { Some(self) } else { self.0.get(name) }
    }

    fn prune(&self, value: &mut Value) {
        if let Value::Object(fields) = value {
            fields.retain(|name, field| {
                let Some(columns) = self.inside(name) else { return false };
                columns.prune(field);
                true
            });
        }
    }
}

/// An object being written. The names of its fields are ours, and need no escaping.
pub(crate) struct Row<'a> {
    out: &'a mut Answer,
    columns: &'a Columns,
    /// How many rows its list has, and 1 if it stands alone.
    pub(crate) list_len: usize,
}

impl<'a> Row<'a> {
    pub(super) fn write(out: &mut Answer, columns: &Columns, list_len: usize, fill: impl FnOnce(&mut Row<'_>)) {
        out.put("{");
        fill(&mut Row { out, columns, list_len });
        close(out, b'}');
    }

    pub(super) fn write_all<T>(
        out: &mut Answer,
        columns: &Columns,
        items: impl IntoIterator<Item = T>,
        fill: impl Fn(T, &mut Row<'_>),
    ) {
        let items = items.into_iter();
        let (list_len, _) = items.size_hint();
        out.put("[");
        for item in items {
            if out.is_refused() {
                break;
            }
            Self::write(out, columns, list_len, |row| fill(item, row));
            out.put(",");
        }
        close(out, b']');
    }

    #[inline]
    fn field(&mut self, name: &'static str, write: impl FnOnce(&mut Answer, &Columns)) -> &mut Self {
        if let Some(columns) = self.columns.inside(name) {
            self.out.put("\"");
            self.out.put(name);
            self.out.put(b"\":");
            write(self.out, columns);
            self.out.put(",");
        }
        self
    }

    #[inline]
    pub(crate) fn put(&mut self, name: &'static str, value: impl Serialize) -> &mut Self {
        self.field(name, |out, columns| {
            let written = if columns.0.is_empty() {
                serde_json::to_writer(out, &value)
            } else {
                let mut tree = serde_json::to_value(value).unwrap_or_default();
                columns.prune(&mut tree);
                serde_json::to_writer(out, &tree)
            };
            written.expect("keys are strings, and an answer takes any write");
        })
    }

    /// Leaves the field out if there is no value.
    pub(crate) fn put_some(&mut self, name: &'static str, value: Option<impl Serialize>) -> &mut Self {
        if let Some(value) = value { self.put(name, value) } else { self }
    }

    pub(crate) fn object(&mut self, name: &'static str, fill: impl FnOnce(&mut Row<'_>)) -> &mut Self {
        let list_len = self.list_len;
        self.field(name, |out, columns| Self::write(out, columns, list_len, fill))
    }

    pub(crate) fn list<T>(
        &mut self,
        name: &'static str,
        items: impl IntoIterator<Item = T>,
        fill: impl Fn(T, &mut Row<'_>),
    ) -> &mut Self {
        self.field(name, |out, columns| Self::write_all(out, columns, items, fill))
    }

    /// The items of a page, whose own fields are all written while `columns` applies to each item.
    pub(super) fn page<T>(&mut self, columns: &Columns, items: &[T], fill: impl Fn(&T, &mut Row<'_>)) {
        self.field("items", |out, _| Self::write_all(out, columns, items, fill));
    }
}

/// Every member is written with a comma after it, so the last comma is removed here.
fn close(out: &mut Answer, bracket: u8) {
    out.remove_suffix(b',');
    out.put([bracket]);
}
