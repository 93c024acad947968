//! A real workload: parses and prints a large JSON document with `serde_json` for some seconds.

#[cfg(not(target_os = "linux"))]
fn main() {}

#[cfg(target_os = "linux")]
fn main() {
    use serde_json::{Value, json};
    use sprofile_tests::work::*;

    fn document(rng: &mut fastrand::Rng, depth: u32) -> Value {
        let text = |rng: &mut fastrand::Rng| {
            (0..rng.usize(3..30)).map(|_| rng.alphanumeric()).collect::<String>()
        };
        match if depth == 0 { rng.u8(..3) } else { rng.u8(2..6) } {
            0 => json!(rng.f64()),
            1 => json!(rng.i64(..)),
            2 => json!(text(rng)),
            3 => (0..rng.usize(1..8)).map(|_| document(rng, depth - 1)).collect(),
            _ => Value::Object(
                (0..rng.usize(1..8)).map(|_| (text(rng), document(rng, depth - 1))).collect(),
            ),
        }
    }

    let mut rng = fastrand::Rng::with_seed(1);
    let text = (0..200).map(|_| document(&mut rng, 5)).collect::<Value>().to_string();
    start(config(1));
    let seconds: u64 = std::env::args().nth(1).unwrap().parse().unwrap();
    while thread_cpu() < ms(1000 * seconds) {
        let value: Value = serde_json::from_str(&text).unwrap();
        std::hint::black_box(value.to_string());
    }
}
