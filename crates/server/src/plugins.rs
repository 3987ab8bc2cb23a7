//! Leveret loads no plugins. These are the names of RabbitMQ's whose features it has.

pub(crate) use leveret_management::BUILT_IN_PLUGINS as BUILT_IN;
