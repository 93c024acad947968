//! Generates a gRPC service whose messages are empty, which needs no `protoc`.

use tonic_build::manual::{Builder, Method, Service};

fn main() {
    let mut service = Service::builder().package("shop").name("Store");
    for (name, route) in [("checkout", "Checkout"), ("search", "Search"), ("invoice", "Invoice")] {
        let method = Method::builder().name(name).route_name(route);
        let method = method.input_type("crate::Empty").output_type("crate::Empty");
        service = service.method(method.codec_path("tonic_prost::ProstCodec").build());
    }
    Builder::new().compile(&[service.build()]);
}
