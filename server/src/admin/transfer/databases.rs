//! Which databases are copied, and where to. All other modules go by the source's numbers.

use std::str::FromStr;

use anyhow::ensure;

#[derive(Clone, Copy)]
pub struct Pairing {
    from: usize,
    to: usize,
}

impl FromStr for Pairing {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Pairing, Self::Err> {
        let (from, to) = text.split_once(':').unwrap_or((text, text));
        let numbers = from.parse().ok().zip(to.parse().ok());
        numbers.map(|(from, to)| Pairing { from, to }).ok_or("expected a number, or two as in 3:0")
    }
}

/// Without pairings, every database goes to the one with its number.
#[derive(Clone, Default)]
pub struct Databases(Vec<Pairing>);

impl Databases {
    pub fn new(pairings: Vec<Pairing>) -> anyhow::Result<Databases> {
        for (index, pairing) in pairings.iter().enumerate() {
            let clashes = |other: &Pairing| other.from == pairing.from || other.to == pairing.to;
            ensure!(!pairings[..index].iter().any(clashes), "--db names a database twice");
        }
        Ok(Databases(pairings))
    }

    /// The same choice, for the end that keeps its numbers.
    pub fn at_source(&self) -> Databases {
        Databases(self.0.iter().map(|&Pairing { from, .. }| Pairing { from, to: from }).collect())
    }

    /// This end's number for a database of the source, unless that is left out.
    pub fn here(&self, db: usize) -> Option<usize> {
        self.find(db, |it| (it.from, it.to))
    }

    /// The source's number for one of this end's.
    pub fn there(&self, db: usize) -> Option<usize> {
        self.find(db, |it| (it.to, it.from))
    }

    fn find(&self, db: usize, order: fn(&Pairing) -> (usize, usize)) -> Option<usize> {
        let found = self.0.iter().map(order).find(|&(this, _)| this == db);
        if self.0.is_empty() { Some(db) } else { found.map(|(_, other)| other) }
    }
}
