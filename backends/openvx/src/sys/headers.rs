//! Every constant, layout and signature, compiled against the SDK's headers and the NNA stand-in's own source.

use std::fmt::Write;
use std::process::Command;

use super::functions::SIGNATURES;
use super::{CONSTANTS, LAYOUTS};

/// A C++ type that is passed as this Rust type is.
fn class_of(rust: &str) -> String {
    match rust {
        "()" => "void".into(),
        "usize" => "size_t".into(),
        "f32" => "float".into(),
        "i32" | "Status" => "int32_t".into(),
        "u32" => "uint32_t".into(),
        "i8" => "int8_t".into(),
        "*const usize" => "size_t*".into(),
        "*mut u32" => "uint32_t*".into(),
        "*mut i32" => "int32_t*".into(),
        _ => "void*".into(),
    }
}

const PRELUDE: &str = "
#include <type_traits>
#include <stddef.h>
#include <VX/vx.h>
#include <VX/vx_khr_nn.h>
#include \"nna.h\"
template <class T> struct Class { using Is = T; };
template <class T> struct Class<T*> {
    using Bare = std::remove_const_t<T>;
    using Is = std::conditional_t<std::is_integral_v<Bare> && sizeof(std::conditional_t<std::is_integral_v<Bare>, Bare, char>) != 1, Bare*, void*>;
};
template <class R, class... A> typename Class<R>::Is (*classes(R (*)(A...)))(typename Class<A>::Is...);
";

fn assertions() -> String {
    let mut source = PRELUDE.to_owned();
    let mut check = |condition: String| writeln!(source, "static_assert({condition});").unwrap();
    for (name, value) in CONSTANTS {
        check(format!("{name} == {value}"));
    }
    for (name, size, fields) in LAYOUTS {
        check(format!("sizeof({name}) == {size}"));
        for (field, offset, size) in *fields {
            check(format!("offsetof({name}, {field}) == {offset} && sizeof({name}::{field}) == {size}"));
        }
    }
    for (name, result, arguments) in SIGNATURES {
        let arguments = Vec::from_iter(arguments.iter().map(|ty| class_of(ty))).join(", ");
        check(format!("std::is_same_v<decltype(classes({name})), {} (*)({arguments})>", class_of(result)));
    }
    source
}

fn compile(source: &str) -> Result<(), String> {
    let (folder, sdk) = (tempfile::tempdir().unwrap(), std::env::var("VIVANTE_SDK_DIR").unwrap());
    let path = folder.path().join("check.cpp");
    std::fs::write(&path, source).unwrap();
    let includes = [format!("-I{sdk}/include"), format!("-I{}/stand-ins", env!("CARGO_MANIFEST_DIR"))];
    let output = Command::new("c++").args(["-std=c++17", "-fsyntax-only"]).args(includes).arg(path).output().unwrap();
    if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
}

#[test]
#[ignore = "needs the SDK: see scripts/with-driver"]
fn the_bindings_match_the_headers() {
    let source = assertions();
    compile(&source).unwrap_or_else(|log| panic!("{log}"));
    for (right, wrong) in
        [("VX_READ_ONLY == 69633", "VX_READ_ONLY == 69634"), ("int32_t, float, float", "float, int32_t, float")]
    {
        assert!(source.contains(right) && compile(&source.replace(right, wrong)).is_err());
    }
}
