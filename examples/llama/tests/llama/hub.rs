//! Downloads, from a hub of our own.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::{env, thread};

use anyhow::Result;
use llama::Files;

use crate::fails;

const CONFIG: &str = r#"{"model_type": "llama"}"#;

fn answer(mut client: TcpStream) -> Result<()> {
    let lines = BufReader::new(&client).lines().map_while(Result::ok);
    let request = String::from_iter(lines.take_while(|line| !line.is_empty()));
    let (status, body) = match request.split(' ').nth(1) {
        Some("/api/models/us/tiny/revision/main") => {
            (200, r#"{"sha": "c0", "siblings": [{"rfilename": "config.json"}]}"#)
        }
        Some("/us/tiny/resolve/main/config.json") => (200, CONFIG),
        _ => (404, "none"),
    };
    let (len, last) = (body.len(), body.len() - 1);
    write!(client, "HTTP/1.1 {status} -\r\nconnection: close\r\ncontent-length: {len}\r\n")?;
    write!(client, "content-range: bytes 0-{last}/{len}\r\netag: e0\r\nx-repo-commit: c0\r\n")?;
    Ok(write!(client, "\r\n{body}")?)
}

/// The hub and the cache are chosen by the environment, so it runs again in processes of its own.
#[test]
fn a_model_is_downloaded_by_name_and_then_needs_no_hub() -> Result<()> {
    if env::var_os("LLAMA_TEST_CHILD").is_some() {
        assert_eq!(Files::find("us/tiny")?.text("config.json")?, CONFIG);
        fails(Files::find("us/tiny")?.text("tokenizer.json"), "no file `tokenizer.json`");
        fails(Files::find("us/other"), "`us/other` is no folder, and the Hub doesn't give it");
    } else {
        let (hub, home) = (TcpListener::bind("127.0.0.1:0")?, tempfile::tempdir()?);
        let address = hub.local_addr()?;
        thread::spawn(move || hub.incoming().flatten().for_each(|client| _ = answer(client)));
        for endpoint in [format!("http://{address}"), format!("http://{address}/gone")] {
            let mut child = Command::new(env::current_exe()?);
            child.env_clear().env("LLAMA_TEST_CHILD", "1").env("HF_HOME", home.path());
            let output = child.env("HF_ENDPOINT", endpoint).arg("hub::").output()?;
            let printed = String::from_utf8(output.stdout)?;
            assert!(printed.contains("ok. 1 passed"), "{printed}");
        }
    }
    Ok(())
}
