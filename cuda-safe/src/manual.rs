//! Compiles every Rust snippet of the README and `docs/`, as doc tests.

macro_rules! pages {
    ($($name:ident = $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../../", $path))] mod $name {})*

        /// A page can't be left out of the list, and a snippet can't be marked to be skipped.
        ///
        /// ```
        /// let listed = [
        $(#[doc = concat!(stringify!($path), ",")])*
        /// ];
        /// let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("..");
        /// for entry in root.join("docs").read_dir().unwrap() {
        ///     let page = format!("docs/{}", entry.unwrap().file_name().display());
        ///     assert!(page.ends_with(".svg") || listed.contains(&&*page), "list {page} in manual.rs");
        /// }
        /// let known = ["", "rust", "rust,no_run", "sh", "text", "c", "cpp", "toml"];
        /// for page in listed {
        ///     let text = std::fs::read_to_string(root.join(page)).unwrap();
        ///     for fence in text.lines().filter_map(|line| line.trim().strip_prefix("```")) {
        ///         assert!(known.contains(&fence), "{page} has a block marked `{fence}`");
        ///     }
        /// }
        /// ```
        mod every_snippet_is_compiled {}
    };
}

pages! {
    readme = "README.md",
    architecture = "docs/architecture.md",
    attention = "docs/attention.md",
    bindings = "docs/bindings.md",
    calling_kernels = "docs/calling-kernels.md",
    convolution = "docs/convolution.md",
    debugging = "docs/debugging.md",
    devices = "docs/devices.md",
    dnn = "docs/dnn.md",
    graphs = "docs/graphs.md",
    guide = "docs/guide.md",
    interop = "docs/interop.md",
    kernel_cache = "docs/kernel-cache.md",
    kernels = "docs/kernels.md",
    llama = "docs/llama.md",
    migrating = "docs/migrating.md",
    nccl = "docs/nccl.md",
    performance = "docs/performance.md",
    safety = "docs/safety.md",
    testing = "docs/testing.md",
    transfers = "docs/transfers.md",
    troubleshooting = "docs/troubleshooting.md",
    virtual_memory = "docs/virtual-memory.md",
}
