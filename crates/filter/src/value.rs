//! Values, which borrow from the message, the expression or an arena, and so cost nothing to copy.

use std::fmt;

use leveret_codec::{Properties, Table, Value as Field};

#[derive(Clone, Copy, Debug)]
pub(super) enum Value<'a> {
    Null,
    Bool(bool),
    Int(i64),
    Uint(u64),
    Double(f64),
    /// UTF-8, unless a publisher sent something else.
    String(&'a [u8]),
    Bytes(&'a [u8]),
    List(List<'a>),
    Map(Map<'a>),
    /// A list or map of the body that was too large to keep. Using it is a fault.
    Skipped,
}

#[derive(Clone, Copy, Debug)]
pub(super) enum List<'a> {
    Values(&'a [Value<'a>]),
    /// An AMQP array, read in place.
    Encoded(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Map<'a> {
    Entries(&'a [(Value<'a>, Value<'a>)]),
    Table(Table<'a>),
    /// As on the wire.
    Properties(&'a [u8]),
}

impl<'a> From<Field<'a>> for Value<'a> {
    #[inline]
    fn from(field: Field<'a>) -> Self {
        match field {
            Field::Void => Self::Null,
            Field::Boolean(flag) => Self::Bool(flag),
            Field::Integer(number) => Self::Int(number),
            Field::Float(number) => Self::Double(number),
            Field::Decimal { scale, digits } => Self::Double(f64::from(digits) / 10f64.powi(scale.into())),
            Field::Timestamp(seconds) => Self::whole(seconds),
            Field::String(text) => Self::String(text),
            Field::Bytes(bytes) => Self::Bytes(bytes),
            Field::Array(elements) => Self::List(List::Encoded(elements)),
            Field::Table(table) => Self::Map(Map::Table(table)),
        }
    }
}

impl Value<'_> {
    /// An `int` if it fits.
    pub(super) fn whole(number: u64) -> Self {
        number.try_into().map_or(Self::Uint(number), Self::Int)
    }

    pub(super) fn as_integer(self) -> Option<i128> {
        match self {
            Self::Int(number) => Some(number.into()),
            Self::Uint(number) => Some(number.into()),
            _ => None,
        }
    }

    pub(super) fn as_double(self) -> Option<f64> {
        if let Self::Double(number) = self { Some(number) } else { self.as_integer().map(|number| number as f64) }
    }

    pub(super) fn kind(self) -> Kind {
        match self {
            Self::Null => Kind::Null,
            Self::Bool(_) => Kind::Bool,
            Self::Int(_) => Kind::Int,
            Self::Uint(_) => Kind::Uint,
            Self::Double(_) => Kind::Double,
            Self::String(_) => Kind::String,
            Self::Bytes(_) => Kind::Bytes,
            Self::List(_) | Self::Skipped => Kind::List,
            Self::Map(_) => Kind::Map,
        }
    }
}

impl<'a> List<'a> {
    pub(super) fn iter(self) -> impl Iterator<Item = Value<'a>> {
        let (values, encoded): (&[_], &[_]) = match self {
            Self::Values(values) => (values, &[]),
            Self::Encoded(encoded) => (&[], encoded),
        };
        values.iter().copied().chain(Field::Array(encoded).elements().map(Value::from))
    }

    /// The steps that it takes to find an element by its index, or the length.
    pub(super) fn seek_cost(self) -> usize {
        if let Self::Encoded(encoded) = self { encoded.len() / 8 } else { 0 }
    }
}

impl<'a> Map<'a> {
    pub(super) fn iter(self) -> impl Iterator<Item = (Value<'a>, Value<'a>)> {
        let (entries, table, properties): (&[_], _, _) = match self {
            Self::Entries(entries) => (entries, Table::default(), None),
            Self::Table(table) => (&[], table, None),
            Self::Properties(encoded) => (&[], Table::default(), Properties::read(encoded)),
        };
        // Boxed, as there is room for every property in it, and this is on the stack at each level of a comparison.
        let properties = properties.map(|properties| Box::new(properties.named())).into_iter().flatten();
        let fields = table.iter().chain(properties.map(|(name, field)| (name.as_bytes(), field)));
        entries.iter().copied().chain(fields.map(|(name, field)| (Value::String(name), field.into())))
    }
}

/// The type of a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Null,
    Bool,
    Int,
    Uint,
    Double,
    String,
    Bytes,
    List,
    Map,
}

impl fmt::Display for Kind {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Null => "null",
            Self::Bool => "a bool",
            Self::Int => "an int",
            Self::Uint => "a uint",
            Self::Double => "a double",
            Self::String => "a string",
            Self::Bytes => "bytes",
            Self::List => "a list",
            Self::Map => "a map",
        })
    }
}

/// Short enough to quote in a sentence.
impl fmt::Display for Value<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_BYTES: usize = 60;
        match *self {
            Self::Bool(flag) => write!(formatter, "{flag}"),
            Self::Int(number) => write!(formatter, "{number}"),
            Self::Uint(number) => write!(formatter, "{number}u"),
            Self::Double(number) => write!(formatter, "{number:?}"),
            Self::String(text) => {
                let (shown, rest) = text.split_at(text.len().min(MOST_BYTES));
                write!(formatter, "{:?}{}", String::from_utf8_lossy(shown), if rest.is_empty() { "" } else { "..." })
            }
            other => other.kind().fmt(formatter),
        }
    }
}
