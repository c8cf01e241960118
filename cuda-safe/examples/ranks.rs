//! Two processes sum their buffers with NCCL, swap them, and replay the sum in a graph.
//!
//! `cargo run --release --features nccl --example ranks` starts both, on one GPU. On two machines,
//! run `ranks 0` on one, and on the other the command that it prints.

#[path = "common/report.rs"]
mod report;

use std::error::Error;
use std::io::{BufRead, BufReader};
use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, str};

use cuda_safe::nccl::{self, Communicator, Reduction, UniqueId};
use cuda_safe::prelude::*;

type Outcome<T = ()> = Result<T, Box<dyn Error>>;

const LEN: usize = 1 << 18;
const REPLAYS: u32 = 10;
const TIMEOUT: Duration = Duration::from_secs(60);
const INVITATION: &str = "Start the other rank with: ranks 1 ";

fn work(rank: usize, id: &UniqueId) -> Outcome {
    let (device, start) = (Device::get(0)?, Instant::now());
    let say = |what: &str| println!("rank {rank} {:>7.3} s  {what}", start.elapsed().as_secs_f64());
    // SAFETY: both ranks run this function, so they make the same calls.
    let world = unsafe { Communicator::join(&device, id, rank, 2, TIMEOUT) }?;
    let (compute, network) = (Stream::new(world.context())?, Stream::new(world.context())?);
    say("Joined");

    let (mut x, mut y) = (DeviceBuffer::alloc(&compute, LEN)?, DeviceBuffer::alloc(&compute, LEN)?);
    compute.fill(&mut x, rank as f32 + 1.0)?;
    world.all_reduce(&network, &mut y, &x, Reduction::Sum)?; // The GPU waits for the fill.
    expect(&y, 3.0)?;
    say("Summed both ranks' buffers");

    let other = 1 - rank;
    nccl::group(|group| {
        world.send(group.on(&network), &x, other)?;
        world.receive(group.on(&network), &mut y, other)
    })?;
    expect(&y, other as f32 + 1.0)?;
    say("Swapped them");

    let sum = network
        .capture(|s| Ok(world.all_reduce_in_place(s, &mut x, Reduction::Sum)?))?
        .instantiate()?;
    (0..REPLAYS).try_for_each(|_| network.replay(&sum))?;
    expect(&x, 1.5 * 2_f32.powi(REPLAYS as i32))?;
    say("Replayed the sum in a graph");

    drop(sum);
    world.close()?;
    say("All results are right.");
    Ok(())
}

fn expect(buffer: &DeviceBuffer<f32>, value: f32) -> Outcome {
    let wrong = buffer.to_vec()?.into_iter().find(|&got| got != value);
    wrong.map_or(Ok(()), |got| Err(format!("expected {value}, and got {got}").into()))
}

fn first_rank() -> Outcome {
    let id = UniqueId::new()?;
    println!("{INVITATION}{}", id.to_bytes().map(|byte| format!("{byte:02x}")).concat());
    work(0, &id)
}

fn second_rank(hex: &str) -> Outcome {
    let byte = |digits| u8::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let bytes: Option<Vec<_>> = hex.as_bytes().chunks(2).map(byte).collect();
    let bytes = bytes.and_then(|bytes| bytes.try_into().ok());
    work(1, &UniqueId::from_bytes(bytes.ok_or("that is not an id that rank 0 printed")?))
}

/// NCCL refuses two ranks on one GPU. So each poses as a machine, and they talk over loopback.
fn both_ranks() -> Outcome {
    let program = env::current_exe()?;
    let rank = |number: &str| {
        let mut command = Command::new(&program);
        command.arg(number).env("NCCL_HOSTID", format!("rank-{number}"));
        command.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1");
        command
    };
    let mut ranks = vec![rank("0").stdout(Stdio::piped()).spawn()?];
    for line in BufReader::new(ranks[0].stdout.take().ok_or("rank 0 has no output")?).lines() {
        let line = line?;
        match line.strip_prefix(INVITATION) {
            Some(id) => ranks.push(rank("1").arg(id).spawn()?),
            None => println!("{line}"),
        }
    }
    let statuses = ranks.iter_mut().map(|rank| rank.wait()).collect::<Result<Vec<_>, _>>()?;
    let failed = statuses.iter().position(|status| !status.success());
    failed.map_or(Ok(()), |rank| Err(format!("rank {rank} failed: {}", statuses[rank]).into()))
}

fn main() -> ExitCode {
    let arguments = Vec::from_iter(env::args().skip(1));
    let outcome = match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        [] => both_ranks(),
        ["0"] => first_rank(),
        ["1", id] => second_rank(id),
        _ => Err("usage: ranks, or ranks 0, or ranks 1 ID".into()),
    };
    report::report(outcome)
}
