//! Values that RabbitMQ's tools send in more than one form.

use leveret_core::model::policy::Priority;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a value of the wrong type")]
enum OrText<T> {
    Plain(T),
    Text(String),
}

/// A boolean, or one in quotes.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "OrText<bool>")]
pub(crate) struct Flag(pub(crate) bool);

impl TryFrom<OrText<bool>> for Flag {
    type Error = &'static str;

    fn try_from(given: OrText<bool>) -> Result<Self, Self::Error> {
        match given {
            OrText::Plain(flag) => Ok(Self(flag)),
            OrText::Text(text) => text.to_ascii_lowercase().parse().map(Self).map_err(|_| "expected true or false"),
        }
    }
}

/// An integer, or one in quotes.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "OrText<i64>")]
pub(crate) struct Integer(pub(crate) i64);

impl TryFrom<OrText<i64>> for Integer {
    type Error = &'static str;

    fn try_from(given: OrText<i64>) -> Result<Self, Self::Error> {
        match given {
            OrText::Plain(number) => Ok(Self(number)),
            OrText::Text(text) => text.parse().map(Self).map_err(|_| "expected an integer"),
        }
    }
}

/// A policy's priority: any number, or an integer in quotes.
#[derive(Clone, Copy, Deserialize)]
#[serde(untagged, expecting = "a priority must be a number")]
pub(crate) enum GivenPriority {
    Whole(Integer),
    Other(f64),
}

impl From<GivenPriority> for Priority {
    fn from(given: GivenPriority) -> Self {
        match given {
            GivenPriority::Whole(Integer(whole)) => whole.into(),
            GivenPriority::Other(number) => number.into(),
        }
    }
}

/// A list of strings, or one string with commas.
#[derive(Clone, Default, Deserialize)]
#[serde(from = "OrText<Vec<String>>")]
pub(crate) struct Tags(pub(crate) Vec<String>);

impl From<OrText<Vec<String>>> for Tags {
    fn from(given: OrText<Vec<String>>) -> Self {
        let tags = match given {
            OrText::Plain(tags) => tags,
            OrText::Text(text) => text.split(',').map(String::from).collect(),
        };
        Self(tags.iter().map(|tag| tag.trim()).filter(|tag| !tag.is_empty()).map(String::from).collect())
    }
}
