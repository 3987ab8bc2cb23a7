//! Makes text safe to print. Clients choose names, and a name must not be able to command the operator's terminal.

use serde_json::Value;

/// Whether a character commands a terminal, breaks a line, reorders the text around it, or hides in it.
/// The joiners U+200C and U+200D are left out, as scripts and emoji are spelt with them.
fn needs_escape(character: char) -> bool {
    let is_bidirectional =
        matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{206f}');
    let is_line_break = matches!(character, '\u{2028}' | '\u{2029}');
    let is_invisible = matches!(
        character,
        '\u{200b}' | '\u{2060}'..='\u{2064}' | '\u{feff}' | '\u{fff9}'..='\u{fffb}' | '\u{e0000}'..='\u{e007f}'
    );
    character.is_control() || is_bidirectional || is_line_break || is_invisible
}

/// `text` with escapes such as `\n` and `\u{202e}`, so that a name cannot add a cell or a row, or pass for another.
pub(crate) fn printable(text: &str) -> String {
    let mut printable = String::with_capacity(text.len());
    for character in text.chars() {
        if needs_escape(character) {
            printable.extend(character.escape_default());
        } else {
            printable.push(character);
        }
    }
    printable
}

/// One line of JSON that is safe to print, and reads back as `value`.
pub(crate) fn compact_json(value: &Value) -> String {
    escape_json(&value.to_string())
}

/// Like [`compact_json`], but indented.
pub(crate) fn pretty_json(value: &Value) -> String {
    escape_json(&format!("{value:#}"))
}

/// JSON has escaped the controls below U+0020 in its strings already. The rest can occur only in strings.
fn escape_json(document: &str) -> String {
    let mut escaped = String::with_capacity(document.len());
    for character in document.chars() {
        if character >= ' ' && needs_escape(character) {
            for unit in character.encode_utf16(&mut [0; 2]) {
                escaped += &format!("\\u{unit:04x}");
            }
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// A quoted cell of CSV. An apostrophe goes before whatever a spreadsheet would run as a formula.
pub(super) fn csv_cell(text: &str) -> String {
    let text = printable(text);
    let is_negative_integer = text.starts_with('-') && text.parse::<i64>().is_ok();
    let is_formula = text.trim_start().starts_with(['=', '+', '-', '@']) && !is_negative_integer;
    format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOSTILE: &str = "a\u{9b}2J\u{202e}b\u{2028}\u{e0041}\x1b\n";

    #[test]
    fn json_is_escaped_and_reads_back_the_same() {
        let value = serde_json::json!({ HOSTILE: [HOSTILE] });
        for document in [compact_json(&value), pretty_json(&value)] {
            assert!(document.is_ascii() && !document.contains('\x1b'), "{document:?}");
            assert_eq!(serde_json::from_str::<Value>(&document).unwrap(), value);
        }
    }

    #[test]
    fn only_what_is_not_plain_text_is_escaped() {
        assert_eq!(printable(HOSTILE), r"a\u{9b}2J\u{202e}b\u{2028}\u{e0041}\u{1b}\n");
        let ordinary = "café 注文 שלום می\u{200c}خواهم";
        assert_eq!(printable(ordinary), ordinary);
    }

    #[test]
    fn no_cell_is_a_formula() {
        for formula in ["=1+1", "+1", "-1+A1", "@SUM(A1)", " =1"] {
            assert_eq!(csv_cell(formula), format!("\"'{formula}\""));
        }
        assert_eq!(csv_cell("-1"), "\"-1\"");
        assert_eq!(csv_cell("\t=\"a\""), r#""\t=""a""""#);
    }
}
