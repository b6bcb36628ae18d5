//! The back end's declarations of AscendCL, turned into C and compiled against Huawei's own headers.
#![allow(non_camel_case_types, non_snake_case)]

use std::ffi::c_char;
use std::process::Command;
use std::{env, fs};

use libtest_mimic::Trial;

use crate::Outcome;

/// A Rust type as C spells it.
fn c_type(rust: &str) -> String {
    let rust = rust.trim();
    if let Some(pointee) = rust.strip_prefix('*').map(str::trim_start) {
        let (mutability, pointee) = pointee.split_once(char::is_whitespace).unwrap();
        return format!("{}{} *", c_type(pointee), if mutability == "const" { " const" } else { "" });
    }
    if let Some((element, length)) = rust.strip_prefix('[').and_then(|array| array.split_once(';')) {
        return format!("{}[{length}", c_type(element));
    }
    let name = match rust {
        "()" | "c_void" => "void",
        "c_char" => "char",
        "i32" => "int32_t",
        "u32" => "uint32_t",
        "i64" => "int64_t",
        "usize" => "size_t",
        "f32" => "float",
        own => own,
    };
    name.into()
}

fn same(left: &str, right: &str) -> String {
    format!("std::is_same<{left}, {right}>::value")
}

fn function(name: &str, arguments: &[&str], result: &str) -> String {
    let arguments: Vec<_> = arguments.iter().map(|argument| c_type(argument)).collect();
    // The headers overload some functions for C++, and this picks the one of exactly this type.
    format!("sizeof(static_cast<{} (*)({})>(&{name}))", c_type(result), arguments.join(", "))
}

macro_rules! declarations {
    (
        handles { $($handle:ident),+ }
        opaque { $($opaque:ident),+ }
        enums { $($enumeration:ident { $($constant:ident = $value:literal,)+ })+ }
        structs { $($structure:ident { $($field:ident: $field_type:ty),+ })+ }
        $($_group:ident { $($function:ident($($argument:ty),*) -> $result:ty;)+ })+
    ) => {
        /// Constant expressions that are true if the declarations are right.
        fn claims() -> Vec<String> {
            let mut claims = vec![$(same(stringify!($handle), "void *")),+];
            $(claims.push(format!("std::is_class<{}>::value", stringify!($opaque)));)+
            $(
                claims.push(format!("sizeof({}) == sizeof(int32_t)", stringify!($enumeration)));
                $(claims.push(format!("{} == {}", stringify!($constant), $value));)+
            )+
            $(
                #[repr(C)]
                struct $structure {
                    $($field: $field_type),+
                }
                let name = stringify!($structure);
                claims.push(format!("sizeof({name}) == {}", size_of::<$structure>()));
                $(
                    let (field, offset) = (stringify!($field), std::mem::offset_of!($structure, $field));
                    claims.push(format!("offsetof({name}, {field}) == {offset}"));
                    claims.push(same(&format!("decltype({name}::{field})"), &c_type(stringify!($field_type))));
                )+
            )+
            $($(claims.push(function(stringify!($function), &[$(stringify!($argument)),*], stringify!($result)));)+)+
            claims
        }
    };
}

include!("../../backends/ascend/src/sys/declarations.rs");

/// The compiler's complaints, if it has any.
fn compile(claims: &[String]) -> Outcome<Option<String>> {
    let folder = tempfile::tempdir()?;
    let assertions: String = claims.iter().map(|claim| format!("static_assert({claim});\n")).collect();
    let source = folder.path().join("claims.cpp");
    fs::write(&source, format!("#include <type_traits>\n#include <acl/acl.h>\n{assertions}"))?;
    let mut compiler = Command::new("c++");
    compiler.args(["-std=c++17", "-fsyntax-only", "-isystem", &env::var("TEST_ASCEND_HEADERS")?]);
    let output = compiler.arg(source).output()?;
    Ok((!output.status.success()).then(|| String::from_utf8_lossy(&output.stderr).into_owned()))
}

fn a_wrong_declaration_fails() -> Outcome {
    let mistakes = [
        ("aclrtMalloc)", "size_t", "uint32_t"),
        ("aclrtMemcpy)", "aclrtMemcpyKind", "int32_t"),
        ("aclmdlGetNumInputs)", "size_t", "aclError"),
        ("ACL_INT64", "9", "8"),
        ("offsetof(aclmdlIODims, dims)", "136", "132"),
    ];
    for (subject, right, wrong) in mistakes {
        let claim = claims().into_iter().find(|claim| claim.contains(subject)).ok_or(subject)?;
        assert!(compile(&[claim.replace(right, wrong)])?.is_some(), "{claim}");
    }
    Ok(())
}

pub fn trials() -> Vec<Trial> {
    let agree = || compile(&claims())?.map_or(Ok(()), |complaints| Err(complaints.into()));
    vec![
        Trial::test("headers::agree_with_every_declaration", agree),
        Trial::test("headers::a_wrong_declaration_fails", a_wrong_declaration_fails),
    ]
}
