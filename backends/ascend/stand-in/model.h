// What the stand-in compiler and library both read: ONNX files, and the "offline models" that wrap them.
#pragma once

#include <cstdint>
#include <fstream>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

inline const std::string SOC = "StandIn1";

// An offline model is this, a line with the least and the greatest batch size (zeros if fixed), and the ONNX file.
inline const std::string MAGIC = "stand-in offline model\n";

inline std::string read_file(const std::string &path) {
    std::ostringstream contents;
    contents << std::ifstream(path, std::ios::binary).rdbuf();
    return contents.str();
}

// A protobuf message, or one of its fields.
struct Message {
    std::string_view bytes;
    uint64_t number = 0;

    std::vector<Message> all(uint64_t wanted) const {
        std::vector<Message> found;
        for (std::string_view rest = bytes; !rest.empty();) {
            uint64_t key = varint(rest), wire = key & 7;
            Message field{{}, wire == 5 ? 4 : wire == 1 ? 8 : varint(rest)};
            if (wire != 0) {
                field.bytes = rest.substr(0, field.number);
                rest.remove_prefix(field.bytes.size());
            }
            if (key >> 3 == wanted) found.push_back(field);
        }
        return found;
    }

    Message operator[](uint64_t wanted) const {
        std::vector<Message> found = all(wanted);
        return found.empty() ? Message{} : found.back();
    }

    std::string text() const { return std::string(bytes); }

    static uint64_t varint(std::string_view &rest) {
        uint64_t value = 0;
        for (int shift = 0; !rest.empty() && shift < 64; shift += 7) {
            uint8_t byte = rest.front();
            rest.remove_prefix(1);
            value |= uint64_t(byte & 127) << shift;
            if (byte < 128) break;
        }
        return value;
    }
};

struct Port {
    std::string name;
    int onnx_type;
    std::vector<int64_t> dims;  // -1 where open
};

struct Node {
    std::string name, type;
};

struct Network {
    uint64_t opset;
    std::vector<Node> nodes;
    std::vector<Port> inputs, outputs;

    explicit Network(std::string_view onnx) {
        Message model{onnx}, graph = model[7];
        opset = model[8][2].number;
        for (Message node : graph.all(1)) nodes.push_back({node[3].text(), node[4].text()});
        for (Message input : graph.all(11)) inputs.push_back(port(input));
        for (Message output : graph.all(12)) outputs.push_back(port(output));
    }

    static Port port(Message declaration) {
        Message tensor = declaration[2][1];
        Port port{declaration[1].text(), int(tensor[1].number), {}};
        for (Message dim : tensor[2].all(1)) port.dims.push_back(dim.all(1).empty() ? -1 : int64_t(dim[1].number));
        return port;
    }
};
