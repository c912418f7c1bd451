//! Has harebell's source use the `sync` module of this folder.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-cfg=harebell_model");
    println!(
        r#"cargo::rustc-check-cfg=cfg(feature, values("dump", "management", "metrics", "native-tls", "opentelemetry", "rustls", "serde", "tracing"))"#
    );
}
