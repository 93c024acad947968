//! A job whose memory balloons for half a second on one input, between two ticks of the profiler.
//! Kill it then or later, and `sprofile-merge memory logs/*` names the function and the input.

use std::hint::black_box;
use std::time::Duration;

#[global_allocator]
static ALLOCATOR: sprofile::Allocator = sprofile::Allocator::system();

fn main() {
    sprofile::start(Duration::from_secs(1));
    for number in 0..200 {
        let (name, rows) = match number {
            12 => ("poster.img".to_owned(), 200),
            _ => (format!("photo-{number}.img"), 2),
        };
        let context = sprofile::ctx!(image = name);
        let pixels = decode(rows);
        println!("{name} is at its largest");
        std::thread::sleep(Duration::from_millis(100));
        drop((black_box(pixels), context));
        println!("{name} is done");
    }
}

/// Holds the whole image at once, where one row at a time would do.
#[inline(never)]
fn decode(rows: usize) -> Vec<Vec<u8>> {
    let mut pixels = Vec::new();
    for _ in 0..rows {
        pixels.push(vec![1; 1 << 20]);
        std::thread::sleep(Duration::from_millis(1));
    }
    pixels
}
