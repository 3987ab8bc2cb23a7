//! A queue's arguments as updates have left them, or would leave them.

use leveret_codec::{Exception, TableWriter, Value, decode_field_table};

use super::queue_type::QUEUE_TYPE;
use super::{Queue, settings};
use crate::Arguments;

impl Queue {
    /// Whether `value` is not what the argument was declared with.
    pub fn is_from_update(&self, name: &str, value: Value<'_>) -> bool {
        self.history.read().all().next().is_some_and(|declared| declared.get(name) != Some(value))
    }

    /// The changes for [`crate::Session::reconfigure`] that lead to `wanted`, or why it would refuse them.
    ///
    /// The queue's type is left out of it, because a queue has one whether or not an argument names it.
    pub fn changes_towards(&self, wanted: &Arguments) -> Result<Arguments, Exception> {
        let (current, mut changes) = (self.arguments(), TableWriter::default());
        let removed = current.table().iter().filter(|(name, _)| wanted.table().get(name).is_none());
        let set = wanted.table().iter().filter(|(name, value)| current.table().get(name) != Some(*value));
        for (name, value) in removed.map(|(name, _)| (name, Value::Void)).chain(set) {
            if name != QUEUE_TYPE.as_bytes() {
                changes.put(name, value);
            }
        }
        let changes = Arguments::new(&decode_field_table(changes.as_table()).unwrap_or_default())?;
        let result = current.with(&changes)?;
        settings::require_changeable(&current, &result, self.resource())?;
        settings::validate(self.queue_type(), &result, self.resource()).map(|()| changes)
    }
}
