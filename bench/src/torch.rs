//! PyTorch as a contender: `pytorch.py` in a process of its own, which takes a turn when asked.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Instant;

use anyhow::{Context as _, Result, bail};
use cuda_safe::Stream;

use crate::row::{Contender, RAW};

/// Like raw, it makes its own calls.
pub const TORCH: Contender = Contender { name: "torch", current: false, ..RAW };
pub const TORCH_AGAIN: Contender = Contender { name: "torch_again", ..TORCH };

pub struct Torch {
    process: Child,
    answers: BufReader<ChildStdout>,
}

impl Torch {
    /// Runs `pytorch.py time` with these arguments, under `$PYTHON` or `python3`, until it is ready.
    pub fn start(arguments: &[&str]) -> Result<Self> {
        Self::start_script(include_str!("../pytorch.py"), &[&["time"], arguments].concat())
    }

    /// The same for another script, which answers as that one does.
    pub fn start_script(script: &str, arguments: &[&str]) -> Result<Self> {
        let python = std::env::var_os("PYTHON").unwrap_or("python3".into());
        let mut command = Command::new(&python);
        command.args(["-c", script]).args(arguments);
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.with_context(|| format!("starting {python:?}: set PYTHON"))?;
        let answers = BufReader::new(process.stdout.take().context("no pipe from PyTorch")?);
        let mut torch = Self { process, answers };
        loop {
            if let Some(versions) = torch.line()?.strip_prefix("ready ") {
                eprintln!("torch is {}", versions.trim());
                return Ok(torch);
            }
        }
    }

    /// It times the work, checks its result, and is idle again on return.
    pub fn turn(&mut self) -> Result<f64> {
        writeln!(self.process.stdin.as_mut().context("no pipe to PyTorch")?)?;
        let line = self.line()?;
        line.trim().parse().with_context(|| format!("PyTorch said {line:?}"))
    }

    fn line(&mut self) -> Result<String> {
        let mut line = String::new();
        if self.answers.read_line(&mut line)? == 0 {
            bail!("PyTorch's script ended with {}: its message is above", self.process.wait()?);
        }
        Ok(line)
    }
}

impl Drop for Torch {
    fn drop(&mut self) {
        // Waiting closes its input, which ends it.
        _ = self.process.wait();
    }
}

/// Our side of the script's function of this name.
pub fn seconds_per_call(
    stream: &Stream,
    calls: u32,
    mut call: impl FnMut() -> Result<()>,
) -> Result<f64> {
    let mut time = |count| {
        let start = Instant::now();
        (0..count).try_for_each(|_| call())?;
        stream.synchronize()?;
        Ok(start.elapsed().as_secs_f64() / f64::from(count))
    };
    time(calls.div_ceil(10)).and_then(|_| time(calls))
}
