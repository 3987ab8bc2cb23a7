//! Answers made of rows: filtering by name, sorting, pages and `columns`.

use std::borrow::Cow;
use std::cmp::Ordering;
use std::time::{Duration, Instant};

use leveret_core::model::pattern::Pattern;
use serde_json::Value;

use super::row::{Columns, Row};
use crate::http::{Answer, Call, Error, Reply, Result};

const DEFAULT_PAGE_SIZE: usize = 100;
const MOST_PAGE_SIZE: usize = 500;
const MOST_MATCHING_TIME: Duration = Duration::from_secs(1);

impl Call {
    fn columns(&self) -> Columns {
        Columns::parse(self.query("columns").unwrap_or_default())
    }

    /// Answers with one object.
    pub(crate) fn one(&self, fill: impl FnOnce(&mut Row<'_>)) -> Result<Reply> {
        let mut out = Answer::new(self.account());
        Row::write(&mut out, &self.columns(), 1, fill);
        Ok(Reply::json_bytes(out.finish()?))
    }

    /// Answers with every item, and ignores any filter, order or page in the query.
    pub(crate) fn all<T>(&self, items: &[T], fill: impl Fn(&T, &mut Row<'_>)) -> Result<Reply> {
        let mut out = Answer::new(self.account());
        Row::write_all(&mut out, &self.columns(), items, fill);
        Ok(Reply::json_bytes(out.finish()?))
    }

    /// `items` are in their default order. Only those on the page are written, unless they are sorted by a field other
    /// than the name; then that one field is written for the rest.
    pub(crate) fn list<T>(
        &self,
        items: impl IntoIterator<Item = T>,
        name: impl Fn(&T) -> Cow<'_, str>,
        fill: impl Fn(&T, &mut Row<'_>),
    ) -> Result<Reply> {
        let mut items = Vec::from_iter(items);
        let total_count = items.len();
        let page = self.page()?;
        match self.query("name") {
            Some(regex) if self.flag("use_regex") => {
                let pattern = Pattern::new(&format!("(*UTF8)(*UCP)(?i){regex}"))?;
                let deadline = Instant::now() + MOST_MATCHING_TIME;
                items.retain(|item| Instant::now() < deadline && pattern.matches(&*name(item)));
                if Instant::now() >= deadline {
                    return Err(Error::bad_request("the pattern in `name` takes over a second to match: simplify it"));
                }
            }
            Some(part) => {
                let part = part.to_lowercase();
                items.retain(|item| name(item).to_lowercase().contains(&part));
            }
            None => {}
        }
        let mut items: Vec<&T> = items.iter().collect();
        match self.query("sort") {
            Some("name") => items.sort_by_cached_key(|item| name(item)),
            Some(path) => {
                let columns = Columns::parse(path);
                items.sort_by_cached_key(|item| SortKey::of(self, path, &columns, total_count, &|row| fill(item, row)));
            }
            None => {}
        }
        if self.flag("sort_reverse") {
            items.reverse();
        }

        let mut out = Answer::new(self.account());
        let columns = self.columns();
        let Some((page, page_size)) = page else {
            Row::write_all(&mut out, &columns, items, fill);
            return Ok(Reply::json_bytes(out.finish()?));
        };
        let Some(shown) = items.chunks(page_size).nth(page - 1).or((page == 1).then_some(&[])) else {
            let reason = format!("page {page} is past the end: there are {} items", items.len());
            return Err(Error::bad_request(reason).called("page_out_of_range"));
        };
        Row::write(&mut out, &Columns::default(), 1, |row| {
            row.put("page", page)
                .put("page_size", page_size)
                .put("page_count", items.len().div_ceil(page_size))
                .put("item_count", shown.len())
                .put("filtered_count", items.len())
                .put("total_count", total_count)
                .page(&columns, shown, |item, row| fill(item, row));
        });
        Ok(Reply::json_bytes(out.finish()?))
    }

    /// The number and size of the page that is asked for.
    fn page(&self) -> Result<Option<(usize, usize)>> {
        let Some(page) = self.query("page") else { return Ok(None) };
        match (page.parse(), self.query("page_size").map_or(Ok(DEFAULT_PAGE_SIZE), str::parse)) {
            (Ok(page @ 1..), Ok(size @ 1..=MOST_PAGE_SIZE)) => Ok(Some((page, size))),
            (Err(_), _) | (_, Err(_)) => Err(Error::bad_request("page and page_size must be whole numbers")),
            _ => Err(Error::bad_request(format!("page must be 1 or more, and page_size from 1 to {MOST_PAGE_SIZE}"))
                .called("invalid_pagination_parameters")),
        }
    }
}

/// Numbers sort before text. A missing field counts as zero, since figures that are zero are often left out.
struct SortKey {
    text: Option<String>,
    number: f64,
}

impl SortKey {
    fn of(call: &Call, path: &str, columns: &Columns, list_len: usize, fill: &dyn Fn(&mut Row<'_>)) -> Self {
        let mut out = Answer::new(call.account());
        Row::write(&mut out, columns, list_len, fill);
        let row: Value = serde_json::from_slice(out.as_ref()).unwrap_or_default();
        match Columns::steps(path).fold(&row, |value, step| &value[step]) {
            Value::Null => Self { text: None, number: 0.0 },
            Value::Number(number) => Self { text: None, number: number.as_f64().unwrap_or_default() },
            Value::String(text) => Self { text: Some(text.clone()), number: 0.0 },
            other => Self { text: Some(other.to_string()), number: 0.0 },
        }
    }
}

impl Ord for SortKey {
    fn cmp(&self, other: &Self) -> Ordering {
        self.text.cmp(&other.text).then(self.number.total_cmp(&other.number))
    }
}

impl PartialOrd for SortKey {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for SortKey {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for SortKey {}
