//! What can go wrong in an evaluation. A missing header is routine, so nothing is put into words until someone asks.

use super::value::{Kind, Value};

pub(super) type Outcome<'a, T = Value<'a>> = Result<T, Fault<'a>>;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub(super) enum Fault<'a> {
    #[error("there is no field {0}")]
    NoField(Value<'a>),
    #[error("{0} has no fields")]
    NotAMap(Kind),
    #[error("the list has no element {0}")]
    NoElement(Value<'a>),
    #[error("{0} cannot be the key of a map, or is there twice")]
    BadKey(Value<'a>),
    #[error("{0} is neither true nor false")]
    NotABool(Value<'a>),
    #[error("`{0}` does not apply to {1}")]
    WrongOperand(&'static str, Kind),
    #[error("`{0}` does not apply to {1} and {2}")]
    WrongOperands(&'static str, Kind, Kind),
    #[error("{0} cannot be converted to {1}")]
    Conversion(Value<'a>, Kind),
    #[error("an integer overflows")]
    Overflow,
    #[error("an integer is divided by zero")]
    DivisionByZero,
    #[error("it takes more steps than are allowed")]
    TooCostly,
    #[error("the body is not JSON: {0}")]
    BodyNotJson(&'a str),
    #[error("the body is JSON, but has a value that cannot be read: {0}")]
    BodyUnreadable(&'a str),
    #[error("it reads a part of the body that has too many values or levels")]
    BodyTooLarge,
    #[error("this version cannot use the stored binding, so publishes are nacked")]
    Unusable,
}

impl Fault<'_> {
    /// Whether the fault is ours, and says nothing about the message.
    pub(super) fn is_a_limit(self) -> bool {
        matches!(self, Self::TooCostly | Self::BodyTooLarge | Self::BodyUnreadable(_) | Self::Unusable)
    }
}
