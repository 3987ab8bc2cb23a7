//! Field tables, read in place. A publisher's headers keep their order and their bytes.

use amq_protocol::types::generation::gen_field_table;
use amq_protocol::types::parsing::parse_field_table;
use bytes::BufMut;

use crate::FieldTable;
use crate::encode::short_string;
use crate::reader::Reader;

/// How deep tables and arrays may nest, the outermost table included.
pub const MAX_NESTING: usize = 64;

/// The entries of a table, without its length prefix.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

/// Integers of all widths are one kind of value, as they are to RabbitMQ.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value<'a> {
    /// No value.
    Void,
    /// True or false.
    Boolean(bool),
    /// Of any width and sign.
    Integer(i64),
    /// Of either width.
    Float(f64),
    /// `digits` divided by ten to the power of `scale`.
    Decimal {
        /// How many digits follow the point.
        scale: u8,
        /// The number without its point.
        digits: u32,
    },
    /// Seconds since the Unix epoch.
    Timestamp(u64),
    /// Usually UTF-8, but not checked.
    String(&'a [u8]),
    /// A byte array.
    Bytes(&'a [u8]),
    /// The encoded elements: see [`Value::elements`].
    Array(&'a [u8]),
    /// A nested table.
    Table(Table<'a>),
}

impl<'a> Table<'a> {
    /// Takes `entries` on trust: reading stops at the first one that is corrupt.
    pub fn new(entries: &'a [u8]) -> Self {
        Self(entries)
    }

    /// The encoded entries.
    pub fn as_bytes(self) -> &'a [u8] {
        self.0
    }

    /// Whether every entry can be read, to any depth that is allowed.
    pub fn is_valid(self) -> bool {
        self.is_valid_within(MAX_NESTING)
    }

    pub(crate) fn is_valid_within(self, max_nesting: usize) -> bool {
        validate(self.0, true, max_nesting).is_some()
    }

    /// The entries, in their encoded order.
    #[inline]
    pub fn iter(self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(
            #[inline(always)]
            move || Some((reader.short_string()?, Value::read(&mut reader)?)),
        )
    }

    /// The first value under `key`.
    pub fn get(self, key: &[u8]) -> Option<Value<'a>> {
        self.iter().find_map(|(name, value)| (name == key).then_some(value))
    }

    /// Key, value, and the bytes of the whole entry.
    fn entries(self) -> impl Iterator<Item = (&'a [u8], Value<'a>, &'a [u8])> {
        let mut reader = Reader(self.0);
        std::iter::from_fn(move || {
            let start = reader.0;
            let key = reader.short_string()?;
            let value = Value::read(&mut reader)?;
            Some((key, value, &start[..start.len() - reader.0.len()]))
        })
    }
}

fn validate(contents: &[u8], keyed: bool, levels: usize) -> Option<()> {
    let levels_below = levels.checked_sub(1)?;
    let mut reader = Reader(contents);
    while !reader.0.is_empty() {
        if keyed {
            reader.short_string()?;
        }
        match Value::read(&mut reader)? {
            Value::Table(table) => validate(table.0, true, levels_below)?,
            Value::Array(elements) => validate(elements, false, levels_below)?,
            _ => {}
        }
    }
    Some(())
}

impl<'a> Value<'a> {
    /// The type tags are RabbitMQ's, which differ from the specification's.
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        Some(match reader.u8()? {
            b'S' => Self::String(reader.long_string()?),
            b't' => Self::Boolean(reader.u8()? != 0),
            b'b' => Self::Integer(i8::from_be_bytes(reader.array()?).into()),
            b'B' => Self::Integer(reader.u8()?.into()),
            b's' | b'U' => Self::Integer(i16::from_be_bytes(reader.array()?).into()),
            b'u' => Self::Integer(reader.u16()?.into()),
            b'I' => Self::Integer(i32::from_be_bytes(reader.array()?).into()),
            b'i' => Self::Integer(reader.u32()?.into()),
            b'l' | b'L' => Self::Integer(i64::from_be_bytes(reader.array()?)),
            b'f' => Self::Float(f32::from_be_bytes(reader.array()?).into()),
            b'd' => Self::Float(f64::from_be_bytes(reader.array()?)),
            b'D' => Self::Decimal { scale: reader.u8()?, digits: reader.u32()? },
            b'T' => Self::Timestamp(reader.u64()?),
            b'x' => Self::Bytes(reader.long_string()?),
            b'A' => Self::Array(reader.long_string()?),
            b'F' => Self::Table(Table(reader.long_string()?)),
            b'V' => Self::Void,
            _ => return None,
        })
    }

    /// The elements of an array. Any other value has none.
    pub fn elements(self) -> impl Iterator<Item = Value<'a>> {
        let mut reader = Reader(if let Self::Array(elements) = self { elements } else { &[] });
        std::iter::from_fn(move || Self::read(&mut reader))
    }

    /// `None` for a value of another type.
    pub fn as_string(self) -> Option<&'a [u8]> {
        if let Self::String(text) = self { Some(text) } else { None }
    }

    /// `None` for a value of another type.
    pub fn as_integer(self) -> Option<i64> {
        if let Self::Integer(number) = self { Some(number) } else { None }
    }

    /// The name that RabbitMQ's error texts use.
    pub fn type_name(self) -> &'static str {
        match self {
            Self::Void => "void",
            Self::Boolean(_) => "bool",
            Self::Integer(number) if i32::try_from(number).is_ok() => "signedint",
            Self::Integer(_) => "long",
            Self::Float(_) => "double",
            Self::Decimal { .. } => "decimal",
            Self::Timestamp(_) => "timestamp",
            Self::String(_) => "longstr",
            Self::Bytes(_) => "binary",
            Self::Array(_) => "array",
            Self::Table(_) => "table",
        }
    }

    /// Appends the value with its type tag, which is also how an array's elements are built.
    pub fn encode(self, out: &mut Vec<u8>) {
        let mut tagged = |tag: u8, head: &[u8], tail: &[u8]| {
            out.put_u8(tag);
            out.put_slice(head);
            out.put_slice(tail);
        };
        let length = |bytes: &[u8]| (bytes.len() as u32).to_be_bytes();
        match self {
            Self::Void => tagged(b'V', &[], &[]),
            Self::Boolean(flag) => tagged(b't', &[flag.into()], &[]),
            Self::Integer(number) => tagged(b'l', &number.to_be_bytes(), &[]),
            Self::Float(number) => tagged(b'd', &number.to_be_bytes(), &[]),
            Self::Decimal { scale, digits } => tagged(b'D', &[scale], &digits.to_be_bytes()),
            Self::Timestamp(seconds) => tagged(b'T', &seconds.to_be_bytes(), &[]),
            Self::String(bytes) => tagged(b'S', &length(bytes), bytes),
            Self::Bytes(bytes) => tagged(b'x', &length(bytes), bytes),
            Self::Array(bytes) => tagged(b'A', &length(bytes), bytes),
            Self::Table(Table(bytes)) => tagged(b'F', &length(bytes), bytes),
        }
    }
}

/// Builds the entries of a table.
#[derive(Clone, Debug, Default)]
pub struct TableWriter(Vec<u8>);

impl TableWriter {
    /// Starts with those entries of `table` whose key is kept, byte for byte.
    pub fn keeping(table: Table<'_>, keep: impl Fn(&[u8]) -> bool) -> Self {
        let mut entries = Vec::with_capacity(table.0.len() + 64);
        for (_, _, entry) in table.entries().filter(|(key, ..)| keep(key)) {
            entries.put_slice(entry);
        }
        Self(entries)
    }

    /// Appends an entry.
    pub fn put(&mut self, key: &[u8], value: Value<'_>) -> &mut Self {
        short_string(&mut self.0, key);
        value.encode(&mut self.0);
        self
    }

    /// What has been put so far.
    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

/// The entries of `table`, sorted by key. `None` if a key has a NUL or the table nests too deeply.
pub fn encode_field_table(table: &FieldTable) -> Option<Vec<u8>> {
    let mut encoded = gen_field_table(table)(Vec::new().into()).ok()?.into_inner().0;
    encoded.drain(..size_of::<u32>());
    Some(encoded)
}

/// `None` if the table is corrupt or has a key that is not UTF-8.
pub fn decode_field_table(table: Table<'_>) -> Option<FieldTable> {
    let prefixed = [&(table.0.len() as u32).to_be_bytes(), table.0].concat();
    parse_field_table(&prefixed[..]).ok().map(|(_, table)| table)
}
