//! How the limits on clients, and the percentiles of their commands, are spelled.

use std::time::Duration;

use super::format::{Format, parse_bytes};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientClass {
    Normal,
    Replica,
    PubSub,
}

impl ClientClass {
    pub fn named(name: &[u8]) -> Option<ClientClass> {
        match name.to_ascii_lowercase().as_slice() {
            b"normal" => Some(ClientClass::Normal),
            b"replica" | b"slave" => Some(ClientClass::Replica),
            b"pubsub" => Some(ClientClass::PubSub),
            _ => None,
        }
    }
}

/// A client is disconnected with `hard` bytes unsent, or with `soft` for `soft_time`. Zero is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimit {
    pub hard: usize,
    pub soft: usize,
    pub soft_time: Duration,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OutputLimits([OutputLimit; 3]);

impl OutputLimits {
    pub fn of(&self, class: ClientClass) -> OutputLimit {
        self.0[class as usize]
    }
}

pub(super) struct ByClass;

impl Format<OutputLimits> for ByClass {
    fn parse(&self, text: &str) -> Result<OutputLimits, String> {
        let mut limits = OutputLimits::default();
        self.update(&mut limits, text).map(|()| limits)
    }

    /// A class that is not named keeps its limit.
    fn update(&self, limits: &mut OutputLimits, text: &str) -> Result<(), String> {
        let words = Vec::from_iter(text.split_ascii_whitespace());
        let (groups @ [_, ..], []) = words.as_chunks() else {
            return Err("Wrong number of arguments in buffer limit configuration.".into());
        };
        for [class, hard, soft, seconds] in groups {
            let class = ClientClass::named(class.as_bytes())
                .ok_or("Invalid client class specified in buffer limit configuration.")?;
            let size = |text| usize::try_from(parse_bytes(text)?).ok();
            let limit = || {
                let soft_time = Duration::from_secs(seconds.parse().ok()?);
                Some(OutputLimit { hard: size(hard)?, soft: size(soft)?, soft_time })
            };
            limits.0[class as usize] = limit().ok_or(
                "Error in hard, soft or soft_seconds setting in buffer limit configuration.",
            )?;
        }
        Ok(())
    }

    fn show(&self, limits: &OutputLimits) -> String {
        let classes = ["normal", "slave", "pubsub"].into_iter().zip(limits.0);
        let show = |(class, OutputLimit { hard, soft, soft_time })| {
            format!("{class} {hard} {soft} {}", Duration::as_secs(&soft_time))
        };
        Vec::from_iter(classes.map(show)).join(" ")
    }

    fn is_list(&self) -> bool {
        true
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "class, hard bytes, soft bytes, seconds".into()
    }
}

/// An amount of memory, outright or as a part of `maxmemory`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Share {
    Bytes(usize),
    Percent(usize),
}

pub(super) struct BytesOrPercent;

impl Format<Share> for BytesOrPercent {
    fn parse(&self, text: &str) -> Result<Share, String> {
        let share = match text.strip_suffix('%') {
            Some(percent) => percent.parse().ok().map(Share::Percent),
            None => parse_bytes(text).and_then(|bytes| bytes.try_into().ok()).map(Share::Bytes),
        };
        match share.ok_or("argument must be a memory or percent value")? {
            Share::Percent(101..) => Err("percentage argument must be less or equal to 100".into()),
            share => Ok(share),
        }
    }

    fn show(&self, share: &Share) -> String {
        match share {
            Share::Bytes(bytes) => bytes.to_string(),
            Share::Percent(percent) => format!("{percent}%"),
        }
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "bytes, or percent of `maxmemory`".into()
    }
}

pub(super) struct Percentiles;

impl Format<Vec<f64>> for Percentiles {
    fn parse(&self, text: &str) -> Result<Vec<f64>, String> {
        const NAME: &str = "latency-tracking-info-percentiles";
        let parse_one = |word: &str| match word.parse() {
            Ok(percentile @ 0.0..=100.0) => Ok(percentile),
            Ok(_) => Err(format!("{NAME} parameters should sit between [0.0,100.0]")),
            Err(_) => Err(format!("Invalid {NAME} parameters")),
        };
        text.split_ascii_whitespace().map(parse_one).collect()
    }

    fn show(&self, percentiles: &Vec<f64>) -> String {
        Vec::from_iter(percentiles.iter().map(f64::to_string)).join(" ")
    }

    fn is_list(&self) -> bool {
        true
    }

    #[cfg(test)]
    fn accepts(&self) -> String {
        "numbers, 0 to 100".into()
    }
}
