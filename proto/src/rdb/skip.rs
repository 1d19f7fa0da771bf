//! Finding where a value ends without building it. Only its frame is checked, not what the strings hold.

use super::{ReadError, Source, ValueType};

const TIME: u64 = 8;
const STREAM_ID: u64 = 16;

type Skipped = Result<(), ReadError>;

impl Source<'_> {
    /// Passes over the value that comes next, in constant memory.
    pub fn skip_value(&mut self, value_type: ValueType) -> Skipped {
        use ValueType as Type;
        match value_type {
            Type::STRING
            | Type::HASH_ZIPMAP
            | Type::LIST_ZIPLIST
            | Type::SET_INTSET
            | Type::SORTED_SET_ZIPLIST
            | Type::HASH_ZIPLIST
            | Type::HASH_LISTPACK
            | Type::SORTED_SET_LISTPACK
            | Type::SET_LISTPACK
            | Type::EARLY_HASH_LISTPACK_EX => self.skip_strings(1),
            Type::LIST | Type::SET | Type::LIST_QUICKLIST => self.each(|it| it.skip_strings(1)),
            Type::HASH => self.each(|it| it.skip_strings(2)),
            Type::SORTED_SET => self.each(|it| it.skip_strings(1).and_then(|()| it.skip_score())),
            Type::SORTED_SET_2 => self.each(|it| it.skip_strings(1).and_then(|()| it.skip(8))),
            Type::LIST_QUICKLIST_2 => self.each(|it| it.length().and_then(|_| it.skip_strings(1))),
            Type::HASH_2 if self.is_valkey() => {
                self.each(|it| it.skip_strings(2).and_then(|()| it.skip(TIME)))
            }
            Type::HASH_2 => self.skip_timed_fields(),
            Type::HASH_METADATA => self.skip(TIME).and_then(|()| self.skip_timed_fields()),
            Type::HASH_LISTPACK_EX => self.skip(TIME).and_then(|()| self.skip_strings(1)),
            Type::STREAM_LISTPACKS => self.skip_stream(1),
            Type::STREAM_LISTPACKS_2 => self.skip_stream(2),
            Type::STREAM_LISTPACKS_3 => self.skip_stream(3),
            Type::STREAM_LISTPACKS_4 => self.skip_stream(4),
            Type::STREAM_LISTPACKS_5 => self.skip_stream(5),
            _ => Err(self.unsupported(value_type)),
        }
    }

    /// Reads a count, and as many items.
    fn each(&mut self, mut item: impl FnMut(&mut Self) -> Skipped) -> Skipped {
        (0..self.length()?).try_for_each(|_| item(self))
    }

    fn skip_score(&mut self) -> Skipped {
        self.text_score().map(drop)
    }

    fn skip_timed_fields(&mut self) -> Skipped {
        self.each(|field| field.length().and_then(|_| field.skip_strings(2)))
    }

    fn skip_stream(&mut self, generation: u8) -> Skipped {
        self.each(|node| node.skip_strings(2))?;
        self.skip_lengths(if generation >= 2 { 8 } else { 3 })?;
        self.each(|group| group.skip_group(generation))?;
        if generation >= 4 {
            self.skip_lengths(2)?;
            self.each(|producer| {
                producer.skip_strings(1)?;
                producer.each(|message| message.skip_strings(1).and(message.skip_lengths(2)))
            })?;
            self.skip_lengths(2)?;
        }
        Ok(())
    }

    fn skip_group(&mut self, generation: u8) -> Skipped {
        self.skip_strings(1)?;
        self.skip_lengths(if generation >= 2 { 3 } else { 2 })?;
        self.each(|pending| pending.skip(STREAM_ID + TIME).and_then(|()| pending.skip_lengths(1)))?;
        self.each(|consumer| {
            consumer.skip_strings(1)?;
            consumer.skip(if generation >= 3 { 2 * TIME } else { TIME })?;
            consumer.each(|pending| pending.skip(STREAM_ID))
        })?;
        if generation >= 5 { self.each(|released| released.skip(STREAM_ID)) } else { Ok(()) }
    }
}
