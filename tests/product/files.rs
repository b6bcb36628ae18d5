//! YAML runs, and the files that they name.

use std::io::{Cursor, Write};

use abreast::DataType;
use image::{DynamicImage, ImageFormat, Rgba, RgbaImage};

use crate::support::{Folder, doubling, npy};

fn top_label(document: &serde_json::Value) -> &str {
    document["outputs"][0]["top"][0][0]["label"].as_str().unwrap()
}

fn output(folder: &Folder, arguments: &str) -> (Vec<u64>, Vec<f32>) {
    folder.json(&format!("run {arguments} --device cpu --output out.npz"));
    folder.array("out.npz", "output_0")
}

#[test]
fn an_unknown_or_mistyped_key_is_refused_with_its_line() {
    let cases = [
        ("model: digits.onnx\ndevcies: [cpu]\n", ["devcies", "line 2"]),
        ("model: digits.onnx\ninputs:\n  image:\n    file: seven.png\n    colr: gray\n", ["colr", "line 5"]),
        ("model: digits.onnx\noutputs:\n  probabilities: {tpo: 3}\n", ["tpo", "line 3"]),
        ("model: digits.onnx\n\nprecision: f8\n", ["f8", "line 3"]),
        ("model: digits.onnx\ninputs:\n  image: a.png\n  image: b.png\n", ["twice", "line 3"]),
        ("model:\n", ["`model` names no file", "run.yaml"]),
        ("model:\u{a0}digits.onnx\n", ["key: value", "model:\\u{a0}"]),
        ("model:\u{a0}digits.onnx\ndevices: cpu\n", ["no-break space", "model:\\u{a0}"]),
        ("devices: cpu\n", ["missing field `model`", "run.yaml"]),
    ];
    for (yaml, parts) in cases {
        Folder::new().write("run.yaml", yaml).refuses("run run.yaml", &parts);
    }
}

#[test]
fn a_run_saved_on_windows_in_another_folder_gives_the_same_result() {
    let folder = Folder::new();
    let yaml = "\u{feff}model: ../digits.onnx\r\ndevice: CPU\r\nno-fallback: true\r\ninput: image=../seven.png\r\n\
        outputs:\r\n  probabilities:\r\n    labels: étiquettes.txt\r\n";
    let labels = String::from_utf8(folder.read("digits.txt")).unwrap().replace('\n', "\r\n");
    folder.write("données/run.YML", yaml).write("données/étiquettes.txt", format!("\u{feff}{labels}\r\n"));
    assert_eq!(top_label(&folder.json("run données/run.YML")), "seven");
}

#[test]
fn an_option_wins_over_its_key() {
    let folder = Folder::new();
    folder.write("run.yaml", "model: digits.onnx\ndevices: [npu]\nruns: 3\ninputs: {image: absent.png}\n");
    assert_eq!(folder.json("bench run.yaml --device cpu --input seven.png")["runs"], 3);
    assert_eq!(folder.json("bench run.yaml --device cpu --input seven.png --runs 4")["runs"], 4);
    assert_eq!(folder.json("bench run.yaml --device cpu --shape image=2x1x8x8")["runs"], 3);
}

#[test]
fn labels_must_be_as_many_as_the_classes() {
    Folder::new()
        .write("digits.txt", "heading\n".repeat(11))
        .refuses("run quickstart.yaml", &["11 lines", "10 labels"]);
}

#[test]
fn arrays_are_read_in_either_order_and_endianness() {
    let folder = Folder::new();
    let bytes = |values: [f32; 6], encode: fn(f32) -> [u8; 4]| values.map(encode).concat();
    folder.write("double.onnx", doubling(DataType::F32, &[2, 3]));
    folder.write("plain.npy", npy("<f4", false, "(2, 3)", &bytes([1.0, 2.0, 3.0, 4.0, 5.0, 6.0], f32::to_le_bytes)));
    folder.write("odd.npy", npy(">f4", true, "(2, 3)", &bytes([1.0, 4.0, 2.0, 5.0, 3.0, 6.0], f32::to_be_bytes)));
    for file in ["plain.npy", "odd.npy"] {
        assert_eq!(
            output(&folder, &format!("double.onnx --input input_0={file}")),
            (vec![2, 3], vec![2.0, 4.0, 6.0, 8.0, 10.0, 12.0])
        );
    }
}

#[test]
fn a_compressed_archive_gives_inputs_by_name() {
    let mut archive = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let deflated = zip::write::SimpleFileOptions::default().compression_method(zip::CompressionMethod::Deflated);
    archive.start_file("input_0.npy", deflated).unwrap();
    archive.write_all(&npy("<f4", false, "(1,)", &1.5f32.to_le_bytes())).unwrap();
    let folder = Folder::new();
    folder.write("double.onnx", doubling(DataType::F32, &[1])).write("in.npz", archive.finish().unwrap().into_inner());
    assert_eq!(output(&folder, "double.onnx --input in.npz"), (vec![1], vec![3.0]));
}

#[test]
fn bench_writes_the_outputs_that_run_does() {
    let folder = Folder::new();
    folder.json("run quickstart.yaml --device cpu --output run.npz");
    folder.json("bench quickstart.yaml --device cpu --runs 1 --resident --output bench.npz");
    assert_eq!(folder.array("bench.npz", "probabilities"), folder.array("run.npz", "probabilities"));
}

#[test]
fn a_failed_run_leaves_the_old_output_as_it_was() {
    let folder = Folder::new();
    folder.write("out.npz", "earlier results").refuses("run digits.onnx --device cpu --output out.npz", &["missing"]);
    assert_eq!(folder.read("out.npz"), b"earlier results");
    assert_eq!(std::fs::read_dir(folder.path("")).unwrap().count(), 5);
    folder.refuses("run quickstart.yaml --output absent/out.npz", &["cannot write absent/out.npz"]);
}

#[cfg(unix)]
#[test]
fn an_output_goes_through_a_link_keeps_its_permissions_and_replaces_no_special_file() {
    use std::os::unix::fs::{PermissionsExt, symlink};

    let folder = Folder::new();
    folder.write("private.npz", "earlier results");
    std::fs::set_permissions(folder.path("private.npz"), PermissionsExt::from_mode(0o600)).unwrap();
    symlink("private.npz", folder.path("link.npz")).unwrap();
    folder.json("run quickstart.yaml --device cpu --output link.npz");
    assert!(folder.path("link.npz").is_symlink() && folder.read("private.npz").starts_with(b"PK"));
    assert_eq!(folder.path("private.npz").metadata().unwrap().permissions().mode() & 0o777, 0o600);

    let _socket = std::os::unix::net::UnixDatagram::bind(folder.path("socket")).unwrap();
    folder.refuses("run quickstart.yaml --device cpu --output socket", &["not an ordinary file"]);
}

#[test]
fn an_image_is_laid_out_and_normalised_as_asked() {
    let folder = Folder::new();
    let pixels = RgbaImage::from_fn(2, 1, |x, _| if x == 0 { Rgba([255, 0, 51, 255]) } else { Rgba([0, 0, 0, 0]) });
    let mut png = Cursor::new(Vec::new());
    DynamicImage::from(pixels).into_rgba16().write_to(&mut png, ImageFormat::Png).unwrap();
    folder.write("two.png", png.into_inner());
    let cases = [
        (&[1, 3, 1, 2], "{file: two.png}", [1.0, 1.0, 0.0, 1.0, 0.2, 1.0]),
        (
            &[1, 1, 2, 3],
            "{file: two.png, layout: nhwc, color: bgr, scale: 1, mean: [1, 0, 5], std: 2}",
            [25.0, 0.0, 125.0, 127.0, 127.5, 125.0],
        ),
    ];
    for (shape, settings, expected) in cases {
        folder.write("double.onnx", doubling(DataType::F32, shape));
        folder.write("run.yaml", format!("model: double.onnx\ninputs:\n  input_0: {settings}\n"));
        let (_, doubled) = output(&folder, "run.yaml");
        assert!(
            doubled.iter().zip(expected).all(|(actual, expected)| (actual / 2.0 - expected).abs() < 1e-4),
            "{doubled:?}"
        );
    }
}

#[test]
fn numpys_default_types_are_converted_unless_that_loses_more_than_rounding() {
    let folder = Folder::new();
    folder.write("floats.onnx", doubling(DataType::F32, &[1])).write("integers.onnx", doubling(DataType::I32, &[1]));
    let save = |descr, bytes: [u8; 8]| folder.write("x.npy", npy(descr, false, "(1,)", &bytes));
    let doubled = |model: &str| {
        let finished = folder.abreast(&format!("run {model}.onnx --device cpu --input x.npy --output out.npz"));
        assert!(finished.code == 0 && finished.stderr.contains("converting input \"input_0\""), "{}", finished.stderr);
        let mut archive = zip::ZipArchive::new(Cursor::new(folder.read("out.npz"))).unwrap();
        let bytes = std::io::Read::bytes(std::io::BufReader::new(archive.by_index(0).unwrap())).map(Result::unwrap);
        *bytes.collect::<Vec<_>>().last_chunk::<4>().unwrap()
    };
    save("<f8", 0.1f64.to_le_bytes());
    assert_eq!(doubled("floats"), 0.2f32.to_le_bytes());
    folder.refuses("run integers.onnx --input x.npy", &["takes int32", "value 0.1"]);
    save("<i8", (-21i64).to_le_bytes());
    assert_eq!([doubled("floats"), doubled("integers")], [(-42f32).to_le_bytes(), (-42i32).to_le_bytes()]);

    let losses = [
        ("floats", "<f8", 1e300f64.to_le_bytes(), "1e300"),
        ("floats", "<i8", 16_777_217i64.to_le_bytes(), "16777217"),
        ("integers", "<i8", (1i64 << 32).to_le_bytes(), "4294967296"),
        ("integers", "<f8", f64::NAN.to_le_bytes(), "NaN"),
    ];
    for (model, descr, bytes, value) in losses {
        save(descr, bytes).refuses(&format!("run {model}.onnx --device cpu --input x.npy"), &["can't hold", value]);
    }
}

#[test]
fn a_palette_is_looked_up_and_a_photograph_is_turned_upright() {
    let folder = Folder::new();
    // Two pixels, of red and of a colour that is transparent.
    folder
        .write("palette.png", include_bytes!("../../io/tests/palette.png"))
        .write("row.onnx", doubling(DataType::F32, &[1, 3, 1, 2]));
    assert_eq!(output(&folder, "row.onnx --input palette.png").1, [2.0, 2.0, 0.0, 2.0, 0.0, 2.0]);

    // Black on the left as it is stored, and so on top once it is turned a quarter to the right.
    let stored = image::GrayImage::from_fn(16, 8, |x, _| [if x < 8 { 0 } else { 255 }].into());
    let mut jpeg = Cursor::new(Vec::new());
    stored.write_to(&mut jpeg, ImageFormat::Jpeg).unwrap();
    let exif = b"\xff\xe1\0\x22Exif\0\0MM\0\x2a\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0";
    let (start, rest) = jpeg.get_ref().split_at(2);
    folder.write("photo.JPG", [start, exif, rest].concat()).write("tall.onnx", doubling(DataType::F32, &[1, 1, 16, 8]));
    let (_, levels) = output(&folder, "tall.onnx --input photo.JPG");
    assert!(levels[..64].iter().all(|&level| level < 0.05) && levels[64..].iter().all(|&level| level > 1.95));
}

#[test]
fn a_run_file_writes_over_no_other_kind_of_file() {
    let folder = Folder::new();
    for (key, command) in [("output", "run"), ("html", "plan"), ("trace", "bench")] {
        folder.write("run.yaml", format!("model: digits.onnx\ninput: seven.png\ndevice: cpu\n{key}: .profile\n"));
        folder.refuses(&format!("{command} run.yaml"), &[key, ".profile"]);
        assert!(!folder.path(".profile").exists());
    }
}
