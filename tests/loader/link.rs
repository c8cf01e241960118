//! The feature `link`, in a program of its own that cargo builds.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::root::Root;
use crate::support::mock;
use crate::support::outcome::{Ignored, Outcome};

const PROGRAM: &str = r#"fn main() {
    let mut version = 0;
    match cuda_sys::driver() {
        Ok(driver) => _ = unsafe { driver.cuDriverGetVersion(&mut version) },
        Err(error) => return print!("{error}"),
    }
    print!("{version}");
}"#;

/// Links against the stub, as a build with the toolkit and no GPU does.
fn build() -> Outcome<PathBuf> {
    let (cargo, sys) = (Path::new(env!("CARGO")), Path::new(env!("CARGO_MANIFEST_DIR")));
    if !cargo.exists() || !sys.join("Cargo.lock").exists() {
        return Err(Ignored("it needs cargo and the sources".into()));
    }
    let project = Path::new(env!("CARGO_TARGET_TMPDIR")).join("linked");
    mock::stub(&project.join("libcuda.so"));
    let manifest = format!(
        r#"workspace = {{}}
        package = {{ name = "linked", edition = "2024" }}
        bin = [{{ name = "linked", path = "main.rs" }}]
        profile.dev.debug = false
        [dependencies]
        cuda-safe-sys = {{ path = {sys:?}, default-features = false, features = ["link"] }}"#
    );
    fs::write(project.join("Cargo.toml"), manifest).unwrap();
    fs::write(project.join("main.rs"), PROGRAM).unwrap();
    fs::copy(sys.join("Cargo.lock"), project.join("Cargo.lock")).unwrap();
    let mut command = Command::new(cargo);
    command.args(["rustc", "--offline", "--target-dir", "target", "--", "-L"]).arg(&project);
    let output = command.current_dir(&project).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(project.join("target/debug/linked"))
}

pub fn a_linked_program_needs_the_driver_to_start_and_refuses_another() -> Outcome {
    let mut root = Root::new()?;
    let program = build()?;
    mock::driver(&root.path("chosen.so"), 12020);

    let output = root.command(&program).output().unwrap();
    let log = String::from_utf8_lossy(&output.stderr);
    assert!(log.contains("error while loading shared libraries: libcuda.so.1"), "{log}");

    // It lacks nearly every function, as an old driver lacks some.
    mock::driver(&root.path("listed/libcuda.so.1"), 12010);
    root.list(&["listed"]);
    let run =
        |root: &Root| String::from_utf8(root.command(&program).output().unwrap().stdout).unwrap();
    assert_eq!(run(&root), "12010");

    root.set("CUDA_SAFE_DRIVER", root.path("listed/../listed/libcuda.so.1"));
    assert_eq!(run(&root), "12010");

    root.set("CUDA_SAFE_DRIVER", root.path("chosen.so"));
    let said = run(&root);
    for word in ["CUDA_SAFE_DRIVER", "chosen.so", "listed/libcuda.so.1", "`link`", "LD_PRELOAD"] {
        assert!(said.contains(word), "{word:?} is not in: {said}");
    }

    root.set("LD_PRELOAD", root.path("chosen.so"));
    assert_eq!(run(&root), "12020");
    Ok(())
}
