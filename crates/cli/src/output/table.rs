//! Rows of cells, as lines.

use super::escape::csv_cell;
use super::{join, printable, say, write_escaped};
use crate::Failure;

/// How the cells of a row are set apart.
#[derive(Clone, Copy)]
pub(super) enum Layout<'a> {
    Tabs,
    Csv,
    /// Each column is as wide as its widest cell.
    Aligned {
        indent: &'a str,
    },
}

/// A line for each row. The rows have the same length, and their cells are printable.
pub(super) fn render(rows: &[Vec<String>], layout: Layout<'_>) -> String {
    let column_width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths = Vec::from_iter((0..rows.first().map_or(0, Vec::len)).map(column_width));
    let line = |row: &Vec<String>| match layout {
        Layout::Tabs => row.join("\t"),
        Layout::Csv => join(row.iter().map(|cell| csv_cell(cell)), ","),
        Layout::Aligned { indent } => {
            let cells = row.iter().zip(&widths).map(|(cell, width)| padded(cell, *width));
            format!("{indent}{}", join(cells, "  ")).trim_end().into()
        }
    };
    rows.iter().map(|row| line(row) + "\n").collect()
}

/// A width in `format!` cannot exceed 65,535, and a cell may hold a whole message body.
fn padded(cell: &str, width: usize) -> String {
    format!("{cell}{}", " ".repeat(width - cell.chars().count()))
}

/// Prints rows with their columns aligned.
pub(crate) fn table<const N: usize>(indent: &str, rows: impl IntoIterator<Item = [String; N]>) -> Result<(), Failure> {
    let rows = Vec::from_iter(rows.into_iter().map(|row| row.iter().map(|cell| printable(cell)).collect()));
    Ok(write_escaped(&render(&rows, Layout::Aligned { indent }))?)
}

/// Prints a table under a title, unless it has no rows.
pub(crate) fn section<const N: usize>(title: &str, rows: impl IntoIterator<Item = [String; N]>) -> Result<(), Failure> {
    let mut rows = rows.into_iter().peekable();
    if rows.peek().is_none() {
        return Ok(());
    }
    say("")?;
    say(title)?;
    table("  ", rows)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_layout_sets_cells_apart_in_its_own_way() {
        let rows = [["café", "1"], ["q", ""]].map(|row| row.map(String::from).to_vec());
        assert_eq!(render(&rows, Layout::Tabs), "café\t1\nq\t\n");
        assert_eq!(render(&rows, Layout::Csv), "\"café\",\"1\"\n\"q\",\"\"\n");
        assert_eq!(render(&rows, Layout::Aligned { indent: " " }), " café  1\n q\n");
        assert_eq!(render(&[], Layout::Aligned { indent: " " }), "");
    }
}
