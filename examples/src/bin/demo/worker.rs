//! The batch job: totals sales by region. The two `sprofile` lines are all that profiling takes.

use std::collections::BTreeMap;
use std::error::Error;
use std::fs::File;
use std::time::Duration;

pub fn run(files: &[String]) -> Result<(), Box<dyn Error>> {
    sprofile::Config::new().interval(Duration::from_millis(10)).service("sales-report").start();
    for path in files {
        let _c = sprofile::ctx!(file = path);
        let totals = total_by_region(path)?;
        println!("{path}: {} regions", totals.len());
    }
    Ok(())
}

#[inline(never)]
fn total_by_region(path: &str) -> Result<BTreeMap<String, f64>, Box<dyn Error>> {
    let mut reader = csv::Reader::from_reader(File::open(path)?);
    let (mut totals, mut row) = (BTreeMap::new(), csv::StringRecord::new());
    while read_row(&mut reader, &mut row)? {
        let amount: f64 = row[2].parse()?;
        let share = amount / distinct_tags(&row[3]).len() as f64;
        *totals.entry(row[1].to_owned()).or_default() += share;
    }
    Ok(totals)
}

#[inline(never)]
fn read_row(
    reader: &mut csv::Reader<File>,
    row: &mut csv::StringRecord,
) -> Result<bool, Box<dyn Error>> {
    Ok(reader.read_record(row)?)
}

/// Quadratic, which nobody notices until a row has thousands of tags.
#[inline(never)]
fn distinct_tags(tags: &str) -> Vec<&str> {
    let mut distinct = Vec::new();
    for tag in tags.split('|') {
        if !distinct.iter().any(|seen: &&str| seen.bytes().eq(tag.bytes())) {
            distinct.push(tag);
        }
    }
    distinct
}
