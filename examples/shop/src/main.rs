//! Runs two HTTP services on loopback, loads them for a few seconds, and prints why they were slow.
//!
//! The logs go in `logs/shop`. With `--no-merge` it only records. `serve` has all that a service
//! needs in order to be profiled.

mod carrier;
mod store;

use axum::Router;
use axum::body::Body;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use tracing_subscriber::prelude::*;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Client = legacy::Client<HttpConnector, Body>;

const LOGS: &str = "logs/shop";
const LOAD_TIME: Duration = Duration::from_secs(4);
/// A path, its number of customers, and the milliseconds that each rests between calls.
const CUSTOMERS: [(&str, u32, u64); 3] =
    [("/checkout/7", 6, 50), ("/search", 6, 10), ("/invoices/7", 1, 210)];

fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["carrier"] => runtime.block_on(serve("carrier", carrier::routes())),
        ["store", carrier] => runtime.block_on(serve("store", store::routes(carrier))),
        ["--no-merge"] => runtime.block_on(record()),
        [] => runtime.block_on(record()).and_then(|()| merge()),
        _ => Err("usage: shop [--no-merge]".into()),
    }
}

/// Prints its address, and serves until its input closes.
async fn serve(name: &str, routes: Router) -> Result {
    // The run is short, so it is sampled far more often than a real service needs to be.
    sprofile::Config::new().service(name).dir(LOGS).interval(Duration::from_millis(20)).start();
    tracing_subscriber::registry().with(sprofile::tracing::layer()).init();
    let app = routes.layer(sprofile::tower::ServerLayer::new());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await??;
    Ok(())
}

fn client() -> Client {
    legacy::Client::builder(TokioExecutor::new()).build_http()
}

fn spawn_service(arguments: &[&str]) -> Result<(Child, String)> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut address = String::new();
    BufReader::new(child.stdout.take().ok_or("no output")?).read_line(&mut address)?;
    Ok((child, address.trim().into()))
}

async fn record() -> Result {
    let _ = std::fs::remove_dir_all(LOGS);
    let (carrier, carrier_address) = spawn_service(&["carrier"])?;
    let (store, address) = spawn_service(&["store", &carrier_address])?;

    let mut customers = tokio::task::JoinSet::new();
    for (path, count, rest_ms) in CUSTOMERS {
        for _ in 0..count {
            customers.spawn(keep_calling(format!("http://{address}{path}"), rest_ms));
        }
    }
    customers.join_all().await.into_iter().collect::<Result>()?;
    for mut service in [store, carrier] {
        drop(service.stdin.take());
        service.wait()?;
    }
    Ok(())
}

async fn keep_calling(url: String, rest_ms: u64) -> Result {
    let (client, began) = (client(), Instant::now());
    while began.elapsed() < LOAD_TIME {
        let response = client.get(url.parse()?).await?;
        if !response.status().is_success() {
            return Err(format!("{url}: {}", response.status()).into());
        }
        axum::body::to_bytes(Body::new(response.into_body()), 1024).await?;
        tokio::time::sleep(Duration::from_millis(rest_ms)).await;
    }
    Ok(())
}

fn merge() -> Result {
    println!("$ sprofile-merge {LOGS}");
    let status =
        Command::new(std::env::current_exe()?.with_file_name("sprofile-merge")).arg(LOGS).status();
    if !status.map_err(|error| format!("{error}; build it with `cargo build`"))?.success() {
        return Err("sprofile-merge failed".into());
    }
    Ok(())
}
