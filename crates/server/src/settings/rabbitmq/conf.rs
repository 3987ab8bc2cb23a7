//! The syntax of `rabbitmq.conf`: `key = value`, `#` comments, quotes, and `$(VARIABLE)`.

use std::path::Path;

use crate::Failure;
use crate::settings::read_text;

/// Each key with its value, and where it stands. No error quotes a line, which may hold a password.
pub(super) fn parse(path: &Path) -> Result<Vec<(String, String, String)>, Failure> {
    let text = read_text(path)?.replace("\r\n", "\n");
    let lines = text.split(['\n', '\r']).map(str::trim).zip(1..);
    let entry = |(line, number): (&str, usize)| {
        let origin = format!("{}, line {number}", path.display());
        let (key, value) = line
            .split_once('=')
            .filter(|(key, _)| !key.is_empty() && !key.contains('#'))
            .ok_or_else(|| format!("{origin}: expected `key = value`"))?;
        let key = key.trim();
        let value = unquote(value.trim()).and_then(|value| expand(&value));
        Ok((key.into(), value.map_err(|error| format!("{origin} ({key}): {error}"))?, origin))
    };
    lines.filter(|(line, _)| !line.is_empty() && !line.starts_with('#')).map(entry).collect()
}

/// Outside quotes, `#` begins a comment even in the middle of a word, as it does for RabbitMQ.
fn unquote(text: &str) -> Result<String, String> {
    let Some(quote) = text.chars().next().filter(|first| matches!(first, '\'' | '"')) else {
        return Ok(text.split('#').next().unwrap_or_default().trim_end().into());
    };
    let is_end = |rest: &str| rest.trim_start().chars().next().is_none_or(|next| next == '#');
    let quoted = &text[1..];
    let (end, _) = quoted
        .match_indices(quote)
        .find(|(at, _)| !quoted[..*at].ends_with('\\') && is_end(&quoted[at + 1..]))
        .ok_or("the value begins with a quote and does not end with one")?;
    Ok(quoted[..end].replace(&format!("\\{quote}"), &quote.to_string()))
}

fn expand(mut text: &str) -> Result<String, String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("$(")
        && let Some((name, after)) = rest.split_once(')')
    {
        let value = std::env::var(name.trim()).map_err(|_| format!("the variable {name} is not set"))?;
        expanded.extend([before, &value]);
        text = after;
    }
    Ok(expanded + text)
}
