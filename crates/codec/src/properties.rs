//! Content headers. Properties are validated once, and then travel as the publisher's bytes.

use bytes::BufMut;

use crate::encode::short_string;
use crate::error::BASIC_CLASS;
use crate::reader::Reader;
use crate::{Exception, MAX_NESTING, ReplyCode, Table, Value};

/// The payload of a header frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ContentHeader<'a> {
    /// What the body frames will add up to.
    pub body_size: u64,
    /// The property flags and the properties, not yet validated.
    pub properties: &'a [u8],
}

impl<'a> ContentHeader<'a> {
    /// Leaves the properties unchecked.
    #[inline]
    pub fn decode(payload: &'a [u8]) -> Result<Self, Exception> {
        let mut fields = Reader(payload);
        match (fields.u16(), fields.u16(), fields.u64()) {
            (Some(BASIC_CLASS), Some(_weight), Some(body_size)) => Ok(Self { body_size, properties: fields.0 }),
            (Some(class), _, Some(_)) => Err(ReplyCode::UnexpectedFrame.because(format!(
                "expected content header for class {BASIC_CLASS}, got one for class {class} instead"
            ))),
            _ => Err(ReplyCode::FrameError.because("the content header is cut short")),
        }
    }
}

/// How one kind of property is read and written.
trait Property<'a>: Sized {
    fn read(reader: &mut Reader<'a>) -> Option<Self>;
    fn write(self, out: &mut Vec<u8>);
    fn value(self) -> Value<'a>;
    fn from_value(value: Value<'a>) -> Option<Self>;
}

impl<'a> Property<'a> for &'a [u8] {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        reader.short_string()
    }

    fn write(self, out: &mut Vec<u8>) {
        short_string(out, self);
    }

    fn value(self) -> Value<'a> {
        Value::String(self)
    }

    fn from_value(value: Value<'a>) -> Option<Self> {
        value.as_string().filter(|text| text.len() <= u8::MAX.into())
    }
}

impl<'a> Property<'a> for Table<'a> {
    #[inline]
    fn read(reader: &mut Reader<'a>) -> Option<Self> {
        reader.long_string().map(Table::new)
    }

    fn write(self, out: &mut Vec<u8>) {
        out.put_u32(self.as_bytes().len() as u32);
        out.put_slice(self.as_bytes());
    }

    fn value(self) -> Value<'a> {
        Value::Table(self)
    }

    fn from_value(value: Value<'a>) -> Option<Self> {
        if let Value::Table(table) = value { Some(table) } else { None }
    }
}

impl Property<'_> for u8 {
    #[inline]
    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        reader.u8()
    }

    fn write(self, out: &mut Vec<u8>) {
        out.put_u8(self);
    }

    fn value(self) -> Value<'static> {
        Value::Integer(self.into())
    }

    fn from_value(value: Value<'_>) -> Option<Self> {
        value.as_integer()?.try_into().ok()
    }
}

impl Property<'_> for u64 {
    #[inline]
    fn read(reader: &mut Reader<'_>) -> Option<Self> {
        reader.u64()
    }

    fn write(self, out: &mut Vec<u8>) {
        out.put_u64(self);
    }

    fn value(self) -> Value<'static> {
        Value::Timestamp(self)
    }

    fn from_value(value: Value<'_>) -> Option<Self> {
        if let Value::Timestamp(seconds) = value { Some(seconds) } else { value.as_integer()?.try_into().ok() }
    }
}

/// `type` is a keyword, so its field has another name.
fn name_of(field: &'static str) -> &'static str {
    if field == "kind" { "type" } else { field }
}

/// Lists the properties in wire order, each with its bit in the flags.
macro_rules! properties {
    ($($bit:literal => $name:ident: $kind:ty,)*) => {
        /// A message's properties, borrowed from its header frame.
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
        pub struct Properties<'a> { $(#[doc = "`None` if the publisher left it out."] pub $name: Option<$kind>,)* }

        impl<'a> Properties<'a> {
            /// Finds the properties without looking inside the headers: for bytes that were validated before.
            #[inline(always)]
            pub fn read(encoded: &'a [u8]) -> Option<Self> {
                let mut reader = Reader(encoded);
                let flags = reader.u16()?;
                let properties = Self {
                    $($name: if flags & (1 << $bit) == 0 { None } else { Some(Property::read(&mut reader)?) },)*
                };
                reader.finish(properties)
            }

            /// The properties that are present, by name.
            pub fn named(&self) -> impl Iterator<Item = (&'static str, Value<'a>)> + use<'a> {
                [$(self.$name.map(|value| (name_of(stringify!($name)), value.value())),)*].into_iter().flatten()
            }

            /// Sets a property by name. `None` if there is no such property, or the value does not suit it.
            pub fn set(&mut self, name: &str, value: Value<'a>) -> Option<()> {
                $(if name == name_of(stringify!($name)) { self.$name = Some(Property::from_value(value)?); return Some(()); })*
                None
            }

            /// Whether a property has this name.
            pub fn is_name(name: &str) -> bool {
                [$(name_of(stringify!($name))),*].contains(&name)
            }

            /// Appends the flags and the values, as a header frame has them.
            pub fn encode(&self, out: &mut Vec<u8>) {
                out.put_u16(0 $(| u16::from(self.$name.is_some()) << $bit)*);
                $(if let Some(value) = self.$name { value.write(out); })*
            }
        }
    };
}

properties! {
    15 => content_type: &'a [u8],
    14 => content_encoding: &'a [u8],
    13 => headers: Table<'a>,
    12 => delivery_mode: u8,
    11 => priority: u8,
    10 => correlation_id: &'a [u8],
    9 => reply_to: &'a [u8],
    8 => expiration: &'a [u8],
    7 => message_id: &'a [u8],
    6 => timestamp: u64,
    5 => kind: &'a [u8],
    4 => user_id: &'a [u8],
    3 => app_id: &'a [u8],
    2 => cluster_id: &'a [u8],
}

impl<'a> Properties<'a> {
    /// The `delivery_mode` of a message that must survive a restart.
    pub const PERSISTENT: u8 = 2;

    /// Reads and validates what a peer sent.
    #[inline(always)]
    pub fn decode(encoded: &'a [u8]) -> Result<Self, Exception> {
        Self::decode_within(encoded, MAX_NESTING)
    }

    /// Like [`Self::decode`], for headers that may nest less deeply.
    #[inline(always)]
    pub fn decode_within(encoded: &'a [u8], max_nesting: usize) -> Result<Self, Exception> {
        match Self::read(encoded) {
            Some(properties) if properties.headers.is_none_or(|headers| headers.is_valid_within(max_nesting)) => {
                Ok(properties)
            }
            Some(_) => Err(ReplyCode::FrameError
                .because(format!("the headers table is corrupt, or nests more than {max_nesting} levels deep"))),
            None => Err(ReplyCode::FrameError.because("the properties do not match their flags")),
        }
    }
}
