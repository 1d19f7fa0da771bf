//! The faults in force, as numbers in a file that the test and the shim share. Zero is off.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

#[derive(Clone, Copy)]
pub enum Switch {
    CrashIn,
    FailIn,
    /// One more than the bytes that fit.
    Capacity,
    FailingSyncs,
    SyncMillis,
    ClockMillis,
}

pub struct Switches(File);

impl Switches {
    pub fn open(home: &Path) -> Switches {
        let mut options = File::options();
        options.read(true).write(true).create(true).truncate(false);
        Switches(options.open(home.join("switches")).expect("cannot open the switches"))
    }

    pub fn get(&self, switch: Switch) -> u64 {
        let mut value = [0; 8];
        self.0.read_at(&mut value, switch as u64 * 8).expect("cannot read a switch");
        u64::from_le_bytes(value)
    }

    pub fn set(&self, switch: Switch, value: u64) {
        self.0.write_all_at(&value.to_le_bytes(), switch as u64 * 8).expect("cannot set a switch");
    }

    /// Takes one off a switch that is on, and returns what it was. A switch at `u64::MAX` is not written,
    /// so that a test which lifts it meanwhile is not overruled.
    pub fn count_down(&self, switch: Switch) -> u64 {
        let value = self.get(switch);
        if !matches!(value, 0 | u64::MAX) {
            self.set(switch, value - 1);
        }
        value
    }
}
