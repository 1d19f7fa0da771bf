//! Random commands, compared with Redis: a module for each family. `slotraft_tests::differential`
//! says what is checked.

mod bitmaps;
mod geo;
mod hashes;
mod hyperloglogs;
mod keys;
mod lists;
mod sets;
mod sort;
mod sorted_sets;
mod streams;
mod strings;
