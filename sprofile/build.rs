//! Sets `cfg(recorder)` on the targets that can record.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let cfg = |name| std::env::var(format!("CARGO_CFG_TARGET_{name}")).unwrap_or_default();
    let arch = matches!(cfg("ARCH").as_str(), "x86_64" | "aarch64");
    if cfg("OS") == "linux" && arch && cfg("POINTER_WIDTH") == "64" && cfg("ENDIAN") == "little" {
        println!("cargo::rustc-cfg=recorder");
    }
}
