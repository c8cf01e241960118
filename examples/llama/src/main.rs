//! The command line.

mod ranks;

use std::collections::HashMap;
use std::io::{self, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context as _, Error, Result, ensure};
use clap::{ArgGroup, Parser};
use cuda_safe::dnn::DnnHandle;
use cuda_safe::prelude::*;
use llama::{
    Config, Engine, Event, Files, Request, Server, Settings, Shards, Text, Weights, check,
    read_prompts, soak,
};

/// Answers prompts with a model of the Llama architecture.
#[derive(Parser)]
#[command(group(ArgGroup::new("work").required(true)))]
struct Arguments {
    /// The prompt, whose answer is printed as it comes
    #[arg(group = "work")]
    prompt: Option<String>,
    /// A file with a prompt on each line. Each answer is printed when it ends, as a line of JSON
    #[arg(long, group = "work", value_name = "FILE")]
    prompts: Option<PathBuf>,
    /// Hold the logits against a file from sample.py
    #[arg(long, group = "work", value_name = "SAMPLE")]
    check: Option<PathBuf>,
    /// Serve 2,000 random requests, and fail unless memory stays flat
    #[arg(long, group = "work")]
    soak: bool,
    /// A folder, or a name on the Hugging Face Hub
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: String,
    /// The most tokens of an answer
    #[arg(long, default_value = "512")]
    max_tokens: NonZeroUsize,
    /// 0 takes the likeliest token
    #[arg(long, default_value_t = 0.0)]
    temperature: f32,
    /// For sampling, with a temperature
    #[arg(long, default_value_t = 0)]
    seed: u64,
    /// The most sequences at a time
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u16).range(1..=256))]
    batch: u16,
    /// MiB for the caches, on each rank
    #[arg(long, default_value_t = 4096, value_parser = clap::value_parser!(u32).range(2..))]
    budget: u32,
    /// Split the model over this many processes, each on its own GPU if there are enough
    #[arg(long, default_value = "1")]
    ranks: NonZeroUsize,
    #[arg(long, hide = true, default_value_t = 0, requires = "id")]
    rank: usize,
    #[arg(long, hide = true)]
    id: Option<String>,
}

fn main() -> Result<()> {
    let arguments = Arguments::parse();
    let Arguments { rank, temperature, .. } = arguments;
    ensure!((0.0..f32::INFINITY).contains(&temperature), "the temperature can't be {temperature}");
    let device = Device::count()
        .and_then(|count| Device::get(rank % count.max(1)))
        .context("this program needs an NVIDIA GPU")?;
    let prompts = match &arguments.prompts {
        Some(path) => {
            let is_shared = arguments.ranks.get() > 1 && path.exists();
            ensure!(
                !is_shared || path.is_file(),
                "each rank reads the prompts, so they must be in a file"
            );
            read_prompts(path)?
        }
        None => arguments.prompt.iter().map(|prompt| (1, prompt.clone())).collect(),
    };
    let (files, ranks) = (Files::find(&arguments.model)?, arguments.ranks.get());
    let config = Config::parse(&files.text("config.json")?)?;
    let share = config.share(rank, ranks)?;
    let text = (!prompts.is_empty()).then(|| Text::read(&files)).transpose()?;
    let shards = Shards::open(&files)?;
    if ranks > 1 && arguments.id.is_none() {
        return ranks::start(ranks);
    }

    let start = Instant::now();
    let world =
        arguments.id.as_ref().map(|id| ranks::join(&device, id, rank, ranks)).transpose()?;
    let mut dnn = DnnHandle::new(&Context::primary(&device)?)?;
    let stream = dnn.stream().clone();
    let weights = Weights::load(&stream, config, share, |wanted| shards.read(&mut dnn, wanted))?;
    let batch =
        usize::from(arguments.batch).min(if text.is_some() { prompts.len() } else { usize::MAX });
    let settings = Settings { batch, budget: (arguments.budget as usize / 2) << 21, temperature };
    let (mut engine, loaded) = (Engine::new(dnn, weights, settings, world)?, start.elapsed());

    let mut output: Box<dyn Write> =
        if rank == 0 { Box::new(io::stdout()) } else { Box::new(io::sink()) };
    let summary = match (&text, &arguments.check) {
        (Some(text), _) => answer(&mut engine, text, &prompts, &arguments, &mut output)?,
        (None, Some(sample)) => check(&mut engine, sample, temperature)?,
        (None, None) => soak(&mut engine)?,
    };
    if rank == 0 {
        eprintln!("loaded in {loaded:.2?}; {summary}");
    }
    engine.close()
}

/// Writes the answers, and gives a line about their speed.
fn answer(
    engine: &mut Engine,
    text: &Text,
    prompts: &[(usize, String)],
    arguments: &Arguments,
    output: &mut dyn Write,
) -> Result<String> {
    let request = |(line, prompt): &(usize, String)| {
        let (most_tokens, seed) =
            (arguments.max_tokens.get(), arguments.seed.rotate_left(32) ^ *line as u64);
        Ok(Request { id: *line, prompt: text.encode(prompt)?, most_tokens, seed })
    };
    let requests = prompts.iter().map(request).collect::<Result<Vec<_>>>()?;
    let (mut pieces, mut answers) =
        (text.tokenizer.decode_stream(true), HashMap::<_, Vec<_>>::new());
    let (start, mut first, mut count) = (Instant::now(), None, 0_u32);
    Server { engine, ends: &text.ends }.run(&requests, |event| {
        first.get_or_insert_with(|| start.elapsed());
        count += u32::from(matches!(event, Event::Token(..)));
        match (event, arguments.prompts.is_some()) {
            (Event::Token(_, token), false) => write!(
                output,
                "{}",
                pieces.step(token).map_err(Error::from_boxed)?.unwrap_or_default()
            )?,
            (Event::End(_), false) => writeln!(output)?,
            (Event::Token(line, token), true) => answers.entry(line).or_default().push(token),
            (Event::End(line), true) => {
                let tokens = answers.remove(&line).unwrap_or_default();
                let answer = text.tokenizer.decode(&tokens, true).map_err(Error::from_boxed)?;
                writeln!(output, "{}", serde_json::json!({ "line": line, "answer": answer }))?
            }
        }
        Ok(output.flush()?)
    })?;
    let first = first.unwrap_or_default();
    let rate = f64::from(count.saturating_sub(1)) / (start.elapsed() - first).as_secs_f64();
    Ok(format!("first token after {first:.1?}; {count} tokens, at {rate:.0} a second"))
}
