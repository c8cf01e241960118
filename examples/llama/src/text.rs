//! Prompts as tokens, and tokens as text.

use std::path::Path;

use anyhow::{Context as _, Error, Result, ensure};
use minijinja::{Environment, context};
use serde_json::Value;
use tokenizers::Tokenizer;

use crate::files::{Files, read_text};

/// A model's tokenizer, its chat template, and the tokens that end an answer.
pub struct Text {
    /// It also turns tokens into text.
    pub tokenizer: Tokenizer,
    /// The tokens that end an answer.
    pub ends: Vec<u32>,
    template: Option<String>,
    settings: Value,
}

impl Text {
    /// Reads them from the model's files.
    pub fn read(files: &Files) -> Result<Self> {
        let tokenizer = files.text("tokenizer.json")?.parse().map_err(Error::from_boxed);
        let mut tokenizer: Tokenizer = tokenizer.context("reading `tokenizer.json`")?;
        // The file may have those of the model's training.
        tokenizer.with_padding(None).with_truncation(None).map_err(Error::from_boxed)?;
        let json = |name| if files.has(name) { files.json(name) } else { Ok(Value::Null) };
        let settings = json("tokenizer_config.json")?;
        let template = match files.has("chat_template.jinja") {
            true => Some(files.text("chat_template.jinja")?),
            false => serde_json::from_value(settings["chat_template"].clone())
                .context("the model has several chat templates, which is not supported")?,
        };
        let mut ends = Vec::new();
        for name in ["config.json", "generation_config.json"] {
            let ids = json(name)?["eos_token_id"].clone();
            let ids = ids.as_array().cloned().unwrap_or(vec![ids]);
            ends.extend(ids.iter().filter_map(Value::as_u64).map(|id| id as u32));
        }
        Ok(Self { tokenizer, ends, template, settings })
    }

    /// The tokens of a user's message, up to where the answer starts. A model with no chat template
    /// gets the text as it is.
    pub fn encode(&self, prompt: &str) -> Result<Vec<u32>> {
        let text = match &self.template {
            Some(template) => {
                self.render(template, prompt).context("applying the chat template")?
            }
            None => prompt.into(),
        };
        let tokens =
            self.tokenizer.encode(text, self.template.is_none()).map_err(Error::from_boxed)?;
        Ok(tokens.get_ids().into())
    }

    fn render(&self, template: &str, prompt: &str) -> Result<String> {
        let mut jinja = Environment::new();
        jinja.set_trim_blocks(true);
        jinja.set_lstrip_blocks(true);
        jinja.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        let [bos_token, eos_token] = ["bos_token", "eos_token"]
            .map(|name| &self.settings[name])
            .map(|token| token.as_str().or(token["content"].as_str()).unwrap_or_default());
        let messages = [context! { role => "user", content => prompt }];
        let values = context! { messages, bos_token, eos_token, add_generation_prompt => true };
        Ok(jinja.render_str(template, values)?)
    }
}

/// Each line of a file that isn't blank, with its number.
pub fn read_prompts(path: &Path) -> Result<Vec<(usize, String)>> {
    let text = read_text(path)?.replace("\r\n", "\n");
    ensure!(!text.contains('\0'), "{} has zero bytes: save it as UTF-8", path.display());
    let lines = (1..).zip(text.split(['\n', '\r'])).filter(|(_, line)| !line.trim().is_empty());
    let prompts: Vec<_> = lines.map(|(number, line)| (number, line.into())).collect();
    ensure!(!prompts.is_empty(), "{} has no prompt", path.display());
    Ok(prompts)
}
