// A stand-in for Huawei's atc. It holds its caller to the documented rules, and wraps the ONNX file unchanged.
//
// A test links it into a folder of its own, and steers it with files there:
//   fault    what goes wrong: "fails", "crashes", "hangs", "garbage", "silent", "slow", "no ranges" or "lacks OPERATOR"
//   runs     if it exists, gains lines: "start FOLDER FLAGS", "process ID" and "end"
//   record/  if it exists, gains a copy of each file that is built

#include <signal.h>
#include <unistd.h>

#include <filesystem>
#include <iostream>
#include <map>
#include <set>

#include "model.h"

namespace fs = std::filesystem;

namespace {

const std::string FLAGS = " framework model output soc_version mode check_report input_shape precision_mode_v2 "
                          "op_select_implmode allow_hf32 fusion_switch_file ";

const std::string OPERATORS =
    " Abs Acos Acosh Add And ArgMax ArgMin Asin Asinh Atan Atanh AveragePool Cast Ceil Clip Concat Conv ConvTranspose "
    "Cos Cosh CumSum Div Elu Equal Erf Exp Expand Floor Gather GatherElements GatherND Greater GreaterOrEqual "
    "HardSigmoid HardSwish IsNaN LayerNormalization LeakyRelu Less LessOrEqual Log LogSoftmax MatMul Max MaxPool Min "
    "Mul Neg Not Or Pad Pow Reciprocal ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum Relu Reshape Round "
    "ScatterElements ScatterND Sigmoid Sign Sin Sinh Slice Softmax Softplus Sqrt Sub Tan Tanh TopK Transpose Where "
    "Xor ";

fs::path home;
std::string fault;
std::map<std::string, std::string> flags;

bool lists(const std::string &words, const std::string &word) { return words.find(" " + word + " ") != words.npos; }

void note(const std::string &line) {
    if (fs::exists(home / "runs")) std::ofstream(home / "runs", std::ios::app) << line + "\n";
}

void require(bool condition, const std::string &problem) {
    if (condition) return;
    std::cout << "ATC run failed\nE10001: " << problem << std::endl;
    note("end");
    exit(255);
}

bool is_plain(const std::string &name, const std::string &others = "") {
    for (unsigned char letter : name) {
        if (!isalnum(letter) && letter != '_' && others.find(letter) == others.npos) return false;
    }
    return !name.empty();
}

// Like the real one, it has a worker that outlives it unless someone kills that too.
void start_worker() {
    pid_t worker = fork();
    if (worker == 0) {
        sleep(60);
        _exit(0);
    }
    note("process " + std::to_string(worker));
}

void misbehave() {
    if (fault.empty()) return;
    start_worker();
    std::ofstream("kernel_meta") << "litter";
    std::cout << "ATC start working now, please wait for a moment." << std::endl;
    require(fault != "fails", "the stand-in was told to fail");
    if (fault == "crashes") raise(SIGKILL);
    if (fault == "hangs") sleep(60);
    if (fault == "slow") usleep(100000);
    if (fault == "garbage") {
        for (const char *file : {"check_result.json", "fusion_result.json", "built.om"}) std::ofstream(file) << "\xff{[";
    }
    if (fault == "garbage" || fault == "silent") exit(0);
}

bool parses(const Network &network, const Node &node) {
    // The real parser knows 18 too, but misreads some of it.
    return network.opset >= 8 && network.opset <= 17 && lists(OPERATORS, node.type) && fault != "lacks " + node.type;
}

void precheck(const Network &network) {
    std::string entries;
    bool passes = true;
    for (const Node &node : network.nodes) {
        std::string type = "ai.onnx::" + std::to_string(network.opset) + "::" + node.type;
        std::string refusal = R"("failed", "cause": [{"code": 1, "message": "The type is not supported."}])";
        entries += std::string(entries.empty() ? "" : ",") + R"({"name": ")" + node.name + R"(", "type": ")" + type +
                   R"(", "result": )" + (parses(network, node) ? R"("success")" : refusal) + "}";
        passes &= parses(network, node);
    }
    std::ofstream(flags["check_report"]) << R"({"name": "graph", "op": [)" << entries << "]}";
    require(passes, "the precheck failed");
}

// The least and the greatest batch size. --input_shape must spell out exactly the inputs that have an open axis.
std::string batch_range(const Network &network) {
    std::string given = flags["input_shape"], expected;
    unsigned least = 0, most = 0;
    sscanf(given.c_str(), "%*[^:]:%u~%u", &least, &most);
    for (const Port &input : network.inputs) {
        if (input.dims[0] >= 0) continue;
        expected += (expected.empty() ? "" : ";") + input.name + ":" + std::to_string(least) + "~" + std::to_string(most);
        for (size_t axis = 1; axis < input.dims.size(); axis++) expected += "," + std::to_string(input.dims[axis]);
    }
    require(given == expected, "--input_shape should be \"" + expected + "\"");
    require(given.empty() || fault != "no ranges", "a kernel takes no open shapes");
    return std::to_string(least) + " " + std::to_string(most);
}

// It reports one fusion for each Relu, unless the pass is off.
void report_fusions(const Network &network) {
    std::string switches = read_file(flags["fusion_switch_file"]);
    require(flags["fusion_switch_file"].empty() || switches.find("{\"Switch\":{") == 0, "a bad fusion switch file");
    int count = 0;
    for (const Node &node : network.nodes) count += node.type == "Relu";
    if (switches.find(R"("GraphFusion":{"ALL":"off"})") != switches.npos) count = 0;
    std::ofstream(getenv("ASCEND_WORK_PATH") ? "elsewhere.json" : "fusion_result.json")
        << R"({"session_and_graph_id_0_0": {"graph_fusion": {"ReluFusionPass": {"effect_times": ")" << count << "\"}}}}";
}

void build(const Network &network, const std::string &onnx) {
    require(flags["precision_mode_v2"] == "origin", "the real compiler would compute this in fp16");
    require(flags["allow_hf32"] == "false", "the real compiler would round a convolution's operands to HF32");
    require(flags["op_select_implmode"] == "high_precision_for_all", "the real compiler would pick inexact kernels");
    require(is_plain(flags["output"], "-./"), "a bad --output");
    for (const Node &node : network.nodes) require(parses(network, node), "no parser is registered for " + node.type);
    std::string range = batch_range(network), suffix = flags["input_shape"].empty() ? ".om" : "_linux_x86_64.om";
    std::ofstream(flags["output"] + suffix, std::ios::binary) << MAGIC << range << "\n" << onnx;
    report_fusions(network);
    if (fs::exists(home / "record")) {
        std::ofstream(home / "record" / (std::to_string(std::hash<std::string>()(onnx)) + ".onnx")) << onnx;
    }
}

}  // namespace

int main(int count, char **arguments) {
    home = fs::path(arguments[0]).parent_path();
    fault = read_file(home / "fault");
    std::string line = "start " + fs::current_path().string();
    for (int index = 1; index < count; index++) {
        std::string argument = arguments[index], name = argument.substr(2, argument.find('=') - 2);
        require(argument.find("--") == 0 && lists(FLAGS, name), "an unknown argument, " + argument);
        flags[name] = argument.substr(argument.find('=') + 1);
        line += " " + argument;
    }
    note(line);
    note("process " + std::to_string(getpid()));
    misbehave();

    require(flags["framework"] == "5" && flags["soc_version"] == SOC, "a bad --framework or --soc_version");
    require(is_plain(flags["model"], "-./"), "a bad --model");
    std::string onnx = read_file(flags["model"]);
    Network network(onnx);
    require(!network.inputs.empty() && !network.outputs.empty(), "the model has no input or no output");
    std::set<std::string> names;
    for (const Node &node : network.nodes) {
        require(is_plain(node.name) && names.insert(node.name).second, "a bad or repeated name, " + node.name);
    }
    for (const auto &ports : {network.inputs, network.outputs}) {
        for (const Port &port : ports) require(is_plain(port.name) && !port.dims.empty(), "a bad port, " + port.name);
    }
    flags["mode"] == "3" ? precheck(network) : build(network, onnx);
    std::cout << "ATC run success, welcome to the next use." << std::endl;
    note("end");
}
