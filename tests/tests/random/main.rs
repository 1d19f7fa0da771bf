//! Random commands, compared with Redis: a module for each family. `slotraft_tests::differential`
//! says what is checked.

mod hashes;
mod hyperloglogs;
mod lists;
mod sets;
mod strings;
