//! Times and sizes for people to read.

use std::time::Duration;

pub fn time(duration: Duration) -> String {
    scaled(duration.as_secs_f64() * 1e6, 1000.0, &["us", "ms", "s"])
}

pub fn size(bytes: usize) -> String {
    if bytes < 1024 {
        format!("{bytes} B")
    } else {
        scaled(bytes as f64 / 1024.0, 1024.0, &["KiB", "MiB", "GiB", "TiB"])
    }
}

fn scaled(value: f64, step: f64, units: &[&str]) -> String {
    match units {
        [_, larger @ ..] if value >= step && !larger.is_empty() => scaled(value / step, step, larger),
        _ => format!("{value:.*} {}", usize::from(value < 100.0) + usize::from(value < 10.0), units[0]),
    }
}
