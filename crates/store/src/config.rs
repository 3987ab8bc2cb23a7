//! The sizes that a store works with.

/// The sizes that a store works with. They may differ from one start to the next.
#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The memory of the machine or the container, which the [`Account`](crate::Account) shares out.
    pub memory_bytes: usize,
    /// A checkpoint starts when the journal has grown by this much. A start replays at most about twice this.
    pub generation_bytes: u64,
    /// A segment file that has reached this size takes no more records.
    pub segment_bytes: u32,
    /// Memory for the payloads of all logs that have no consumer.
    pub waiting_bytes: usize,
    /// Memory for the payloads of all logs that have one.
    pub flowing_bytes: usize,
    /// The most that is read from or written to a segment in one step.
    pub chunk_bytes: usize,
    /// Bodies that lie together in the journal are not copied to their segment if they come to this much.
    pub run_bytes: usize,
    /// A log with no more entries than this needs no file.
    pub shallow_entries: u64,
}

impl Default for Config {
    fn default() -> Self {
        Self::for_memory(1 << 30)
    }
}

impl Config {
    /// The sizes that suit a machine or a container with this much memory.
    pub fn for_memory(memory_bytes: usize) -> Self {
        // Beyond a gibibyte, more messages in memory spare the disk little.
        let beyond_first_gibibyte = memory_bytes.saturating_sub(1 << 30);
        Self {
            memory_bytes,
            generation_bytes: 32 << 20,
            segment_bytes: 8 << 20,
            waiting_bytes: (memory_bytes / 4096).max(4 << 20).min(memory_bytes / 32),
            flowing_bytes: (memory_bytes - beyond_first_gibibyte) / 16 + beyond_first_gibibyte / 128,
            chunk_bytes: 512 << 10,
            run_bytes: 32 << 10,
            shallow_entries: 32,
        }
    }

    /// The size of a log's first read from a segment, and of its reads when memory is short.
    pub(crate) fn smallest_read_bytes(&self) -> usize {
        self.chunk_bytes / 64
    }

    /// Files are read in pieces of this size, which stay in the processor's cache while they are verified and copied.
    pub(crate) fn piece_bytes(&self) -> usize {
        self.chunk_bytes / 4
    }

    /// A checkpoint that has begun waits no longer for entries to be settled once the new generation has this size.
    pub(crate) fn checkpoint_grace_bytes(&self) -> u64 {
        self.generation_bytes / 4
    }
}
