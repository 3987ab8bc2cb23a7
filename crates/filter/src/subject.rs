//! A message as its filters see it: what one of them has decoded, the others reuse.

use std::cell::{Cell, OnceCell};

use bumpalo::Bump;
use leveret_codec::{Properties, Table};

use super::fault::Outcome;
use super::json;

/// A step is one operation, one element, or a few dozen bytes of text.
const MAX_STEPS: usize = 100_000;
/// What all the filters that one message meets may take between them, beyond what each is assured of.
const SHARED_STEPS: usize = 2_000_000;
/// So that costly filters cannot make someone else's ordinary one fail.
const ASSURED_STEPS: usize = 1_000;
/// A larger body allows one more step for this many bytes, which is enough to search it twice.
const BODY_BYTES_PER_STEP: usize = 16;

/// All that a filter can see of a message.
#[derive(Clone, Copy, Debug)]
pub struct MessageView<'a> {
    /// The one that it was published with.
    pub routing_key: &'a [u8],
    /// As they are on the wire, headers included.
    pub properties: &'a [u8],
    /// It is read as JSON, and only if the filter mentions it.
    pub body: &'a [u8],
}

/// A message, with what has been decoded of it and the steps that its filters have left.
pub struct Subject<'a> {
    pub(super) message: MessageView<'a>,
    /// Holds the parsed body. An arena allocates nothing until it is used.
    arena: &'a Bump,
    headers: OnceCell<Table<'a>>,
    body: OnceCell<Outcome<'a>>,
    shared_steps: Cell<usize>,
    steps_taken: Cell<usize>,
}

impl<'a> Subject<'a> {
    /// Decodes and allocates nothing yet.
    #[inline]
    pub fn new(message: MessageView<'a>, arena: &'a Bump) -> Self {
        let shared_steps = SHARED_STEPS + message.body.len() / BODY_BYTES_PER_STEP;
        Self {
            message,
            arena,
            headers: OnceCell::new(),
            body: OnceCell::new(),
            shared_steps: shared_steps.into(),
            steps_taken: 0.into(),
        }
    }

    /// Empty if the message has none.
    #[inline]
    pub fn headers(&self) -> Table<'a> {
        let read = || Properties::read(self.message.properties)?.headers;
        *self.headers.get_or_init(|| read().unwrap_or_default())
    }

    /// The steps that its filters have taken since the last call. Parsing the body counts as a step for each byte.
    #[inline]
    pub fn take_steps(&self) -> usize {
        self.steps_taken.take()
    }

    /// The size of the body.
    #[inline]
    pub fn body_bytes(&self) -> usize {
        self.message.body.len()
    }

    /// The most memory that parsing the body can take.
    pub fn parsing_bytes(&self) -> usize {
        json::most_memory_bytes(self.body_bytes())
    }

    pub(super) fn body(&self) -> Outcome<'a> {
        *self.body.get_or_init(|| {
            self.steps_taken.update(|steps| steps + self.body_bytes());
            json::parse(self.message.body, self.arena)
        })
    }

    /// How many steps the next filter may take.
    pub(super) fn allowance(&self) -> usize {
        (MAX_STEPS + self.message.body.len() / BODY_BYTES_PER_STEP).min(ASSURED_STEPS + self.shared_steps.get())
    }

    pub(super) fn record_steps(&self, taken: usize) {
        self.steps_taken.update(|steps| steps + taken);
        self.shared_steps.update(|shared| shared.saturating_sub(taken.saturating_sub(ASSURED_STEPS)));
    }
}
