//! Pyroscope's `push.v1.PusherService/Push`, as a unary call of the Connect protocol.

use super::{Push, Rules};
use crate::Row;
use crate::agent::labels;
use crate::export::pprof::{self, go::Layout};
use prost::Message;

pub(super) const RULES: Rules = Rules {
    name: "pyroscope",
    path: "/push.v1.PusherService/Push",
    variables: &["SPROFILE_PYROSCOPE_HEADERS"],
    headers: &[("content-type", "application/proto"), ("connect-protocol-version", "1")],
    is_retried: |status| {
        status.is_server_error() && status != 501 || status == 429 || status == 408
    },
    requests,
    reply: |_, body| {
        let error: serde_json::Value = serde_json::from_slice(body).unwrap_or_default();
        (error["message"].as_str().unwrap_or_default().into(), false)
    },
};

#[derive(Message)]
struct PushRequest {
    #[prost(message, repeated, tag = "1")]
    series: Vec<RawProfileSeries>,
}

#[derive(Message)]
struct RawProfileSeries {
    #[prost(message, repeated, tag = "1")]
    labels: Vec<LabelPair>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<RawSample>,
}

#[derive(Message)]
struct LabelPair {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    value: String,
}

#[derive(Message)]
struct RawSample {
    #[prost(bytes, tag = "1")]
    raw_profile: Vec<u8>,
}

fn profiles(push: &Push<'_>, layout: &Layout) -> Vec<Vec<u8>> {
    let labels = |row: &Row| labels::of_sample(row, &push.profile.catalog, push.context_keys);
    push.pieces(&layout.rows(push.profile), |rows, span| {
        layout.encode((push.profile, rows), (span, push.interval_ns), labels)
    })
}

fn requests(push: &Push<'_>) -> Vec<Vec<u8>> {
    let layouts: &[_] = match push.is_heap {
        true => &[Layout::ONLY_IN_USE],
        false => &[Layout::CPU, Layout::BLOCK, Layout::ONLY_ALLOCATED],
    };
    // One each, so that the server never takes part of a request that is then tried again.
    let request = |layout: &Layout, profile: Vec<u8>| {
        let labels = labels::of_series(layout.name, push.process, push.context_keys);
        let labels = labels.into_iter().map(|(name, value)| LabelPair { name, value }).collect();
        let samples = vec![RawSample { raw_profile: pprof::gzip(&profile) }];
        PushRequest { series: vec![RawProfileSeries { labels, samples }] }.encode_to_vec()
    };
    let each =
        layouts.iter().flat_map(|it| profiles(push, it).into_iter().map(move |p| request(it, p)));
    each.collect()
}
