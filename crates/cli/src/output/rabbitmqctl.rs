//! The result of a command of `ctl`, and how it is printed in rabbitmqctl's forms.

use serde_json::{Value, json};

use super::table::{self, Layout};
use super::{compact_json, join, printable};

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub(crate) enum Format {
    /// Cells separated by tabs
    Table,
    /// Aligned columns
    PrettyTable,
    Json,
    Csv,
}

pub(crate) enum Output {
    Nothing,
    /// Says that all is well, unless the caller wants quiet.
    Success(String),
    Document {
        text: String,
        json: Value,
    },
    Table {
        headers: Vec<String>,
        rows: Vec<Vec<Value>>,
    },
    /// Something whose JSON has another shape.
    WithJson(Box<Self>, Value),
}

/// Columns that hold a JSON document, which rabbitmqctl gives as a string even in JSON.
const DOCUMENTS: [&str; 3] = ["definition", "limits", "value"];

struct Column<'a> {
    header: &'a str,
    /// The keys that lead to its value, separated by dots.
    path: &'a str,
}

impl<'a> Column<'a> {
    fn parse(column: &'a str) -> Self {
        let (header, path) = column.split_once('=').unwrap_or((column, column));
        Self { header, path }
    }

    fn cell(&self, object: &Value) -> Value {
        match self.path.split('.').fold(object, |value, key| &value[key]) {
            document if DOCUMENTS.contains(&self.header) => compact_json(document).into(),
            Value::Null => "".into(),
            other => other.clone(),
        }
    }
}

impl Output {
    /// A column is a field's name, or `header=path.to.field`.
    pub(crate) fn table(objects: &[Value], columns: &[&str]) -> Self {
        let columns = Vec::from_iter(columns.iter().copied().map(Column::parse));
        Self::Table {
            headers: columns.iter().map(|column| column.header.into()).collect(),
            rows: objects.iter().map(|object| columns.iter().map(|column| column.cell(object)).collect()).collect(),
        }
    }

    pub(crate) fn value(json: Value) -> Self {
        Self::Document { text: cell_text(&json), json }
    }

    pub(crate) fn with_json(self, json: Value) -> Self {
        Self::WithJson(Box::new(self), json)
    }

    pub(crate) fn render(self, format: Format, has_headers: bool, is_quiet: bool) -> String {
        match (self, format) {
            (Self::Nothing, _) => String::new(),
            (Self::Success(message), Format::Json) => {
                compact_json(&json!({ "result": "ok", "message": message })) + "\n"
            }
            (Self::Success(_), _) if is_quiet => String::new(),
            (Self::Document { json, .. } | Self::WithJson(_, json), Format::Json) => compact_json(&json) + "\n",
            (Self::WithJson(output, _), _) => output.render(format, has_headers, is_quiet),
            (Self::Success(text) | Self::Document { text, .. }, _) => {
                text.lines().map(|line| printable(line) + "\n").collect()
            }
            (Self::Table { headers, rows }, Format::Json) => {
                let field = |(header, cell): (&String, &Value)| {
                    format!("{}:{}", compact_json(&json!(header)), compact_json(&cell_json(cell)))
                };
                let object = |row: &Vec<_>| format!("{{{}}}", join(headers.iter().zip(row).map(field), ","));
                format!("[\n{}\n]\n", join(rows.iter().map(object), "\n,"))
            }
            (Self::Table { headers, rows }, _) => {
                let headers = (has_headers && !rows.is_empty()).then_some(headers);
                let rows = rows.iter().map(|row| row.iter().map(cell_text).collect());
                let layout = match format {
                    Format::Csv => Layout::Csv,
                    Format::PrettyTable => Layout::Aligned { indent: "" },
                    Format::Table | Format::Json => Layout::Tabs,
                };
                table::render(&Vec::from_iter(headers.into_iter().chain(rows)), layout)
            }
        }
    }
}

pub(crate) fn cell_text(cell: &Value) -> String {
    match cell {
        Value::Null => String::new(),
        Value::String(text) => printable(text),
        Value::Array(items) => format!("[{}]", join(items.iter().map(cell_text), ", ")),
        Value::Object(_) => printable(&erlang_term(cell)),
        other => other.to_string(),
    }
}

fn erlang_term(value: &Value) -> String {
    let pair = |(key, value): (&String, _)| format!("{{{},{}}}", json!(key), erlang_term(value));
    value.as_object().map_or_else(|| value.to_string(), |fields| format!("[{}]", join(fields.iter().map(pair), ",")))
}

/// A table of arguments is a list of name, type and value.
fn cell_json(cell: &Value) -> Value {
    let Value::Object(fields) = cell else { return cell.clone() };
    let kind = |value: &Value| match value {
        Value::Null => "void",
        Value::Bool(_) => "bool",
        Value::Number(number) if number.is_f64() => "double",
        Value::Number(_) => "long",
        Value::String(_) => "longstr",
        Value::Array(_) => "array",
        Value::Object(_) => "table",
    };
    fields.iter().map(|(name, value)| json!([name, kind(value), cell_json(value)])).collect()
}
