//! The leaderboard of docs/recipes.md, on three primaries without persistence.

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use slotraft_tests::{Client, Cluster, Value};

use crate::servers::{NO_PERSISTENCE, resident_bytes};
use crate::{header, row, verdict};

const PARTS: u64 = 16;
const PLAYERS_PER_COMMAND: usize = 1000;
const QUERIES: usize = 2000;
const TOP: usize = 100;

struct Board {
    clients: Vec<Client>,
    /// Each set's name, and its node.
    parts: Vec<(String, usize)>,
}

pub fn measure(players: u64) -> Result<()> {
    let cluster = Cluster::form(3, 0, &NO_PERSISTENCE);
    let names = (0..PARTS).map(|part| format!("board:{part}"));
    let mut board = Board {
        clients: cluster.nodes.iter().map(|node| node.client()).collect(),
        parts: names.map(|name| (name.clone(), cluster.copies(&name)[0])).collect(),
    };
    let mut rng = fastrand::Rng::with_seed(1);
    board.fill(players, &mut rng)?;
    let resident = cluster.nodes.iter().map(resident_bytes).sum::<Result<f64>>()?;
    println!("\n## A leaderboard of {players} players, in {:.1} GB\n", resident / 1e9);
    header(&["Query, in ms", "Median", "p99", "Target"]);
    time("The top 100", || board.top().map(drop))?;
    time("A player's rank", || board.rank(rng.u64(..players)).map(drop))?;
    let (_, best) = &board.top()?[0];
    ensure!(board.rank(best["player:".len()..].parse()?)? == 1, "the best player is not first");
    Ok(())
}

fn time(name: &str, mut query: impl FnMut() -> Result<()>) -> Result<()> {
    let mut times = vec![];
    for _ in 0..QUERIES {
        let started = Instant::now();
        query()?;
        times.push(started.elapsed().as_secs_f64() * 1000.0);
    }
    times.sort_by(f64::total_cmp);
    let (median, p99) = (times[QUERIES / 2], times[QUERIES * 99 / 100]);
    row([name.into(), format!("{median:.2}"), format!("{p99:.2}"), verdict("under 1", p99 < 1.0)]);
    Ok(())
}

impl Board {
    fn fill(&mut self, players: u64, rng: &mut fastrand::Rng) -> Result<()> {
        let step = PARTS as usize * PLAYERS_PER_COMMAND;
        for first in (0..players).step_by(step) {
            self.ask_all("ZADD", |part| {
                let numbers =
                    (first + part..players.min(first + step as u64)).step_by(PARTS as usize);
                numbers.flat_map(|it| [rng.u32(..).to_string(), format!("player:{it}")]).collect()
            })?;
        }
        Ok(())
    }

    fn top(&mut self) -> Result<Vec<(u32, String)>> {
        let range = ["0", &(TOP - 1).to_string(), "REV", "WITHSCORES"].map(String::from);
        let mut best = vec![];
        for reply in self.ask_all("ZRANGE", |_| range.to_vec())? {
            for pair in reply.items().context("a range is an array")?.chunks(2) {
                let (player, score) = pair[0].text().zip(pair[1].text()).context("not text")?;
                best.push((score.parse()?, player.to_owned()));
            }
        }
        best.sort_unstable_by(|a, b| b.cmp(a));
        best.truncate(TOP);
        Ok(best)
    }

    fn rank(&mut self, player: u64) -> Result<i64> {
        let (name, node) = &self.parts[(player % PARTS) as usize];
        let score = self.clients[*node].call(&["ZSCORE", name, &format!("player:{player}")])?;
        let above = [format!("({}", score.text().context("a player is lost")?), "+inf".into()];
        let counts = self.ask_all("ZCOUNT", |_| above.to_vec())?;
        Ok(1 + counts.iter().filter_map(Value::integer).sum::<i64>())
    }

    /// Sends each node one pipeline, with the command for each of its parts.
    fn ask_all(
        &mut self,
        command: &str,
        mut args: impl FnMut(u64) -> Vec<String>,
    ) -> Result<Vec<Value>> {
        let mut pipelines = vec![vec![]; self.clients.len()];
        for (part, (name, node)) in (0..).zip(&self.parts) {
            let words = [vec![command.into(), name.clone()], args(part)].concat();
            pipelines[*node].extend(slotraft_tests::client::encode(&words));
        }
        self.clients.iter_mut().zip(pipelines).try_for_each(|(it, bytes)| it.send_raw(&bytes))?;
        let receive = |(_, node): &(String, usize)| {
            let reply = self.clients[*node].receive()?;
            ensure!(reply.error().is_none(), "{command} gave {reply}");
            Ok(reply)
        };
        self.parts.iter().map(receive).collect()
    }
}
