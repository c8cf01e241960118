//! A model's files, in a folder or on the Hugging Face Hub.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use hf_hub::Cache;
use hf_hub::api::sync::{ApiBuilder, ApiRepo};
use serde::de::DeserializeOwned;

/// Where a model is.
pub enum Files {
    /// On this machine.
    Folder(PathBuf),
    /// On the Hub, with the names of its files. Each is downloaded when it is first needed.
    Hub(Box<ApiRepo>, Vec<String>),
}

impl Files {
    /// The folder at this path if there is one, and else the Hub's model of this name. If the
    /// Hub doesn't answer, an earlier download serves.
    pub fn find(model: &str) -> Result<Self> {
        if Path::new(model).is_dir() {
            return Ok(Self::Folder(model.into()));
        }
        let repo = ApiBuilder::from_env().build()?.model(model.into());
        let downloaded = Cache::from_env().model(model.into()).get("config.json");
        match (repo.info(), downloaded.as_deref().and_then(Path::parent)) {
            (Ok(info), _) => {
                let names = info.siblings.into_iter().map(|file| file.rfilename).collect();
                Ok(Self::Hub(repo.into(), names))
            }
            (Err(_), Some(folder)) => Ok(Self::Folder(folder.into())),
            (Err(error), None) => {
                Err(error).context(format!("`{model}` is no folder, and the Hub doesn't give it"))
            }
        }
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        match self {
            Self::Folder(folder) => folder.join(name).is_file(),
            Self::Hub(_, names) => names.iter().any(|other| other == name),
        }
    }

    pub(crate) fn path(&self, name: &str) -> Result<PathBuf> {
        ensure!(self.has(name), "the model has no file `{name}`");
        match self {
            Self::Folder(folder) => Ok(folder.join(name)),
            Self::Hub(repo, _) => repo.get(name).with_context(|| {
                format!("`{name}` can't be downloaded: try again, or use `hf download` first")
            }),
        }
    }

    /// The text of one of its files.
    pub fn text(&self, name: &str) -> Result<String> {
        read_text(&self.path(name)?)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        serde_json::from_str(&self.text(name)?).with_context(|| format!("reading `{name}`"))
    }
}

/// A file in UTF-8, or in UTF-16 with a byte-order mark.
pub(crate) fn read_text(path: &Path) -> Result<String> {
    let bytes = fs::read(path).with_context(|| format!("reading {}", path.display()))?;
    let (text, encoding, is_malformed) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!is_malformed, "{} is not in {}: save it as UTF-8", path.display(), encoding.name());
    Ok(text.into_owned())
}
