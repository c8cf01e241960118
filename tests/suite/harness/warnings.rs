//! What the library logs, which is only its failures in `Drop`.

use std::mem;
use std::sync::Mutex;

static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());

struct Collector;

impl log::Log for Collector {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        WARNINGS.lock().unwrap().push(record.args().to_string());
    }

    fn flush(&self) {}
}

pub(super) fn collect() {
    log::set_logger(&Collector).expect("the only logger");
    log::set_max_level(log::LevelFilter::Warn);
}

pub fn take_warnings() -> Vec<String> {
    mem::take(&mut WARNINGS.lock().unwrap())
}

pub fn has_logged(words: &str) -> bool {
    WARNINGS.lock().unwrap().iter().any(|warning| warning.contains(words))
}
