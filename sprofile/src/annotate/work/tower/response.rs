//! Keeps a request going from its call until the end of its response's body.

use crate::annotate::work::future::Next;
use crate::annotate::work::scope::Task;
use http::{HeaderMap, Response};
use http_body::{Body, Frame, SizeHint};
use pin_project_lite::pin_project;
use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

pin_project! {
    /// The response to a call through one of these layers.
    #[must_use = "futures do nothing unless polled"]
    pub struct ResponseFuture<F> {
        #[pin]
        future: F,
        task: Option<Task>,
        between_frames: Next,
    }
}

impl<F> ResponseFuture<F> {
    pub(super) fn new(future: F, request: crate::Request, between_frames: Next) -> Self {
        Self { future, task: Some(Task::of_request(request)), between_frames }
    }
}

fn is_error<B>(response: &Response<B>) -> bool {
    response.status().is_server_error() || is_grpc_error(response.headers())
}

/// Whether the status is one that blames the server, as HTTP's 5xx do.
fn is_grpc_error(headers: &HeaderMap) -> bool {
    const STATUS: http::HeaderName = http::HeaderName::from_static("grpc-status");
    let status = headers.get(STATUS).map(|value| value.as_bytes());
    matches!(status, Some(b"2" | b"4" | b"12" | b"13" | b"14" | b"15"))
}

impl<F: Future<Output = Result<Response<B>, E>>, B: Body, E> Future for ResponseFuture<F> {
    type Output = Result<Response<ResponseBody<B>>, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.project();
        let between_frames = *this.between_frames;
        let next = |result: &F::Output| match result {
            Ok(response) if !response.body().is_end_stream() => between_frames,
            Ok(response) if !is_error(response) => Next::End,
            _ => Next::Failed,
        };
        let poll = match this.task {
            Some(task) => task.poll(cx, |cx| this.future.poll(cx), next),
            None => this.future.poll(cx),
        };
        poll.map_ok(|response| {
            if let Some(task) = this.task.as_ref().filter(|_| is_error(&response)) {
                task.fail();
            }
            response.map(|body| ResponseBody { body, task: this.task.take(), between_frames })
        })
    }
}

pin_project! {
    /// A response's body. It is polled within its request, which ends when it is done or dropped.
    pub struct ResponseBody<B> {
        #[pin]
        body: B,
        task: Option<Task>,
        between_frames: Next,
    }
}

impl<B: Body> Body for ResponseBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        let mut this = self.project();
        let Some(task) = this.task else { return this.body.poll_frame(cx) };
        let poll = |cx: &mut Context<'_>| {
            this.body.as_mut().poll_frame(cx).map(|frame| {
                let next = match &frame {
                    Some(Ok(it)) if it.is_data() && !this.body.is_end_stream() => {
                        *this.between_frames
                    }
                    Some(Ok(it)) if it.trailers_ref().is_some_and(is_grpc_error) => Next::Failed,
                    Some(Err(_)) => Next::Failed,
                    _ => Next::End,
                };
                (frame, next)
            })
        };
        task.poll(cx, poll, |(_, next)| *next).map(|(frame, _)| frame)
    }

    fn is_end_stream(&self) -> bool {
        self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.body.size_hint()
    }
}

/// Other layers, such as those that refuse a call, make empty responses with this.
impl<B: Default> Default for ResponseBody<B> {
    fn default() -> Self {
        Self { body: B::default(), task: None, between_frames: Next::End }
    }
}

impl<F> fmt::Debug for ResponseFuture<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}

impl<B: fmt::Debug> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.body.fmt(f)
    }
}
