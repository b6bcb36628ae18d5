//! C programs, built through pkg-config against an installed copy of the library.

use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::error::Error;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use abreast::graph::{Builder, onnx};
use abreast::{Config, DataType, Model, Session, Tensor, TensorType};
use abreast_conformance::is_required;
use libtest_mimic::{Arguments, Trial};
use tempfile::TempDir;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const HERE: &str = env!("CARGO_MANIFEST_DIR");
const DIGITS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../configs/digits.onnx");
const HEADER: &str = include_str!(concat!(env!("OUT_DIR"), "/abreast.h"));

/// Its standard output, if it succeeds.
fn output_of(command: &mut Command) -> Result<String> {
    let output = command.output().map_err(|cause| format!("{command:?}: {cause}"))?;
    if !output.status.success() {
        return Err(format!("{command:?}: {}\n{}", output.status, String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?)
}

struct Installed(TempDir);

impl Installed {
    fn new() -> Result<Self> {
        let (prefix, mut libraries) = (TempDir::new()?, std::env::current_exe()?);
        libraries.pop();
        output_of(Command::new(Path::new(HERE).join("install")).arg(prefix.path()).arg(libraries))?;
        Ok(Self(prefix))
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn pkg_config(&self, questions: &[&str]) -> Result<String> {
        let mut command = Command::new("pkg-config");
        output_of(command.env("PKG_CONFIG_PATH", self.path("lib/pkgconfig")).args(questions).arg("abreast"))
    }

    /// `compiler` is the command and its options.
    fn build(&self, compiler: &str, source: impl AsRef<Path>) -> Result<PathBuf> {
        let (program, flags) = (self.path("program"), self.pkg_config(&["--cflags", "--libs"])?);
        let mut words = compiler.split(' ');
        let mut command = Command::new(words.next().ok_or("no compiler")?);
        command.args(words).args(["-g", "-Wall", "-Wextra", "-pedantic", "-Werror", "-pthread", "-o"]).arg(&program);
        command.arg(Path::new(HERE).join(source)).args(flags.split_whitespace());
        output_of(command.arg(format!("-Wl,-rpath,{}", self.path("lib").display())))?;
        Ok(program)
    }

    /// The program that calls everything, then its arguments.
    fn interface_test(&self) -> Result<[PathBuf; 4]> {
        let (compiled, identity) = (self.path("digits.abreast"), self.path("identity.onnx"));
        let session = Session::with_config(&Model::load(DIGITS)?, &Config::default().on("cpu")?)?;
        let image = Tensor::zeros(TensorType::new(DataType::F32, [1, 1, 8, 8]))?;
        session.compile([[("image", image)]], fs::File::create(&compiled)?)?;
        let mut builder = Builder::new();
        let input = builder.input(TensorType::new(DataType::F32, [16]))?;
        fs::write(&identity, onnx::export(&builder.finish(&[input])?)?)?;
        Ok([self.build("cc -std=c99", "tests/interface.c")?, DIGITS.into(), compiled, identity])
    }
}

fn valgrind() -> Command {
    let mut command = Command::new("valgrind");
    command.args(["--quiet", "--error-exitcode=1", "--leak-check=full", "--errors-for-leak-kinds=all"]);
    command.args(["--show-leak-kinds=all", "--fair-sched=yes", "--read-inline-info=no"]);
    command.arg(format!("--suppressions={HERE}/tests/valgrind.supp"));
    command
}

fn the_header_is_current() -> Result<()> {
    let path = Path::new(HERE).join("include/abreast.h");
    if std::env::var_os("ABREAST_REWRITE_DOCS").is_some() {
        fs::write(&path, HEADER)?;
    }
    assert!(fs::read_to_string(path)? == HEADER, "include/abreast.h is stale: test again with ABREAST_REWRITE_DOCS=1");
    Ok(())
}

fn the_types_have_onnx_numbers() -> Result<()> {
    for dtype in (0..64).filter_map(|code| DataType::from_onnx(code).ok()) {
        let line = format!("ABREAST_{} = {},", dtype.name().to_uppercase(), dtype.to_onnx());
        assert!(HEADER.contains(&line), "the header lacks {line}");
    }
    Ok(())
}

fn the_example_runs_as_cpp() -> Result<()> {
    let installed = Installed::new()?;
    assert_eq!(installed.pkg_config(&["--modversion"])?.trim(), env!("CARGO_PKG_VERSION"));
    let program = installed.build("c++ -std=c++11 -x c++", "examples/digits.c")?;
    assert!(output_of(Command::new(program).args([DIGITS, "cpu"]))?.starts_with("It is a 7,"));
    Ok(())
}

fn every_function_works() -> Result<()> {
    let (installed, source) = (Installed::new()?, include_str!("interface.c"));
    for (name, _) in functions() {
        assert!(source.contains(&format!("{name}(")), "interface.c doesn't call {name}");
    }
    let [program, arguments @ ..] = installed.interface_test()?;
    let plugin = std::env::current_exe()?.with_file_name(format!("{DLL_PREFIX}tiny_plugin{DLL_SUFFIX}"));
    output_of(Command::new(program).args(arguments).arg(plugin)).map(drop)
}

/// Each function of the header, with what it returns and its parameters.
fn functions() -> impl Iterator<Item = (&'static str, (&'static str, Vec<&'static str>))> {
    HEADER.split(";\n").filter_map(|declaration| {
        let (start, parameters) = declaration.rsplit("*/\n").next()?.strip_suffix(')')?.split_once('(')?;
        let (result, name) = start.split_at(start.find("abreast_")?);
        Some((name, (result, parameters.split(',').filter(|parameter| *parameter != "void").collect())))
    })
}

fn null_is_an_error() -> Result<()> {
    let mut source = String::from("#include <abreast.h>\nint main(void) {\n    AbreastError *error;\n");
    let mut fallible = 0;
    for (name, (result, parameters)) in functions() {
        let call = format!("{name}({})", vec!["0"; parameters.len()].join(", "));
        if result.contains("ABREAST_CHECK") {
            fallible += 1;
            source +=
                &format!("    error = {call};\n    if (abreast_error_code(error) != ABREAST_INVALID) return 1;\n");
            source += "    abreast_error_delete(error);\n";
        } else {
            source += &format!("    {call};\n");
        }
    }
    assert_eq!(fallible, HEADER.matches("\nABREAST_CHECK ").count());
    let installed = Installed::new()?;
    fs::write(installed.path("null.c"), source + "}\n")?;
    output_of(&mut Command::new(installed.build("cc -std=c99", installed.path("null.c"))?)).map(drop)
}

fn clean_under_valgrind() -> Result<()> {
    let installed = Installed::new()?;
    output_of(valgrind().args(installed.interface_test()?)).map(drop)
}

fn main() {
    let lacks = |tool: &str| !is_required(tool) && Command::new(tool).arg("--version").output().is_err();
    let trial = |name: &str, test: fn() -> Result<()>, tools: &[&str]| {
        Trial::test(name, move || Ok(test()?)).with_ignored_flag(tools.iter().any(|tool| !cfg!(unix) || lacks(tool)))
    };
    let trials = vec![
        trial("the_header_is_current", the_header_is_current, &[]),
        trial("the_types_have_onnx_numbers", the_types_have_onnx_numbers, &[]),
        trial("the_example_runs_as_cpp", the_example_runs_as_cpp, &["pkg-config", "c++"]),
        trial("every_function_works", every_function_works, &["pkg-config"]),
        trial("null_is_an_error", null_is_an_error, &["pkg-config"]),
        trial("clean_under_valgrind", clean_under_valgrind, &["pkg-config", "valgrind"]),
    ];
    libtest_mimic::run(&Arguments::from_args(), trials).exit()
}
