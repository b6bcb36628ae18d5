//! Weights in files beside the model.

use std::fs;

use super::*;

fn with_external_weights(location: &str, count: usize) -> Vec<u8> {
    let entry = |key: &str, value: &str| StringStringEntry { key: key.into(), value: value.into() };
    let mut proto = graph("x", [node("y = Add x w")], "y");
    proto.initializer.push(TensorProto {
        raw_data: None,
        data_location: 1,
        external_data: vec![entry("location", location), entry("offset", "3")],
        ..encode("w", &floats(&vec![0.0; count]))
    });
    model(proto).encode_to_vec()
}

#[test]
fn external_data_is_read_from_inside_the_folder_only() {
    let folder = tempfile::tempdir().unwrap();
    let (path, data) = (folder.path().join("model.onnx"), folder.path().join("weights"));
    let weights = floats(&[2.0; 20_000]);
    fs::write(&data, [&[0; 3], weights.bytes()].concat()).unwrap();
    let load = |location: &str, count| {
        fs::write(&path, with_external_weights(location, count)).map(|()| Program::load(&path)).unwrap()
    };
    for count in [2, 20_000] {
        assert_close(&run(load("weights", count).unwrap(), &[floats(&[1.0])]).unwrap()[0], &vec![3.0; count]);
    }
    let cases = [
        ("../weights", 2, "outside"),
        (data.to_str().unwrap(), 2, "outside"),
        ("weights", 20_001, "truncated"),
        ("lost", 2, "lost"),
    ];
    for (location, count, message) in cases {
        let error = load(location, count).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }

    let program = load("weights", 20_000).unwrap();
    fs::write(&data, vec![0; 90_000]).unwrap();
    let error = run(program, &[floats(&[1.0])]).unwrap_err().to_string();
    assert!(error.contains("changed since the model was loaded"), "{error}");
}

#[test]
fn a_pointer_or_a_page_in_place_of_a_file_is_named() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, with_external_weights("weights", 20_000)).unwrap();
    let cases =
        [("version https://git-lfs.github.com/spec/v1\n", "Git LFS"), ("\u{feff}\r\n<!DOCTYPE html>", "web page")];
    for (contents, name) in cases {
        fs::write(folder.path().join("weights"), contents).unwrap();
        for loaded in [Program::load(&path), Program::from_bytes(contents)] {
            assert!(loaded.unwrap_err().to_string().contains(name));
        }
    }
}

#[cfg(unix)]
#[test]
fn links_load_as_a_hub_makes_them_and_lead_nowhere_else() {
    use std::os::unix::fs::symlink;

    let root = tempfile::tempdir().unwrap();
    let path = |name: &str| root.path().join(name);
    for folder in ["blobs", "snapshot/onnx", "private"] {
        fs::create_dir_all(path(folder)).unwrap();
    }
    let weights = [&[0; 3], floats(&[2.0; 2]).bytes()].concat();
    fs::write(path("blobs/1"), with_external_weights("data/weights", 2)).unwrap();
    fs::write(path("blobs/2"), &weights).unwrap();
    fs::write(path("private/weights"), &weights).unwrap();
    symlink("../../blobs/1", path("snapshot/onnx/model.onnx")).unwrap();
    let load = || Program::load(path("snapshot/onnx/model.onnx"));

    symlink("../../private", path("snapshot/onnx/data")).unwrap();
    assert!(load().unwrap_err().to_string().contains("outside the model's folder"));
    fs::remove_file(path("snapshot/onnx/data")).unwrap();
    fs::create_dir(path("snapshot/onnx/data")).unwrap();
    symlink("../../../private/weights", path("snapshot/onnx/data/weights")).unwrap();
    assert!(load().unwrap_err().to_string().contains("outside the model's folder"));

    fs::remove_file(path("snapshot/onnx/data/weights")).unwrap();
    symlink("../../../blobs/2", path("snapshot/onnx/data/weights")).unwrap();
    assert_close(&run(load().unwrap(), &[floats(&[1.0])]).unwrap()[0], &[3.0; 2]);
}

#[test]
fn tensors_cannot_fill_memory_by_repeating_one_range() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("weights"), vec![0; 1 << 16]).unwrap();
    let mut proto = ModelProto::decode(&with_external_weights("weights", 16_000)[..]).unwrap();
    let weights = &mut proto.graph.as_mut().unwrap().initializer;
    for copy in 0..5000 {
        weights.push(TensorProto { name: copy.to_string(), ..weights[0].clone() });
    }
    fs::write(folder.path().join("model.onnx"), proto.encode_to_vec()).unwrap();
    let error = Program::load(folder.path().join("model.onnx")).unwrap_err().to_string();
    assert!(error.contains("repeat more than 256 MiB"), "{error}");
}

/// A model whose 20,000 weights, all 2, are still in its data file.
fn with_unread_weights() -> (tempfile::TempDir, std::path::PathBuf, Program) {
    let folder = tempfile::tempdir().unwrap();
    let (path, data) = (folder.path().join("model.onnx"), folder.path().join("weights"));
    fs::write(&data, [&[0; 3], floats(&[2.0; 20_000]).bytes()].concat()).unwrap();
    fs::write(&path, with_external_weights("weights", 20_000)).unwrap();
    (folder, data, Program::load(path).unwrap())
}

#[test]
fn weights_survive_all_but_being_written_over() {
    fn touch(path: &std::path::Path) {
        fs::File::options().write(true).open(path).unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    }
    fn write_over(path: &std::path::Path) {
        fs::write(path, vec![1; 80_003]).unwrap();
        touch(path);
    }
    let replace = |path: &std::path::Path| {
        fs::remove_file(path).unwrap();
        write_over(path);
    };
    let harmless: [&dyn Fn(&std::path::Path); 3] = [&touch, &|path| fs::remove_file(path).unwrap(), &replace];
    for change in harmless {
        let (_folder, data, program) = with_unread_weights();
        change(&data);
        assert_close(&run(program, &[floats(&[1.0])]).unwrap()[0], &[3.0; 20_000]);
    }
    let rename_and_empty = |path: &std::path::Path| {
        fs::rename(path, path.with_extension("old")).unwrap();
        fs::write(path.with_extension("old"), []).unwrap();
    };
    let harmful: [&dyn Fn(&std::path::Path); 2] = [&write_over, &rename_and_empty];
    for change in harmful {
        let (_folder, data, program) = with_unread_weights();
        change(&data);
        let error = run(program, &[floats(&[1.0])]).unwrap_err().to_string();
        assert!(error.contains("changed since the model was loaded"), "{error}");
    }
}

#[test]
fn a_change_to_one_byte_that_was_read_before_is_noticed() {
    let (_folder, data, program) = with_unread_weights();
    let interpreter = Interpreter::new(Arc::new(program));
    let run = || interpreter.run(&mut Reference, vec![floats(&[1.0]).into()]);
    run().unwrap();
    let mut contents = fs::read(&data).unwrap();
    contents[50_000] ^= 1;
    fs::write(&data, contents).unwrap();
    assert!(run().unwrap_err().to_string().contains("changed since the model was loaded"));
}

#[cfg(target_os = "linux")]
#[test]
fn a_model_keeps_no_file_open() {
    let (folder, _, _program) = with_unread_weights();
    let mut open = fs::read_dir("/proc/self/fd").unwrap().filter_map(|entry| fs::read_link(entry.ok()?.path()).ok());
    assert!(!open.any(|target| target.starts_with(folder.path())));
}
