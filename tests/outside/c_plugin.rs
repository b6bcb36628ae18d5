//! The C header, and plugins built against it.

#![cfg(unix)]

use std::ffi::c_void;
use std::mem::offset_of;
use std::process::Command as Process;

use abreast::hal::backend::Settings;
use abreast::hal::plugin::Plugin;
use abreast::hal::plugin::table::{
    Bytes, CONSTANTS, Command, Entry, Failure, Range, Sink, Subgraph, Table, VERSION, Weight,
};
use abreast::hal::{Aspect, Device, DeviceKind, Error, MemoryKind};

use crate::output_of;
use crate::support::Folder;

const INCLUDE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/hal/include");

fn cc(folder: &Folder, source: &str, arguments: &str) {
    let mut cc = Process::new("cc");
    cc.args(["-std=c11", "-Wall", "-Wpedantic", "-Werror", "-I", INCLUDE, "source.c"]).args(arguments.split(' '));
    output_of(cc.current_dir(folder.write("source.c", source).path("")));
}

fn build(folder: &Folder, name: &str, definition: &str) {
    cc(folder, include_str!("minimal.c"), &format!("-shared -fPIC -o {name} -D{definition}"));
}

/// A type as C spells it.
trait InC {
    fn in_c() -> String;
}

macro_rules! in_c {
    ($(<$($generic:ident),*> $ty:ty => $spelling:expr;)+) => {$(
        impl<$($generic: InC),*> InC for $ty {
            fn in_c() -> String {
                format!("__typeof__({})", $spelling)
            }
        }
    )+};
}

macro_rules! functions {
    ($(($($parameter:ident),+))+) => {$(in_c! {
        <R, $($parameter),+> unsafe extern "C" fn($($parameter),+) -> R =>
            format!("{} (*)({})", R::in_c(), [$($parameter::in_c()),+].join(", "));
    })+};
}

in_c! {
    <> () => "void";
    <> c_void => "void";
    <> bool => "bool";
    <> u8 => "uint8_t";
    <> u32 => "uint32_t";
    <> u64 => "uint64_t";
    <> usize => "size_t";
    <> [u8; 16] => "uint8_t[16]";
    <T> Option<T> => T::in_c();
    <T> *const T => format!("{} const *", T::in_c());
    <T> *mut T => format!("{} *", T::in_c());
}

functions! { (A) (A, B) (A, B, C) (A, B, C, D) (A, B, C, D, E) }

fn type_of<S, T: InC>(_field: fn(&S) -> &T) -> String {
    T::in_c()
}

/// What C must find true of each structure. A field that is not listed here doesn't compile.
macro_rules! structures {
    ($($name:ident { $($field:ident)+ })+) => {
        in_c! { $(<> $name => concat!("AbreastPlugin", stringify!($name));)+ }

        fn facts_of_structures() -> Vec<String> {
            let mut facts = Vec::new();
            $(
                let _ = |$name { $($field: _),+ }: $name| ();
                let name = $name::in_c();
                facts.push(format!("sizeof({name}) == {}", size_of::<$name>()));
                $(
                    let (field, ty) = (stringify!($field), type_of(|whole: &$name| &whole.$field));
                    facts.push(format!("offsetof({name}, {field}) == {}", offset_of!($name, $field)));
                    facts.push(format!("__builtin_types_compatible_p(__typeof__((({name} *)0)->{field}), {ty})"));
                )+
            )+
            facts
        }
    };
}

structures! {
    Bytes { data size }
    Sink { context put }
    Failure { message requested limit }
    Weight { id borrow retain release }
    Subgraph { onnx weights weight_count allows_half }
    Range { buffer offset size }
    Command { kind byte executable inputs input_count outputs output_count }
    Table {
        version release open describe devices query split allocate write read map survey compile import_blob
        export_blob build_log profile evict queue record submit run wait elapsed
    }
}

#[test]
fn the_header_declares_what_the_crate_does() {
    let mut facts = facts_of_structures();
    facts.extend(CONSTANTS.iter().map(|(name, value)| format!("ABREAST_PLUGIN_{name} == {value}")));
    facts.push(format!("__builtin_types_compatible_p(__typeof__(&abreast_plugin), {})", Entry::in_c()));
    let assertions: String = facts.iter().map(|fact| format!("_Static_assert({fact}, \"{fact}\");\n")).collect();
    cc(&Folder::new(), &format!("#include \"abreast_plugin.h\"\n{assertions}"), "-fsyntax-only");
}

#[test]
fn a_plugin_in_c_has_what_it_fills_in_and_no_more() {
    let folder = Folder::new();
    build(&folder, "minimal.so", "PLAIN");
    let plugin = Plugin::load(folder.path("minimal.so")).unwrap();
    let device = Device::list(&plugin, &Settings::default()).unwrap().remove(0);
    assert_eq!((format!("{device:?}").as_str(), device.info().kind), ("minimal:0 (Only memory)", DeviceKind::Npu));
    assert_eq!(Vec::from_iter(&device.info().aspects), [&Aspect::F16]);
    assert_eq!(device.memory_in_use(), None);

    let (buffer, mut contents) = (device.allocate(4, MemoryKind::Device).unwrap(), [9; 4]);
    buffer.view(1, 2).unwrap().write(&[1, 2]).unwrap();
    buffer.read(&mut contents).unwrap();
    assert_eq!(contents, [0, 1, 2, 0]);
    let huge = usize::MAX / 4;
    assert!(
        matches!(device.allocate(huge, MemoryKind::Device), Err(Error::OutOfMemory { requested }) if requested == huge)
    );
    assert!(matches!(buffer.map(|_| ()), Err(Error::Unsupported(_))));

    let run = folder.abreast("run quickstart.yaml --plugin minimal.so --device minimal --no-fallback");
    assert!(run.code == 1 && run.stderr.contains("`survey`, which its plugin lacks"), "{}", run.stderr);
    folder.write("sly.yaml", "model: digits.onnx\noptions: {minimal.driver: sly.so}");
    folder.refuses("plan sly.yaml --plugin minimal.so", &["minimal.driver names code to run"]);
}

#[test]
fn what_is_not_a_plugin_of_this_version_is_refused_with_the_cause() {
    let folder = Folder::new();
    build(&folder, "newer.so", &format!("VERSION={}", VERSION + 1));
    build(&folder, "library.so", "abreast_plugin=something_else");
    build(&folder, "kind.so", "NAME=\"gpu\"");
    build(&folder, "host.so", "NAME=\"cpu\"");
    build(&folder, "unlinked.so", "CALLS_A_MISSING_FUNCTION");
    build(&folder, "first.so", "PLAIN");
    let whole = folder.read("first.so");
    folder.write("second.so", &whole).write("cut.so", &whole[..whole.len() / 4]);
    let cases = [
        ("newer.so", format!("built for version {} of the plugin interface", VERSION + 1)),
        ("library.so", "no function abreast_plugin".into()),
        ("kind.so", "calls itself \"gpu\"".into()),
        ("host.so", "calls itself \"cpu\"".into()),
        ("unlinked.so", "from_a_newer_driver".into()),
        ("cut.so", "truncated".into()),
        ("digits.onnx", "cannot load the plugin".into()),
        // The system's own folders have one, but are not searched.
        ("libm.so.6", "No such file".into()),
    ];
    for (file, cause) in cases {
        folder.refuses(&format!("devices cpu --plugin {file}"), &[file, &cause]);
    }
    folder.refuses(
        "devices cpu --plugin first.so --plugin second.so",
        &["second.so", "already a back end named minimal"],
    );
    assert_eq!(folder.json("devices minimal --plugin first.so --plugin ./first.so")["devices"][0]["id"], "minimal:0");
}
