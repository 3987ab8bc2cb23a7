//! The keys for the log. It has one level and one format, wherever it goes.

use leveret_config::{Entry, Source};
use tracing::level_filters::LevelFilter;

use crate::Failure;
use crate::settings::{LEVELS, Log, LogFormat, Period, Settings, override_option, override_with};

/// Filters of an earlier logger, which `log.file.level` still takes.
const FILTERS: [(&str, LevelFilter); 4] = [
    ("=debug", LevelFilter::DEBUG),
    ("!=info", LevelFilter::INFO),
    ("<=notice", LevelFilter::INFO),
    ("<warning", LevelFilter::INFO),
];
const FORMATS: [(&str, LogFormat); 2] = [("plaintext", LogFormat::Text), ("json", LogFormat::Json)];

pub(super) fn apply(source: &mut Source, settings: &mut Settings) -> Result<(), Failure> {
    let log = &mut settings.log;
    override_with(&mut log.wants_console, source.flag("log.console")?);
    override_with(
        &mut log.uses_standard_error,
        source.choice("log.console.stdio", &[("stdout", false), ("stderr", true)])?,
    );
    override_with(&mut log.uses_colours, source.flag("log.console.use_colors")?);
    file(source, log)?;

    // Where the outputs differ, a level or format that is set for one of them wins in this order.
    let outputs = if log.wants_console { ["console", "file"] } else { ["file", "console"] };
    let mut levels = Vec::new();
    let mut formats = Vec::new();
    for output in outputs {
        let level = source.choice(&format!("log.{output}.level"), &[&LEVELS[..], &FILTERS].concat())?;
        // The level `none` of the second output must not silence the first.
        levels.extend(level.filter(|level| *level != LevelFilter::OFF || output == outputs[0]));
        formats.extend(source.choice(&format!("log.{output}.formatter"), &FORMATS)?);
    }
    // Nor must the first output's silence the second, so `none` counts only if no other level is set.
    levels.sort_by_key(|level| *level == LevelFilter::OFF);
    levels.extend(source.choice("log.default.level", &LEVELS)?);
    override_with(&mut log.level, levels.first().copied());
    override_with(&mut log.format, formats.first().copied());
    override_option(&mut log.connection_level, source.choice("log.connection.level", &LEVELS)?);
    override_option(&mut log.channel_level, source.choice("log.channel.level", &LEVELS)?);
    Ok(())
}

fn file(source: &mut Source, log: &mut Log) -> Result<(), Failure> {
    override_option(&mut log.folder, source.parse("log.dir")?);
    if let Some(entry) = source.take("log.file") {
        log.forbids_file = entry.value == "false";
        log.file = Some(entry.parse()?);
    }
    let rotation = &mut log.rotation;
    let size = source.parse::<u64>("log.file.rotation.size")?;
    override_with(&mut rotation.size_bytes, size.map(|bytes| (bytes > 0).then_some(bytes)));
    override_with(&mut rotation.period, source.read("log.file.rotation.date", period)?);
    override_with(&mut rotation.count, source.parse("log.file.rotation.count")?);
    Ok(())
}

/// From a schedule such as `$D0` or `$W0D23`. The time within the period is not kept.
fn period(entry: &Entry) -> Result<Option<Period>, Failure> {
    match entry.value.get(..2) {
        None => Ok(None),
        Some("$H") => Ok(Some(Period::Hour)),
        Some("$D") => Ok(Some(Period::Day)),
        Some("$W") => Ok(Some(Period::Week)),
        Some("$M") => Ok(Some(Period::Month)),
        Some(_) => Err(entry.error("expected a schedule such as $D0")),
    }
}
