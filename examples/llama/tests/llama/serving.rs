//! The scheduler. The stand-ins make each token from the one before, by way of the cache, and prompts
//! have one token, so that no library is needed.

use std::iter;

use anyhow::Result;
use cuda_safe_sim::{register_kernel, violations, vmm_usage};
use llama::{Engine, Event, Files, Request, Server, Settings};

use crate::{VOCABULARY, fails, load, save_tiny, simulator};

const MIB: usize = 1 << 20;
const END: u32 = 0;

fn next(previous: u32, position: usize) -> u32 {
    (previous * 7 + position as u32) % VOCABULARY as u32
}

/// Each kernel passes a slot's token on in the first word of its row.
fn register_stand_ins() {
    register_kernel("embed", |k| {
        let (tokens, width) = (k.read::<u32>(k.arg(2), k.grid()[0] as usize), k.arg::<u32>(4));
        iter::zip(0.., tokens).for_each(|(slot, token)| {
            k.write(k.arg::<u64>(0) + u64::from(4 * slot * width), &[token])
        });
    });
    // The places of the output, the input and the batch among the arguments, and the bytes of an element.
    let products = [("project", [0, 2, 5], 4), ("gate", [0, 2, 5], 2), ("add", [1, 5, 6], 2)];
    for (name, [y, x, sizes], y_bytes) in products {
        register_kernel(name, move |k| {
            let [batch, outputs, inputs] = [0, 1, 2].map(|n| u64::from(k.arg::<u32>(sizes + n)));
            // With no inputs, `add` starts from the hidden state.
            let (x, pitch) = if inputs == 0 { (0, 4 * outputs) } else { (x, 2 * inputs) };
            for slot in 0..batch {
                let token = k.read::<u32>(k.arg::<u64>(x) + slot * pitch, 1);
                k.write(k.arg::<u64>(y) + slot * y_bytes * outputs, &token);
            }
        });
    }
    register_kernel("attend", |k| {
        let [heads, key_heads, size, width] =
            [6, 7, 8, 9].map(|index| u64::from(k.arg::<u32>(index)));
        let slots = k.grid()[1] as usize;
        let table = k.read::<u64>(k.arg(3), 2 * slots);
        for (slot, (&cache, &len)) in
            iter::zip(0.., table.iter().zip(&table[slots..])).filter(|(_, (_, len))| **len > 0)
        {
            let token =
                k.read::<u32>(k.arg::<u64>(4) + 4 * slot * (heads + 2 * key_heads) * size, 1)[0];
            let position = len / width - 1;
            k.write(cache + 2 * position * width, &[token]);
            // A cache that lost its first token would change the answer.
            let first = k.read::<u32>(cache, 1)[0];
            k.write(
                k.arg::<u64>(0) + 2 * slot * heads * size,
                &[next(token + first, position as usize)],
            );
        }
    });
    register_kernel("sample", |k| {
        for slot in 0..u64::from(k.grid()[0]) {
            let token = k.read::<u32>(k.arg::<u64>(2) + 4 * slot * VOCABULARY as u64, 1);
            k.write(k.arg::<u64>(0) + 4 * slot, &token);
        }
    });
}

fn engine(batch: usize, budget: usize) -> Result<Engine> {
    let folder = tempfile::tempdir()?;
    save_tiny(folder.path())?;
    register_stand_ins();
    let (dnn, weights) = load(&Files::Folder(folder.path().into()), (0, 1))?;
    Engine::new(dnn, weights, Settings { batch, budget, temperature: 0.0 }, None)
}

fn request(id: usize, token: u32, most_tokens: usize) -> Request {
    Request { id, prompt: vec![token], most_tokens, seed: 0 }
}

fn alone(&Request { id, ref prompt, most_tokens, .. }: &Request) -> Vec<Event> {
    let tokens = (0..most_tokens.min(99)).scan(prompt[0], |token, position| {
        *token = next(*token + prompt[0], position);
        Some(*token)
    });
    tokens
        .take_while(|&token| token != END)
        .map(|token| Event::Token(id, token))
        .chain([Event::End(id)])
        .collect()
}

#[test]
fn requests_under_a_tight_budget_get_the_answers_that_they_would_alone() -> Result<()> {
    let _turn = simulator();
    let mut engine = engine(4, 10 * MIB)?;
    let requests = Vec::from_iter(
        (0..300).map(|id| request(id, id as u32 % 49 + 1, [1, 30, 2, 9, 500, 22, 5][id % 7])),
    );
    let (mut events, mut open, mut most_open) = (vec![Vec::new(); requests.len()], 0, 0);
    Server { engine: &mut engine, ends: &[END] }.run(&requests, |event| {
        let (Event::Token(id, _) | Event::End(id)) = event;
        open += i32::from(events[id].is_empty()) - i32::from(event == Event::End(id));
        most_open = open.max(most_open);
        events[id].push(event);
        assert!(vmm_usage().physical_bytes <= 12 * MIB, "{:?}", vmm_usage());
        Ok(())
    })?;
    assert_eq!(events, Vec::from_iter(requests.iter().map(alone)));
    assert!((3..=5).contains(&most_open), "{most_open}");
    engine.close()?;
    assert_eq!(violations(), [""; 0]);
    Ok(())
}

#[test]
fn a_request_that_can_never_run_is_refused_before_any_has() -> Result<()> {
    let _turn = simulator();
    let mut engine = engine(2, 4 * MIB)?;
    for (bad, words) in [
        (request(7, 1, 99), "prompt 7: its cache needs 10 MiB, and the budget is 4"),
        (request(7, 50, 1), "no token 50"),
        (Request { prompt: vec![1; 100], ..request(7, 1, 1) }, "has 100 tokens"),
        (Request { prompt: vec![], ..request(7, 1, 1) }, "empty"),
    ] {
        let mut server = Server { engine: &mut engine, ends: &[] };
        fails(server.run(&[request(1, 1, 3), bad], |event| panic!("{event:?}")), words);
    }
    Ok(())
}
