//! What a command prints, in rabbitmqctl's forms.

use std::io::{ErrorKind, Write};

use serde_json::{Value, json};

use super::call::Problem;
use crate::commands::text::{self, printable};

#[derive(Clone, Copy, clap::ValueEnum)]
#[value(rename_all = "snake_case")]
pub(super) enum Format {
    /// Cells separated by tabs
    Table,
    /// Aligned columns
    PrettyTable,
    Json,
    Csv,
}

pub(super) enum Output {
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

impl Output {
    /// A column is a field's name, or `header=path.to.field`.
    pub(super) fn table(objects: &[Value], columns: &[&str]) -> Self {
        let columns: Vec<_> = columns.iter().map(|column| column.split_once('=').unwrap_or((column, column))).collect();
        let cell = |object: &Value, (header, path): &(&str, &str)| match path
            .split('.')
            .fold(object, |value, key| &value[key])
        {
            document if DOCUMENTS.contains(header) => text::json(document).into(),
            Value::Null => "".into(),
            other => other.clone(),
        };
        Self::Table {
            headers: columns.iter().map(|(header, _)| header.to_string()).collect(),
            rows: objects.iter().map(|object| columns.iter().map(|column| cell(object, column)).collect()).collect(),
        }
    }

    pub(super) fn value(json: Value) -> Self {
        Self::Document { text: cell_text(&json), json }
    }

    pub(super) fn with_json(self, json: Value) -> Self {
        Self::WithJson(Box::new(self), json)
    }

    pub(super) fn render(self, format: Format, has_headers: bool, is_quiet: bool) -> String {
        match (self, format) {
            (Self::Nothing, _) => String::new(),
            (Self::Success(message), Format::Json) => text::json(&json!({ "result": "ok", "message": message })) + "\n",
            (Self::Success(_), _) if is_quiet => String::new(),
            (Self::Document { json, .. } | Self::WithJson(_, json), Format::Json) => text::json(&json) + "\n",
            (Self::WithJson(output, _), _) => output.render(format, has_headers, is_quiet),
            (Self::Success(text) | Self::Document { text, .. }, _) => {
                text.lines().map(|line| printable(line) + "\n").collect()
            }
            (Self::Table { headers, rows }, Format::Json) => {
                let field = |(header, cell): (&String, &Value)| {
                    format!("{}:{}", text::json(&json!(header)), text::json(&cell_json(cell)))
                };
                let object = |row: &Vec<_>| format!("{{{}}}", join(headers.iter().zip(row).map(field), ","));
                format!("[\n{}\n]\n", join(rows.iter().map(object), "\n,"))
            }
            (Self::Table { headers, rows }, _) => {
                let headers = (has_headers && !rows.is_empty()).then_some(headers);
                let rows = rows.iter().map(|row| row.iter().map(cell_text).collect());
                lines(headers.into_iter().chain(rows).collect(), format)
            }
        }
    }
}

pub(super) fn join(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    Vec::from_iter(parts).join(separator)
}

fn lines(rows: Vec<Vec<String>>, format: Format) -> String {
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: Vec<_> = (0..rows.first().map_or(0, Vec::len)).map(width).collect();
    let pad = |(cell, width): (&String, &usize)| cell.clone() + &" ".repeat(width - cell.chars().count());
    let line = |row: &Vec<String>| match format {
        Format::Csv => join(row.iter().map(|cell| text::csv_cell(cell)), ","),
        Format::PrettyTable => join(row.iter().zip(&widths).map(pad), "  ").trim_end().into(),
        _ => row.join("\t"),
    };
    rows.iter().map(|row| line(row) + "\n").collect()
}

pub(super) fn cell_text(cell: &Value) -> String {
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

/// Returns whether anyone still reads. A reader that has seen enough, such as `head`, is no failure.
pub(super) fn print(text: &str) -> Result<bool, Problem> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        Err(error) => Err(Problem::failed(format!("cannot write: {error}"))),
    }
}
