//! OTLP/HTTP with binary protobuf.

use super::{Push, Rules};
use crate::Measure;
use crate::export::otlp::{self, Contents};
use crate::export::pprof::gzip;
use prost::Message;
use reqwest::StatusCode;

pub(super) const RULES: Rules = Rules {
    name: "otlp",
    path: "/v1development/profiles",
    variables: &["OTEL_EXPORTER_OTLP_PROFILES_HEADERS", "OTEL_EXPORTER_OTLP_HEADERS"],
    headers: &[("content-type", "application/x-protobuf"), ("content-encoding", "gzip")],
    is_retried: |status| matches!(status.as_u16(), 429 | 502..=504),
    requests,
    reply,
};

/// `ExportProfilesServiceResponse`.
#[derive(Message)]
struct Response {
    #[prost(message, optional, tag = "1")]
    partial_success: Option<Remark>,
}

/// `ExportProfilesPartialSuccess`, and `google.rpc.Status`, whose first field is its code.
#[derive(Message)]
struct Remark {
    #[prost(int64, tag = "1")]
    rejected: i64,
    #[prost(string, tag = "2")]
    message: String,
}

fn reply(status: StatusCode, body: &[u8]) -> (String, bool) {
    let remark = match status.is_success() {
        true => Response::decode(body).ok().and_then(|response| response.partial_success),
        false => Remark::decode(body).ok(),
    };
    remark.map(|remark| (remark.message, remark.rejected > 0)).unwrap_or_default()
}

fn requests(push: &Push<'_>) -> Vec<Vec<u8>> {
    let is_sent = |it: &Measure| *it != Measure::Wall && (*it == Measure::Live) == push.is_heap;
    let measures = &Vec::from_iter(Measure::ALL.iter().copied().filter(is_sent));
    let pieces = push.pieces(&Vec::from_iter(&push.profile.rows), |rows, span| {
        let has_context = &|key: &str| push.context_keys.iter().any(|named| named == key);
        let contents = Contents { measures, has_context, period: &|_| (span, push.interval_ns) };
        otlp::encode(push.profile, rows, &contents)
    });
    pieces.iter().map(|bytes| gzip(bytes)).collect()
}
