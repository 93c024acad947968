//! Async services, set up as the manual says. They run until they are terminated.

use crate::endpoints::{self, Endpoint};
use crate::peers;
use tokio::runtime::Builder;
use tracing_subscriber::prelude::*;

type Part = fn(bool) -> Endpoint;

const ALL: [Part; 6] = [
    endpoints::checkout,
    endpoints::invoice,
    endpoints::search,
    endpoints::stock,
    endpoints::thumbnail,
    endpoints::prices,
];

fn serve(mut runtime: Builder, parts: &[Part], is_faulty: bool) {
    tracing_subscriber::registry().with(sprofile::tracing::layer()).init();
    runtime.worker_threads(2).enable_all().build().unwrap().block_on(async {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, mut app) = (listener.local_addr().unwrap().to_string(), axum::Router::new());
        let parts = parts.iter().map(|part| part(is_faulty)).chain([endpoints::background()]);
        for (routes, path, gap_ms) in parts {
            app = app.merge(routes);
            peers::start(&["gets", &address, path, &gap_ms.to_string()]);
        }
        axum::serve(listener, app.layer(sprofile::tower::ServerLayer::new())).await.unwrap();
    });
}

macro_rules! twins {
    ($($faulty:ident $healthy:ident: $runtime:ident $parts:expr;)*) => {$(
        pub fn $faulty() {
            serve(Builder::$runtime(), &$parts, true);
        }

        pub fn $healthy() {
            serve(Builder::$runtime(), &$parts, false);
        }
    )*};
}

twins! {
    slow_call quick_calls: new_multi_thread [endpoints::checkout];
    blocking_call call_on_pool: new_multi_thread [endpoints::invoice];
    exhausted_pool ample_pool: new_multi_thread [endpoints::search];
    actor_asks_itself sound_actor: new_multi_thread [endpoints::stock];
    unbounded_cache bounded_cache: new_multi_thread [endpoints::thumbnail];
    held_mutex brief_mutex: new_multi_thread [endpoints::prices];
    six_problems six_cures: new_multi_thread ALL;
    six_problems_on_one_thread six_cures_on_one_thread: new_current_thread ALL;
}
