//! Models and prompts from their files.

use std::fs;
use std::process::Command;

use anyhow::Result;
use cuda_safe::prelude::*;
use llama::{Files, Text, read_prompts};
use safetensors::SafeTensors;
use serde_json::json;

use crate::{fails, load, save_tiny, simulator, tiny_config};

const SMOL: &str = "HuggingFaceTB/SmolLM2-135M-Instruct";

#[test]
fn smollm2_loads_whole_or_split_and_its_prompt_has_the_ids_that_transformers_gives() -> Result<()> {
    let (_turn, files) = (simulator(), Files::find(SMOL)?);
    let text = Text::read(&files)?;
    let wanted = [
        1, 9690, 198, 2683, 359, 253, 5356, 5646, 11173, 3365, 3511, 308, 34519, 28, 7018, 411,
        407, 19712, 8182, 2, 198, 1, 4093, 198, 63, 45586, 1264, 2447, 11180, 307, 47, 15107, 116,
        218, 216, 33, 34, 27, 35, 2, 198, 1, 520, 9531, 198,
    ];
    assert_eq!(text.encode("Où est Genève? 🦀 12+3")?, wanted);
    assert!(text.ends.contains(&2));

    let Files::Hub(repo, _) = &files else { panic!("there is a folder of that name") };
    let path = repo.get("model.safetensors")?;
    let (bytes, folder) = (fs::read(&path)?, Files::Folder(path.parent().unwrap().into()));
    let (trained, mut tokenizer) = (tempfile::tempdir()?, text.tokenizer.clone());
    tokenizer
        .with_truncation(Some(tokenizers::TruncationParams { max_length: 2, ..Default::default() }))
        .unwrap();
    tokenizer.save(trained.path().join("tokenizer.json"), false).unwrap();
    assert_eq!(
        Text::read(&Files::Folder(trained.path().into()))?.encode("12+3")?,
        [33, 34, 27, 35]
    );
    let stored = SafeTensors::deserialize(&bytes)?.tensor("model.embed_tokens.weight")?;
    for place in [(0, 1), (1, 2)] {
        assert!(load(&folder, place)?.1.embeddings.cast::<u8>()?.to_vec()? == stored.data());
    }
    fails(load(&folder, (0, 4)), "over 3 ranks, not 4");
    Ok(())
}

#[test]
fn what_is_wrong_with_a_model_is_named() -> Result<()> {
    let (_turn, folder) = (simulator(), tempfile::tempdir()?);
    let (files, path) = (Files::Folder(folder.path().into()), |name| folder.path().join(name));
    fails(load(&files, (0, 1)), "no file `config.json`");
    save_tiny(folder.path())?;
    for (key, value, words) in [
        ("model_type", json!("qwen2"), "\"qwen2\", and only"),
        ("attention_bias", json!(true), "`attention_bias` is true"),
        ("head_dim", json!(80), "heads of 80"),
        ("num_key_value_heads", json!(0), "can't share 0"),
        ("rope_scaling", json!({ "rope_type": "yarn" }), "`yarn`"),
        ("rope_scaling", json!({ "type": "linear" }), "lacks a factor"),
        ("tie_word_embeddings", json!(false), "no tensor `lm_head.weight`"),
        (
            "intermediate_size",
            json!(128),
            "gate_proj.weight` is [192, 64], and `config.json` makes it [128, 64]",
        ),
    ] {
        let mut config = tiny_config();
        config[key] = value;
        fs::write(path("config.json"), config.to_string())?;
        fails(load(&files, (0, 1)), words);
    }
    fs::write(path("config.json"), format!("\u{feff}{}", tiny_config()))?;
    load(&files, (0, 1))?;
    let whole = fs::read(path("2.safetensors"))?;
    fs::write(path("2.safetensors"), &whole[..whole.len() - 1])?;
    fails(load(&files, (0, 1)), "loading `model.norm.weight`");
    fs::write(path("2.safetensors"), "version of a pointer")?;
    fails(load(&files, (0, 1)), "Git LFS");
    Ok(())
}

#[test]
fn prompts_are_the_same_however_their_file_was_saved() -> Result<()> {
    let file = tempfile::NamedTempFile::new()?;
    let read = |bytes: &[u8]| fs::write(&file, bytes).map(|()| read_prompts(file.path()));
    let wide = |text: &str| Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
    for bytes in [
        "é\n\nb".into(),
        "\u{feff}é\r\n \r\nb\r\n".into(),
        "é\r\rb\r".into(),
        wide("\u{feff}é\r\n\r\nb"),
    ] {
        assert_eq!(read(&bytes)??, [(1, "é".into()), (3, "b".into())]);
    }
    fails(read(b"\xe9\n")?, "save it as UTF-8");
    fails(read(&wide("a\nb"))?, "save it as UTF-8");
    fails(read(b"\n")?, "no prompt");
    Ok(())
}

#[test]
fn with_no_gpu_it_says_so_before_it_downloads() -> Result<()> {
    let home = tempfile::tempdir()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_llama"));
    let output = command
        .arg("Hello")
        .env("CUDA_VISIBLE_DEVICES", "")
        .env("HF_HOME", home.path())
        .output()?;
    assert!(
        !output.status.success()
            && String::from_utf8(output.stderr)?.contains("needs an NVIDIA GPU")
    );
    assert_eq!(fs::read_dir(&home)?.count(), 0);
    Ok(())
}
