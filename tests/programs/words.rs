// Allocates through Rust's collections, on two threads.
use std::collections::BTreeMap;

#[inline(never)]
fn count_words(count: u32) -> usize {
    let mut words = BTreeMap::new();
    for i in 0..count {
        *words.entry(format!("word{}", i % 1000)).or_insert(0) += 1;
    }
    words.len()
}

fn main() {
    let worker = std::thread::spawn(|| count_words(5000));
    println!("{}", count_words(5000) + worker.join().unwrap());
}
