//! One release of NVIDIA's headers, and what the C compiler makes of code that includes them.

use std::collections::BTreeSet;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{fs, process};

use crate::support::outcome::Outcome;
use crate::support::{mock, references};

pub struct Release {
    pub name: &'static str,
    /// `CUDA_VERSION`: 12090 is 12.9.
    pub version: i32,
    folder: PathBuf,
}

impl Release {
    /// Oldest first.
    pub fn all() -> Outcome<Vec<Self>> {
        // References that lack these count as missing.
        references::find("include/13/cudaProfiler.h")?;
        references::find("include/13/cudnn.h")?;
        references::find("include/13/nccl.h")?;
        references::find("include/13/dlpack.h")?;
        ["11.8", "12.9", "13"].into_iter().map(Self::find).collect()
    }

    fn find(name: &'static str) -> Outcome<Self> {
        let header = references::find(&format!("include/{name}/cuda.h"))?;
        let text = fs::read_to_string(&header).unwrap();
        let version = text.lines().find_map(|line| line.strip_prefix("#define CUDA_VERSION "));
        let version = version.unwrap().trim().parse().unwrap();
        Ok(Self { name, version, folder: header.parent().unwrap().into() })
    }

    /// The words of `header` and of what it includes, after the preprocessor.
    pub fn words(&self, header: &str) -> Vec<String> {
        let output = self.compile(&format!("#include <{header}>\n"), &["-E", "-P"]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let text = String::from_utf8_lossy(&output.stdout);
        let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
        words.filter(|word| !word.is_empty()).map(String::from).collect()
    }

    /// The indices of the `bodies` that don't compile as the body of a function.
    ///
    /// The headers make `cuFoo` a macro for their newest `cuFoo_vN`. The `exact` names lose that.
    pub fn rejected(&self, bodies: &[String], exact: &[&str]) -> BTreeSet<usize> {
        let mut source = String::from("#include <stddef.h>\n#include <stdint.h>\n");
        // Our `cuda.h` stands for this one too.
        source += "#include <cudaProfiler.h>\n";
        // Each of our subsets has the name of the header that it stands for.
        let subsets = Path::new(env!("CARGO_MANIFEST_DIR")).join("cuda-sys/include");
        for subset in fs::read_dir(subsets).unwrap() {
            let real = self.folder.join(subset.unwrap().file_name());
            if real.exists() {
                if real.ends_with("nccl.h") {
                    source += "#include <driver_types.h>\n";
                }
                writeln!(source, "#include {real:?}").unwrap();
            }
        }
        exact.iter().for_each(|name| writeln!(source, "#undef {name}").unwrap());
        let prelude = self.compile(&source, &["-fsyntax-only"]);
        assert!(prelude.status.success(), "{}", String::from_utf8_lossy(&prelude.stderr));

        source += "#line 1 \"body\"\n";
        for (index, body) in bodies.iter().enumerate() {
            writeln!(source, "void body_{index}(void) {{ {body} }}").unwrap();
        }
        let output = self.compile(&source, &["-fsyntax-only", "-Werror=enum-conversion"]);
        let log = String::from_utf8_lossy(&output.stderr);
        let rejected: BTreeSet<_> = (log.lines().filter(|line| line.contains("error: ")))
            .filter_map(|line| line.strip_prefix("body:")?.split(':').next()?.parse().ok())
            .map(|line: usize| line - 1)
            .collect();
        assert_eq!(output.status.success(), rejected.is_empty(), "{log}");
        rejected
    }

    fn compile(&self, source: &str, flags: &[&str]) -> process::Output {
        let file = tempfile::Builder::new().suffix(".c").tempfile().unwrap();
        fs::write(&file, source).unwrap();
        let mut command = mock::compiler();
        // With this macro, the headers also declare the older versions of their functions.
        command.args(["-D__CUDA_API_VERSION_INTERNAL", "-I"]).arg(&self.folder);
        // cuBLAS includes these two for C++ alone, and they would need much of the toolkit.
        command.args(["-D__CUDA_FP16_H__", "-D__CUDA_BF16_H__"]);
        // So would this one, of which NCCL needs only the type of a stream.
        command.arg("-D__CUDA_RUNTIME_H__");
        command.env("LC_ALL", "C").args(flags).arg(file.path()).output().unwrap()
    }
}
