//! The simulated network: datagrams that may be lost or reordered, and links that behave like TCP.

use std::collections::VecDeque;

use fastrand::Rng;

use super::Time;
use super::checker::Data;
use crate::detector::Heartbeat;
use crate::replication::{LinkId, Message};

pub enum Packet {
    /// A snapshot message comes with its data.
    Message(Message, Option<Data>),
    Closed,
}

/// One direction of a link.
pub struct Stream {
    pub from: usize,
    pub to: usize,
    /// The link's name at each end.
    pub sent_on: LinkId,
    pub received_on: LinkId,
    /// The incarnations of the two nodes. A link does not outlive either.
    pub lives: (u64, u64),
    pub packets: VecDeque<(Time, Packet)>,
    pub awaiting_snapshot: bool,
}

pub struct Network {
    /// `cut_until[from][to]`: nothing passes in that direction.
    pub cut_until: Vec<Vec<Time>>,
    pub loss: f32,
    pub longest_delay: Time,
    pub streams: Vec<Stream>,
    heartbeats: Vec<(Time, usize, usize, Heartbeat)>,
}

impl Network {
    pub fn new(nodes: usize) -> Network {
        let cut_until = vec![vec![0; nodes]; nodes];
        Network { cut_until, loss: 0.0, longest_delay: 0, streams: vec![], heartbeats: vec![] }
    }

    pub fn passes(&self, from: usize, to: usize, now: Time) -> bool {
        now >= self.cut_until[from][to]
    }

    /// Most packets are quick, even while some are not.
    pub fn arrival(&self, rng: &mut Rng, now: Time) -> Time {
        now + if rng.u8(..16) == 0 { rng.u64(..=self.longest_delay) } else { 0 }
    }

    pub fn loses(&self, from: usize, to: usize, rng: &mut Rng, now: Time) -> bool {
        !self.passes(from, to, now) || rng.f32() < self.loss
    }

    pub fn send_heartbeat(
        &mut self,
        from: usize,
        to: usize,
        heartbeat: &Heartbeat,
        rng: &mut Rng,
        now: Time,
    ) {
        if !self.loses(from, to, rng, now) {
            self.heartbeats.push((self.arrival(rng, now), from, to, heartbeat.clone()));
        }
    }

    pub fn heartbeats_for(&mut self, node: usize, now: Time) -> Vec<(usize, Heartbeat)> {
        let arrived = self.heartbeats.extract_if(.., |(at, _, to, _)| *to == node && *at <= now);
        arrived.map(|(_, from, _, heartbeat)| (from, heartbeat)).collect()
    }

    pub fn stream(&mut self, from: usize, life: u64, link: LinkId) -> Option<&mut Stream> {
        self.streams.iter_mut().find(|it| (it.from, it.lives.0, it.sent_on) == (from, life, link))
    }

    /// The next packet that has reached this incarnation of `node`.
    pub fn receive(&mut self, node: usize, life: u64, now: Time) -> Option<(LinkId, Packet)> {
        let index = self.streams.iter().position(|stream| {
            (stream.to, stream.lives.1) == (node, life)
                && !stream.awaiting_snapshot
                && self.passes(stream.from, node, now)
                && stream.packets.front().is_some_and(|(at, _)| *at <= now)
        })?;
        let (link, (_, packet)) =
            (self.streams[index].received_on, self.streams[index].packets.pop_front()?);
        if let Packet::Closed = packet {
            self.streams.remove(index);
        }
        Some((link, packet))
    }
}

impl Stream {
    /// Ends the stream. Some of what is under way may still arrive first.
    pub fn close(&mut self, rng: &mut Rng, now: Time) {
        let kept = if self.awaiting_snapshot { 0 } else { rng.usize(..=self.packets.len()) };
        self.packets.truncate(kept);
        self.packets.push_back((now, Packet::Closed));
        self.awaiting_snapshot = false;
    }
}
