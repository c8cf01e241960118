//! One process for each rank.

use std::env;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context as _, Result, ensure};
use cuda_safe::Device;
use cuda_safe::nccl::{Communicator, UniqueId};

/// Runs this command again for each rank, and waits for them all.
pub fn start(ranks: usize) -> Result<()> {
    let (id, gpus) = (hex::encode(UniqueId::new()?.to_bytes()), Device::count()?);
    let start = |rank: usize| {
        let mut command = Command::new(env::current_exe()?);
        command.args(["--rank", &rank.to_string(), "--id", &id]).args(env::args_os().skip(1));
        if gpus < ranks {
            // NCCL refuses two ranks on one GPU. So each poses as a machine, and they talk over loopback.
            command.env("NCCL_HOSTID", format!("rank-{rank}"));
            command.env("NCCL_SOCKET_IFNAME", "lo").env("NCCL_IB_DISABLE", "1");
        }
        command.spawn()
    };
    let children = (0..ranks).map(start).collect::<Result<Vec<_>, _>>()?;
    let statuses: Vec<_> = children.into_iter().map(|mut child| child.wait()).collect();
    for (rank, status) in statuses.into_iter().enumerate() {
        ensure!(status?.success(), "rank {rank} failed");
    }
    Ok(())
}

pub fn join(device: &Device, id: &str, rank: usize, ranks: usize) -> Result<Communicator> {
    let id = UniqueId::from_bytes(hex::decode(id)?.try_into().ok().context("that is no id")?);
    // SAFETY: all ranks run one command on the same files, and so make the same calls.
    Ok(unsafe { Communicator::join(device, &id, rank, ranks, Duration::from_secs(120)) }?)
}
