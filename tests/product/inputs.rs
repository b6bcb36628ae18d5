//! Which file gives each input, and what an option leaves of a YAML run.

use abreast::io::{read_tensor, write_tensor, write_tensors};
use abreast::{DataType, Tensor};

use crate::support::{Folder, doubling};

/// The output of a run whose model has one.
#[track_caller]
fn output(folder: &Folder, arguments: &str) -> Vec<f32> {
    folder.json(&format!("{arguments} --device cpu --output out.npy"));
    read_tensor(folder.path("out.npy")).unwrap().as_slice().unwrap().to_vec()
}

#[test]
fn another_image_is_prepared_as_the_run_says() {
    let folder = Folder::of_release();
    let expected = [18.0, 17.0, 71.0, 35.0, 194.0, 0.0];
    std::fs::rename(folder.path("pixels.png"), folder.path("photo.png")).unwrap();
    assert_eq!(output(&folder, "run keys.yaml --input image=photo.png"), expected);
    folder.json("run keys.yaml --input image=frames --output all");
    assert_eq!(folder.array("all/first.npz", "scores").1, expected);
    // A tensor is already prepared.
    assert_eq!(output(&folder, "run keys.yaml --input image=inputs.npz"), [60.0, 61.0, 152.0, 83.0, 204.0, 0.0]);

    folder.write("double.onnx", doubling(DataType::F32, &[1, 3, 1, 2]));
    folder.write("one.yaml", "model: double.onnx\ninputs: {input_0: {folder: absent, scale: 1, mean: 10, std: 4}}");
    assert_eq!(output(&folder, "run one.yaml --input photo.png"), [0.0, 15.0, 5.0, 20.0, 10.0, 25.0]);
}

#[test]
fn a_folder_of_archives_replaces_only_the_inputs_that_it_holds() {
    let folder = Folder::of_release();
    folder.write("pixels.png", "never read").write("archives/.keep", "");
    let (image, offset) = (Tensor::new([1, 3, 1, 2], vec![1f32; 6]).unwrap(), Tensor::vector(vec![10f32; 6]));
    write_tensors(folder.path("archives/a.npz"), &[("image", &image)]).unwrap();
    write_tensors(folder.path("archives/b.npz"), &[("image", &image), ("offset", &offset)]).unwrap();
    folder.json("run keys.yaml --input archives --output all");
    assert_eq!(folder.array("all/a.npz", "scores").1, [1.0, 3.0, 5.0, 7.0, 9.0, 0.0]);
    assert_eq!(folder.array("all/b.npz", "scores").1, [11.0, 12.0, 13.0, 14.0, 15.0, 16.0]);
}

#[test]
fn a_split_replaces_only_that_of_its_own_device() {
    let folder = Folder::new();
    let run = "model: digits.onnx\ninput: seven.png\ndevice: cpu:0.0\nsplits: {cpu: 'counts:1'}\n";
    let plan = folder.write("run.yaml", run).json("plan run.yaml --split cpu:0.0=counts:1 --device cpu:0.0.0");
    assert_eq!(plan["nodes"][0]["device"], "cpu:0.0.0");
    folder.write("run.yaml", run.replace("counts:1", "counts:9999")).refuses("plan run.yaml", &["cannot split"]);
    assert_eq!(folder.json("plan run.yaml --split cpu:0=counts:1")["nodes"][0]["device"], "cpu:0.0");
}

#[test]
fn an_unnamed_array_is_the_only_input_or_the_named_one() {
    let folder = Folder::of_release();
    folder.write("double.onnx", doubling(DataType::F32, &[6])).write("many/.keep", "");
    for name in ["x.npz", "many/x.npz"] {
        // It gets the name `arr_0`, as from `numpy.savez(file, x)`.
        write_tensor(folder.path(name), &Tensor::vector(vec![3f32; 6])).unwrap();
    }
    assert_eq!(output(&folder, "run double.onnx --input x.npz"), [6.0; 6]);
    folder.json("run double.onnx --device cpu --input many --output all");
    assert_eq!(folder.array("all/x.npz", "output_0").1, [6.0; 6]);
    assert_eq!(output(&folder, "run options.yaml --input offset=x.npz"), [63.0, 63.0, 153.0, 83.0, 203.0, 63.0]);
    folder.refuses("run model.onnx --device cpu --input x.npz", &["no input \"arr_0\"", "\"image\"", "\"offset\""]);
}

#[test]
fn a_path_may_hold_an_equals_sign() {
    let folder = Folder::of_release();
    folder.write("double.onnx", doubling(DataType::F32, &[6]));
    for name in ["lr=0.1/x.npy", "input_0=x.npy"] {
        folder.write(name, folder.read("offset.npy"));
        folder.write("run.yaml", format!("model: double.onnx\ninput: {name}\n"));
        for arguments in
            [format!("double.onnx --input {name}"), format!("double.onnx --input input_0={name}"), "run.yaml".into()]
        {
            assert_eq!(output(&folder, &format!("run {arguments}")), [0.0, 2.0, 4.0, 6.0, 8.0, -1000.0], "{arguments}");
        }
    }
    folder.write("day=1/a.npz", folder.read("inputs.npz"));
    assert_eq!(folder.json("run model.onnx --device cpu --input day=1")["requests"][0]["outputs"][0]["max"], 204.0);
    assert_eq!(folder.json("run double.onnx --device cpu --input lr=0.1")["requests"][0]["outputs"][0]["max"], 8.0);
    folder.refuses("run double.onnx --input inptu=offset.npy", &["no input \"inptu\""]);
    // An option's value may hold one too, so the option's name ends at the first.
    folder
        .write("run.yaml", "model: double.onnx\noption: cpu.absent=a=b\n")
        .refuses("plan run.yaml", &["\"cpu.absent\""]);
}

/// With no bound, the inputs and results of this stream would take 2 GiB.
#[cfg(target_os = "linux")]
#[test]
fn a_stream_holds_a_bounded_number_of_bytes() {
    use abreast::graph::ops::Unary;

    const ELEMENTS: usize = 4 << 20;
    let folder = Folder::new();
    let negate = crate::support::model(&[(DataType::F32, &[ELEMENTS])], |b, x| Ok(vec![b.add(Unary::Neg, x)?]));
    let large = crate::support::npy("<f4", false, &format!("({ELEMENTS},)"), &vec![0; 4 * ELEMENTS]);
    folder.write("negate.onnx", negate).write("large.npy", large).write("in/.keep", "");
    for number in 1..64 {
        std::fs::hard_link(folder.path("large.npy"), folder.path(&format!("in/{number:02}.npy"))).unwrap();
    }
    // Requests are read in order, so by the time that this pipe is opened, the command has read all that it will hold.
    assert!(std::process::Command::new("mkfifo").arg(folder.path("in/64.npy")).status().unwrap().success());
    folder.write("in/00.npy", folder.read("large.npy"));
    let mut command = folder.command("run negate.onnx --device cpu --threads 1 --input in");
    let mut child = command.stdout(std::process::Stdio::null()).spawn().unwrap();
    let mut pipe = std::fs::File::options().write(true).open(folder.path("in/64.npy")).unwrap();
    let status = std::fs::read_to_string(format!("/proc/{}/status", child.id())).unwrap();
    std::io::Write::write_all(&mut pipe, &folder.read("large.npy")).unwrap();
    drop(pipe);
    assert!(child.wait().unwrap().success());
    let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    let peak_kibibytes: usize = peak.trim().trim_end_matches(" kB").parse().unwrap();
    assert!(peak_kibibytes < 640 << 10, "{peak}");
}
