//! Writes the header. A test checks that the committed one is the same.

mod header;

use std::error::Error;
use std::path::Path;
use std::{env, fs};

/// The modules that export things, in the header's order.
const MODULES: [&str; 9] = ["error", "device", "selector", "config", "machine", "tensor", "model", "session", "state"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=src");
    println!("cargo::rerun-if-changed=build");
    let mut header = header::Header::default();
    for module in MODULES {
        // rustc explains a syntax error better.
        if let Ok(file) = syn::parse_file(&fs::read_to_string(format!("src/{module}.rs"))?) {
            header.add(&file).map_err(|cause| format!("src/{module}.rs: {cause}"))?;
        }
    }
    let template = include_str!("abreast.h.in").replace("@VERSION@", env!("CARGO_PKG_VERSION"));
    fs::write(Path::new(&env::var("OUT_DIR")?).join("abreast.h"), template.replace("@ITEMS@", &header.text()))?;

    // Otherwise a program records the path at which it was linked.
    match env::var("CARGO_CFG_TARGET_OS")?.as_str() {
        "linux" => println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libabreast_c.so"),
        "macos" => println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/libabreast_c.dylib"),
        _ => {}
    }
    Ok(())
}
