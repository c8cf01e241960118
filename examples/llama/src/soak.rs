//! A long run of random requests.

use std::time::Instant;

use anyhow::{Context as _, Result, ensure};

use crate::{Engine, Event, Request, Server};

const ROUNDS: usize = 8;
const EACH: usize = 250;
const MIB: isize = 1 << 20;

/// Serves rounds of requests of random lengths. It fails if memory grows after the second round, which
/// ends the warm-up, or if a round's last answer differs from the one that its request gets alone.
pub fn soak(engine: &mut Engine) -> Result<String> {
    let (mut random, vocabulary) = (fastrand::Rng::with_seed(0), engine.weights.config.vocab_size);
    let (context, start) = (engine.stream().context().clone(), Instant::now());
    let (mut server, mut tokens, mut levels) = (Server { engine, ends: &[] }, 0, Vec::new());
    let mut last_answer = |requests: &[Request]| {
        let mut answer = Vec::new();
        server.run(requests, |event| {
            tokens += usize::from(matches!(event, Event::Token(..)));
            answer.extend(matches!(event, Event::Token(id, _) if id == EACH - 1).then_some(event));
            Ok(())
        })?;
        anyhow::Ok(answer)
    };
    for round in 0..ROUNDS {
        let requests = Vec::from_iter((0..EACH).map(|id| {
            let prompt =
                Vec::from_iter((0..random.usize(1..1200)).map(|_| random.u32(..vocabulary as u32)));
            Request { id, prompt, most_tokens: random.usize(1..64), seed: random.u64(..) }
        }));
        let (batched, alone) = (last_answer(&requests)?, last_answer(&requests[EACH - 1..])?);
        ensure!(batched == alone, "round {round}: {batched:?} in a batch, and {alone:?} alone");
        let host = memory_stats::memory_stats().context("the host's memory can't be read")?;
        let device = context.memory_info()?;
        levels.push([device.total - device.free, host.physical_mem].map(|n| n as isize / MIB));
    }
    let [device, host] = [0, 1].map(|side| levels[ROUNDS - 1][side] - levels[1][side]);
    let line = format!(
        "{} requests and {tokens} tokens in {:.1?}; MiB on the device and the host: {levels:?}",
        ROUNDS * EACH,
        start.elapsed()
    );
    ensure!(device <= 0 && host <= 8, "memory grew: {line}");
    Ok(line)
}
