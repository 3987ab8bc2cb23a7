//! The AMQP 0-9-1 wire format.
//!
//! What every message passes through (publish, deliver, content and settlements) is parsed in place and allocates
//! nothing. Control methods are rare and many, and go through `amq-protocol`.

#![warn(missing_docs)]

pub mod encode;
mod error;
mod frame;
mod framed;
mod method;
mod properties;
mod reader;
mod table;

pub use amq_protocol::protocol::{self as methods, AMQPClass as Control};
pub use amq_protocol::types::{AMQPValue as FieldValue, FieldArray, FieldTable, LongString, ShortString};
pub use error::{Exception, MethodId, ReplyCode};
pub use frame::{FRAME_MIN_BYTES, FRAME_OVERHEAD_BYTES, Frame, FrameKind, PROTOCOL_HEADER};
pub use framed::{FrameCodec, OwnedFrame, TransportError};
pub use method::{Deliver, Method, Publish, Settle, Verdict};
pub use properties::{ContentHeader, Properties};
pub use table::{MAX_NESTING, Table, TableWriter, Value, decode_field_table, encode_field_table};
