//! Gives each input to every parser. The private ones are compiled in from the library's source.

#![no_main]

#[path = "../../cuda-safe/src/kernel/cache/entry.rs"]
mod entry;
#[expect(dead_code, reason = "the log is given here, not taken from an error")]
#[path = "../../cuda-safe/src/kernel/log.rs"]
mod log;
#[path = "../../cuda-safe/src/kernel/cache/makers.rs"]
mod makers;
#[path = "../../cuda-safe/src/kernel/cache/outline.rs"]
mod outline;
#[path = "../../cuda-safe/src/kernel/catalog/ptx.rs"]
mod ptx;
#[path = "../../cuda-safe/src/kernel/cache/scan.rs"]
mod scan;
#[path = "../../cuda-safe/src/kernel/cache/tokens.rs"]
mod tokens;

use cuda_safe::Image;

/// What those files name from the rest of the library.
mod error {
    pub struct CudaError;

    impl CudaError {
        pub fn log(&self) -> Option<&str> {
            None
        }
    }
}

/// The driver takes no length, so what is accepted must tell it where to stop.
fn image(input: &[u8]) {
    let is_binary =
        |bytes: &[u8]| bytes.starts_with(b"\x7fELF") || bytes.starts_with(b"\x50\xed\x55\xba");
    if let Ok(text) = Image::ptx(input) {
        let text = text.as_bytes();
        assert!(text.is_ascii() && !text.contains(&0) && !is_binary(text));
    }
    // SAFETY: no driver is given the image.
    let Ok(image) = (unsafe { Image::from_bytes(input) }) else { return };
    if is_binary(image.as_bytes()) {
        assert_eq!(image.as_bytes(), input);
        let number =
            |at: usize, len| input[at..][..len].iter().rfold(0, |n, &b| n << 8 | u128::from(b));
        let end = match input[0] {
            0x7f => {
                (number(0x20, 8) + number(0x38, 2) * 56).max(number(0x28, 8) + number(0x3c, 2) * 64)
            }
            _ => number(6, 2).max(16) + number(8, 8),
        };
        assert!(end <= input.len() as u128, "its headers run to {end}");
    }
}

fn log(text: &str) {
    let diagnostics = log::parse(text);
    let lines = text.lines().filter(|line| !line.trim().is_empty()).count();
    assert_eq!(diagnostics.iter().map(|d| d.message.split('\n').count()).sum::<usize>(), lines);
}

fn entry(input: &[u8]) {
    let key = entry::KeyBuilder::new("ptx").finish();
    assert_eq!(entry::decode(key, &entry::encode(key, input)), Some(input));
    if let Some(code) = entry::decode(key, input) {
        assert_eq!(entry::encode(key, code), input);
    }
}

fn scan(text: &str) {
    let mut scan = scan::Scan::default();
    let included = scan.read("a.cu", text);
    assert!(scan.outline.guesses().iter().all(|name| name.chars().all(tokens::is_in_word)));
    let mut names = included.iter().map(String::as_str).chain(scan.probed().into_iter().flatten());
    assert!(names.all(|name| !name.contains('\n')));
}

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let text = String::from_utf8_lossy(input);
    image(input);
    log(&text);
    entry(input);
    scan(&text);
    assert!(ptx::kernels(input).iter().all(|(symbol, _)| !symbol.is_empty()));
});
