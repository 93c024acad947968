//! Contexts that follow work from thread to thread: futures, closures and requests.

#[allow(unsafe_code)]
mod future;
mod request;
#[cfg_attr(not(recorder), path = "inert.rs")]
mod scope;
#[cfg(feature = "tower")]
pub mod tower;
mod traceparent;
#[cfg(feature = "tracing")]
pub mod tracing;

use crate::ContextGuard;
pub use future::InContext;
pub use request::Request;

/// Gives a future contexts, which are set each time that it is polled, on any executor.
///
/// ```
/// # async fn load(id: u32) {}
/// # async fn example(path: &std::path::Path, id: u32) {
/// sprofile::with_ctx!(file = path; load(id)).await;
/// sprofile::with_ctx!("shard {id}"; load(id)).await;
/// # }
/// # fn is_send(_: impl Send) {}
/// # is_send(example("a".as_ref(), 1));
/// ```
///
/// Before the `;` goes anything that [`ctx!`](crate::ctx) takes. It is evaluated once, here.
///
/// The contexts nest inside those of the wrapped future that polls this one. Where there is none,
/// they nest inside those of the plain thread code that made it, and the polling thread's own are
/// hidden. A task spawned from a wrapped future starts afresh, unless it is given to [`inherit`].
#[macro_export]
macro_rules! with_ctx {
    ($($key:ident = $value:expr),+ $(,)?; $future:expr $(,)?) => {
        $crate::with_ctx!(@split [$($key = $value),+] ; $future)
    };
    (@split [$($context:tt)*] ; $future:expr $(,)?) => {{
        // A statement of its own, so that no temporary lives across the caller's `await`.
        let own = $crate::Contexts::__of($crate::ctx!($($context)*));
        own.__nest($future)
    }};
    (@split [$($context:tt)*] $next:tt $($rest:tt)*) => {
        $crate::with_ctx!(@split [$($context)* $next] $($rest)*)
    };
    ($($all:tt)+) => {
        $crate::with_ctx!(@split [] $($all)+)
    };
}

/// A copy of the contexts and requests in force, to be used on any thread.
///
/// ```
/// let _c = sprofile::ctx!("import");
/// let contexts = sprofile::Contexts::current();
/// std::thread::scope(|threads| {
///     for shard in 0..4 {
///         let contexts = &contexts;
///         threads.spawn(move || contexts.run(|| shard * 2));
///     }
/// });
/// ```
///
/// They replace the thread's own while in use, so a stolen job never gets its thief's.
#[derive(Clone, Debug, Default)]
pub struct Contexts {
    words: Vec<u64>,
}

impl Contexts {
    /// Those of this thread, or of the future that it is polling.
    pub fn current() -> Self {
        Self { words: scope::visible() }
    }

    /// Calls `body` in these contexts alone.
    #[inline]
    pub fn run<R>(&self, body: impl FnOnce() -> R) -> R {
        scope::run(&self.words, body)
    }

    /// Polls `future` in these contexts alone.
    pub fn wrap<F: IntoFuture>(self, future: F) -> InContext<F::IntoFuture> {
        InContext::new(scope::Task::replacing(self.words), future.into_future())
    }

    #[doc(hidden)]
    pub fn __of(guard: ContextGuard) -> Self {
        Self { words: scope::take(guard) }
    }

    #[doc(hidden)]
    pub fn __nest<F: IntoFuture>(self, future: F) -> InContext<F::IntoFuture> {
        InContext::new(scope::Task::nesting(self.words), future.into_future())
    }
}

/// Gives a future the current contexts and requests: `tokio::spawn(sprofile::inherit(future))`.
pub fn inherit<F: IntoFuture>(future: F) -> InContext<F::IntoFuture> {
    Contexts::current().wrap(future)
}

/// Gives a closure the current contexts and requests.
///
/// ```
/// let _c = sprofile::ctx!("import");
/// std::thread::spawn(sprofile::inherit_fn(|| { /* in "import" */ })).join().unwrap();
/// ```
pub fn inherit_fn<R, F: FnOnce() -> R>(body: F) -> impl FnOnce() -> R {
    let contexts = Contexts::current();
    move || contexts.run(body)
}
