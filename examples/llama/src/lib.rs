//! A Llama server. To read it, start with [`Server::run`], and go on to [`Engine`].

mod check;
mod config;
mod decode;
mod engine;
mod files;
mod kernels;
mod prefill;
mod serve;
mod text;
mod weights;

pub use check::check;
pub use config::{Config, Share};
pub use engine::{Engine, Settings};
pub use files::Files;
pub use serve::{Event, Request, Server};
pub use text::{Text, read_prompts};
pub use weights::Weights;
