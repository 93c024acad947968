//! Runs two HTTP services on loopback, one calling the other, and loads them. One request is slow.
//!
//! The logs go in `logs/shop`, and that request's call tree is printed. With `--no-merge` it only
//! records.

mod front;
mod stock;

use axum::Router;
use axum::body::Body;
use hyper_util::client::legacy::{Client, connect::HttpConnector};
use hyper_util::rt::TokioExecutor;
use std::io::{self, BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;

const LOGS: &str = "logs/shop";
const CLIENTS: u32 = 4;
const ORDERS_EACH: u32 = 60;

fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build()?;
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["stock"] => runtime.block_on(serve("stock", stock::routes())),
        ["front", stock] => runtime.block_on(serve("front", front::routes(stock))),
        ["--no-merge"] => runtime.block_on(record()).map(drop),
        [] => merge(&runtime.block_on(record())?),
        _ => Err("usage: shop [--no-merge]".into()),
    }
}

/// Prints its address, and serves until its input closes.
async fn serve(name: &str, routes: Router) -> Result {
    sprofile::Config::new().service(name).dir(LOGS).interval(Duration::from_millis(10)).start();
    let app = routes.layer(sprofile::tower::ServerLayer::new());

    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    tokio::spawn(axum::serve(listener, app).into_future());
    tokio::task::spawn_blocking(|| io::copy(&mut io::stdin(), &mut io::sink())).await??;
    Ok(())
}

fn client() -> Client<HttpConnector, Body> {
    Client::builder(TokioExecutor::new()).build_http()
}

fn spawn_service(arguments: &[&str]) -> Result<(Child, String)> {
    let mut command = Command::new(std::env::current_exe()?);
    let mut child = command.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut address = String::new();
    BufReader::new(child.stdout.take().ok_or("no output")?).read_line(&mut address)?;
    Ok((child, address.trim().into()))
}

/// Returns the slow request's id, which the front service puts in its response.
async fn record() -> Result<String> {
    let _ = std::fs::remove_dir_all(LOGS);
    let (stock, stock_address) = spawn_service(&["stock"])?;
    let (front, address) = spawn_service(&["front", &stock_address])?;

    let customers = Vec::from_iter((0..CLIENTS).map(|customer| {
        let orders = customer * ORDERS_EACH..(customer + 1) * ORDERS_EACH;
        tokio::spawn(place_orders(address.clone(), orders))
    }));
    let mut slow = None;
    for customer in customers {
        slow = slow.or(customer.await??);
    }
    for mut service in [front, stock] {
        drop(service.stdin.take());
        service.wait()?;
    }
    let slow = slow.ok_or("the slow order was not placed")?;
    println!("slow request: {slow}");
    Ok(slow)
}

async fn place_orders(address: String, orders: std::ops::Range<u32>) -> Result<Option<String>> {
    let (client, mut slow) = (client(), None);
    for order in orders {
        let response = client.get(format!("http://{address}/orders/{order}").parse()?).await?;
        if !response.status().is_success() {
            return Err(format!("order {order}: {}", response.status()).into());
        }
        if order == stock::BUNDLE {
            slow = Some(response.headers()["x-request-id"].to_str()?.into());
        }
        axum::body::to_bytes(Body::new(response.into_body()), 1024).await?;
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    Ok(slow)
}

fn merge(slow: &str) -> Result {
    let tool = std::env::current_exe()?.with_file_name("sprofile-merge");
    for options in [["--top", "5"], ["--request", slow]] {
        println!("\n$ sprofile-merge requests {LOGS} {}", options.join(" "));
        let status = Command::new(&tool).args(["requests", LOGS]).args(options).status();
        if !status.map_err(|error| format!("{error}; build it with `cargo build`"))?.success() {
            return Err("sprofile-merge failed".into());
        }
    }
    Ok(())
}
