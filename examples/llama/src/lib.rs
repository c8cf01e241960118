//! A Llama server. To read it, start with [`Server::run`], and go on to [`Engine`].

mod check;
mod config;
mod decode;
mod engine;
mod files;
mod prefill;
mod serve;
mod shards;
mod soak;
mod text;
mod weights;

pub use check::check;
pub use config::{Config, Share};
pub use engine::{Engine, Settings};
pub use files::Files;
pub use serve::{Event, Request, Server};
pub use shards::Shards;
pub use soak::soak;
pub use text::{Text, read_prompts};
pub use weights::{Wanted, Weights};
