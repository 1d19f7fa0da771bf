//! What `scripts/fuzz` and the tests of bad input run of this crate.

use serde::Serialize;
use serde::de::DeserializeOwned;
use slotraft_proto::slot::SlotSet;

use crate::bus::Hello;
use crate::codec;
use crate::detector::Heartbeat;
use crate::replication::Message;
use crate::topology::{Change, Topology};

/// Decodes a frame's message as the kind that the first byte picks.
pub fn bus_message(input: &[u8]) {
    let Some((kind, message)) = input.split_first() else { return };
    match kind % 6 {
        0 => _ = decode::<Hello>(message),
        1 => _ = decode::<Heartbeat>(message),
        2 => _ = decode::<Message>(message),
        3 => _ = decode::<Change>(message),
        4 => _ = decode::<Topology>(message),
        _ => {
            let Some(slots) = decode::<SlotSet>(message) else { return };
            assert_eq!(slots, slots.iter().collect());
        }
    }
}

/// What is accepted must be something that we could have sent.
fn decode<T: Serialize + DeserializeOwned>(bytes: &[u8]) -> Option<T> {
    let (message, mut again) = (codec::decode::<T>(bytes).ok()?, vec![]);
    codec::encode_into(&message, &mut again);
    Some(codec::decode(&again).expect("a message survives being passed on"))
}
