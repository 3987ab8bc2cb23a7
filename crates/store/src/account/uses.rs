//! What memory is used for, and the rule that bounds each use.

/// What a [`Charge`](super::Charge) is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MemoryUse {
    /// Messages in logs that have no consumer, which includes spools.
    Backlogs,
    /// Messages in logs that have one.
    Queues,
    /// Bodies on their way to the journal.
    Journal,
    /// Deliveries and replies on their way to clients.
    Deliveries,
    /// Large messages that are arriving from a client, or being read from disk.
    LargeMessages,
    /// What connections have read and not yet handled.
    Input,
    /// Large frames that connections are completing while input is short of memory.
    Frames,
    /// What stream readers have read from disk ahead of need.
    ReadAhead,
    /// The publishes of open transactions.
    Transactions,
    /// AMQP connections that have not opened a vhost yet.
    Handshakes,
    /// The buffers of HTTP connections.
    HttpConnections,
    /// Those of connections to the metrics port, which others must not crowd out.
    MetricsConnections,
    /// The bodies of HTTP requests.
    HttpRequests,
    /// What handling those takes, and large answers.
    HttpWork,
    /// The working memory of Argon2.
    Passwords,
    /// Large bodies that have been parsed for filters.
    Filters,
    /// The records of messages that are unacknowledged, or waiting for a retry.
    Unacked,
    /// Those of messages that have been requeued, or are waiting for their key's turn.
    SetAside,
    /// The ids that deduplication remembers.
    Deduplication,
    /// Queues, exchanges and bindings.
    Definitions,
    /// Connections, channels and consumers.
    Connections,
}

/// When a use has room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Rule {
    /// These drain without any client's help, if need be to disk. So they can share one limit, and wait for each other.
    InTransit,
    /// It has this part of the memory to itself, because a client decides how long it lasts.
    OneIn(usize),
    /// Likewise, but it can last for hours and cannot move to disk. So its part shrinks when others like it take much.
    Kept(usize),
    /// These stay until they are deleted, so nothing waits for them. More is refused once they take this many percent
    /// between them.
    Lasting(usize),
}

impl MemoryUse {
    /// Each with its name in the API and in errors.
    pub const ALL: [(Self, &'static str); 21] = [
        (Self::Backlogs, "backlogs"),
        (Self::Queues, "queues"),
        (Self::Journal, "journal"),
        (Self::Deliveries, "deliveries"),
        (Self::LargeMessages, "large_messages"),
        (Self::Input, "input"),
        (Self::Frames, "frames"),
        (Self::ReadAhead, "read_ahead"),
        (Self::Transactions, "transactions"),
        (Self::Handshakes, "handshakes"),
        (Self::HttpConnections, "http_connections"),
        (Self::MetricsConnections, "metrics_connections"),
        (Self::HttpRequests, "http_requests"),
        (Self::HttpWork, "http_work"),
        (Self::Passwords, "passwords"),
        (Self::Filters, "filters"),
        (Self::Unacked, "unacked"),
        (Self::SetAside, "set_aside"),
        (Self::Deduplication, "deduplication"),
        (Self::Definitions, "definitions"),
        (Self::Connections, "connections"),
    ];

    /// As in [`Self::ALL`].
    pub fn name(self) -> &'static str {
        Self::ALL[self as usize].1
    }

    /// Whether it is refused when memory is nearly gone. A connection is not, because it may be a consumer's.
    pub(super) fn can_be_refused(self) -> bool {
        matches!(self, Self::HttpRequests | Self::HttpWork | Self::Definitions)
    }

    #[inline]
    pub(super) const fn rule(self) -> Rule {
        match self {
            Self::Backlogs | Self::Queues | Self::Journal | Self::Deliveries | Self::LargeMessages => Rule::InTransit,
            Self::Deduplication => Rule::Kept(4),
            Self::Unacked => Rule::Kept(8),
            Self::SetAside => Rule::Kept(16),
            Self::HttpWork => Rule::OneIn(4),
            Self::HttpRequests | Self::Passwords | Self::Filters => Rule::OneIn(8),
            Self::Handshakes | Self::HttpConnections => Rule::OneIn(12),
            Self::Input | Self::Frames => Rule::OneIn(32),
            Self::ReadAhead | Self::Transactions | Self::MetricsConnections => Rule::OneIn(64),
            // A client can still connect when the definitions have taken all that they may.
            Self::Definitions => Rule::Lasting(35),
            Self::Connections => Rule::Lasting(40),
        }
    }
}
