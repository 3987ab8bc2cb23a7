//! The command line. A parameter that is left out takes its value from the scenario.

use std::path::PathBuf;
use std::time::Duration;

use clap::builder::{PossibleValuesParser, RangedU64ValueParser};
use clap::{Args, value_parser};
use leveret_client::amqp::long_string;
use leveret_codec::{FieldValue, ShortString};

use crate::scenario::SCENARIOS;

const MAX_BODY_BYTES: u64 = 512 << 20;
const MAX_COUNT: u64 = 1_000_000;
const MAX_SECONDS: f64 = 1e8;

/// The command line of `leveret bench`.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None)]
pub struct Options {
    /// A preset of the load parameters, which override it [default: work]
    #[arg(value_parser = PossibleValuesParser::new(SCENARIOS.iter().map(|scenario| scenario.name)))]
    pub(crate) scenario: Option<String>,
    /// Show the scenarios and their parameters
    #[arg(long)]
    pub(crate) list: bool,
    /// The broker to load; amqps:// for TLS
    #[arg(
        long,
        env = "LEVERET_BENCH_URL",
        hide_env_values = true,
        default_value = "amqp://guest:guest@127.0.0.1:5672"
    )]
    pub(crate) url: String,
    /// The authorities to trust for an amqps URL [default: the system's]
    #[arg(long, value_name = "FILE")]
    pub(crate) ca_file: Option<PathBuf>,
    /// Print the result as JSON
    #[arg(long)]
    pub(crate) json: bool,
    /// Call queues and exchanges leveret-bench-NAME-*, replacing any of that name [default: the scenario]
    #[arg(long, value_parser = name)]
    pub(crate) name: Option<String>,
    /// Fail when the broker makes no progress for this long
    #[arg(long, value_name = "SECONDS", default_value = "30", value_parser = positive_seconds)]
    pub(crate) timeout: Duration,
    /// Keep trying to reach the broker for this long, to time its restart with backlog-drain
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds)]
    pub(crate) connect_retry: Duration,
    #[command(flatten)]
    pub(crate) load: Load,
}

/// Switches take `=false`, to turn off what a scenario turns on.
#[derive(Args, Clone, Debug)]
#[command(about = None, long_about = None, next_help_heading = "Load")]
pub(crate) struct Load {
    /// Bytes in each body. Bodies under 12 bytes have no room for a number, and are only counted [default: 1024]
    #[arg(long, value_name = "BYTES", value_parser = count(0, MAX_BODY_BYTES))]
    pub(crate) size: Option<usize>,
    /// Publishing connections [default: 1]
    #[arg(long, value_name = "N", value_parser = count(1, u16::MAX.into()))]
    pub(crate) publishers: Option<usize>,
    /// Consuming connections, which share out the queues. With 0, confirms are timed instead [default: 1]
    #[arg(long, visible_alias = "connections", value_name = "N", value_parser = count(0, MAX_COUNT))]
    pub(crate) consumers: Option<usize>,
    /// Durable queues [default: 1]
    #[arg(long, value_name = "N", value_parser = count(1, MAX_COUNT))]
    pub(crate) queues: Option<usize>,
    /// Publish to an exchange of this type, such as direct, fanout, topic, headers or x-consistent-hash
    #[arg(long, value_name = "TYPE", value_parser = short_string)]
    pub(crate) exchange: Option<ShortString>,
    /// Bindings, each with a routing key that matches only it [default: one for each queue]
    #[arg(long, value_name = "N", value_parser = count(1, MAX_COUNT))]
    pub(crate) bindings: Option<usize>,
    /// Add or remove this many other bindings a second, during the traffic
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=MAX_COUNT as i64))]
    pub(crate) rebinds: Option<u32>,
    /// Pass each message through this many fanout exchanges first
    #[arg(long, value_name = "N", value_parser = count(0, 1000))]
    pub(crate) exchange_hops: Option<usize>,
    /// Publish persistent messages
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) persistent: Option<bool>,
    /// Use confirms, with at most this many outstanding for each publisher; 0 for no confirms
    #[arg(long, value_name = "N")]
    pub(crate) unconfirmed: Option<u64>,
    /// Publish in transactions of this many messages, instead of using confirms
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_COUNT))]
    #[arg(conflicts_with = "unconfirmed")]
    pub(crate) transaction: Option<u64>,
    /// For request-reply: requests that are sent together [default: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=MAX_COUNT))]
    pub(crate) requests: Option<u64>,
    /// Unacknowledged deliveries for each consumer; 0 for no limit [default: 0]
    #[arg(long, value_name = "N")]
    pub(crate) prefetch: Option<u16>,
    /// Consume without acknowledgements
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub(crate) auto_ack: Option<bool>,
    /// For backlog-drain: consume only the first of the queues
    #[arg(long)]
    pub(crate) first_queue: bool,
    /// Pull with basic.get instead of consuming
    #[arg(long)]
    pub(crate) get: bool,
    /// Reject each message instead of acknowledging it
    #[arg(long)]
    pub(crate) reject: bool,
    /// Requeue each message once, and count it when it comes back
    #[arg(long)]
    pub(crate) requeue: bool,
    /// Give the queues a dead-letter queue, and check that rejected messages reach it
    #[arg(long)]
    pub(crate) dead_letter: bool,
    /// Messages a second, from all publishers together; 0 for no limit
    #[arg(long, value_name = "N")]
    pub(crate) rate: Option<u32>,
    /// Stop after this many messages, with no warm-up unless one is given
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..1 << 39))]
    pub(crate) messages: Option<u64>,
    /// How long to measure [default: 3, or no limit with --messages]
    #[arg(long, value_name = "SECONDS", value_parser = positive_seconds)]
    pub(crate) duration: Option<Duration>,
    /// Stop measuring early when standard input ends
    #[arg(long)]
    pub(crate) until_eof: bool,
    /// How long to run before measuring [default: 1]
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    pub(crate) warm_up: Option<Duration>,
    /// Queue this many messages first, and hold the backlog there while measuring
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..1 << 39))]
    pub(crate) depth: Option<u64>,
    /// At most this many publishes in each write [default: as many as fit in 64 KiB]
    #[arg(long, value_name = "N", value_parser = count(1, MAX_COUNT))]
    pub(crate) publishes_per_write: Option<usize>,
    /// Add this many string headers to each message
    #[arg(long, value_name = "N", value_parser = count(0, 2000))]
    pub(crate) headers: Option<usize>,
    /// Spread messages over priorities 0 to N-1; the queues need --queue-arg x-max-priority=N
    #[arg(long, value_name = "N", value_parser = count(1, 256))]
    pub(crate) priorities: Option<usize>,
    /// Spread messages over this many values of the header `key`, for --queue-arg x-group-header=key
    #[arg(long, value_name = "N", value_parser = count(1, MAX_COUNT))]
    pub(crate) keys: Option<usize>,
    /// Give each message an id of its own
    #[arg(long)]
    pub(crate) message_ids: bool,
    /// The expiration property. A message that expires counts as lost
    #[arg(long, value_name = "MILLISECONDS")]
    pub(crate) expiration: Option<u64>,
    /// A message header; repeatable. A value is an integer, true, false or text, and quotes force text
    #[arg(long, value_name = "KEY=VALUE", value_parser = field)]
    pub(crate) header: Vec<Field>,
    /// An argument of queue.declare; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = field)]
    pub(crate) queue_arg: Vec<Field>,
    /// An argument of queue.bind; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = field)]
    pub(crate) binding_arg: Vec<Field>,
    /// An argument of basic.consume; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = field)]
    pub(crate) consumer_arg: Vec<Field>,
    /// An argument of exchange.declare; repeatable
    #[arg(long, value_name = "KEY=VALUE", value_parser = field)]
    pub(crate) exchange_arg: Vec<Field>,
}

pub(crate) type Field = (ShortString, FieldValue);

fn field(argument: &str) -> Result<Field, String> {
    let (key, value) = argument.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    let value = if let Ok(number) = value.parse() {
        FieldValue::LongLongInt(number)
    } else if let Ok(flag) = value.parse() {
        FieldValue::Boolean(flag)
    } else {
        long_string(value.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')).unwrap_or(value))
    };
    Ok((short_string(key)?, value))
}

fn short_string(argument: &str) -> Result<ShortString, String> {
    ShortString::try_new(argument).map_err(|error| error.to_string())
}

fn name(argument: &str) -> Result<String, &'static str> {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.".contains(&byte);
    let valid = (1..=100).contains(&argument.len()) && argument.bytes().all(allowed);
    valid.then(|| argument.to_owned()).ok_or("expected up to 100 letters, digits, dots, dashes or underscores")
}

fn count(least: u64, most: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..=most)
}

fn seconds(argument: &str) -> Result<Duration, &'static str> {
    let seconds = argument.parse().ok().filter(|seconds| (0.0..=MAX_SECONDS).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a number of seconds, such as 0.5")
}

fn positive_seconds(argument: &str) -> Result<Duration, &'static str> {
    Some(seconds(argument)?).filter(|time| !time.is_zero()).ok_or("expected more than 0 seconds")
}

impl Options {
    pub(crate) fn parse(arguments: &str) -> Result<Self, clap::Error> {
        let command = Self::augment_args(clap::Command::new("bench").no_binary_name(true));
        clap::FromArgMatches::from_arg_matches(&command.try_get_matches_from(arguments.split_whitespace())?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_takes_the_type_it_looks_like() {
        let value = |argument| field(argument).unwrap().1;
        assert_eq!(value("k=-5"), FieldValue::LongLongInt(-5));
        assert_eq!(value("k=true"), FieldValue::Boolean(true));
        assert_eq!(value("k=a=b"), long_string("a=b"));
        assert_eq!(value("k=\"5\""), long_string("5"));
        assert_eq!(value("k="), long_string(""));
    }

    #[test]
    fn bad_arguments_are_refused() {
        let long_key = format!("--header {}=1", "k".repeat(256));
        for arguments in ["nonesuch", "--header k", "--duration 0", "--warm-up nan", "--queues 0", &long_key] {
            assert!(Options::parse(arguments).is_err(), "{arguments}");
        }
    }
}
