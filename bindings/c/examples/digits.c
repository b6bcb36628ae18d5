/* Reads a handwritten digit.
 *
 *   cc digits.c $(pkg-config --cflags --libs abreast) -o digits
 *   ./digits configs/digits.onnx [DEVICE]
 */

#include <stdio.h>
#include <stdlib.h>

#include <abreast.h>

enum { SIDE = 8, DIGITS = 10 };

static const char *const DRAWING[SIDE] = {
    "..#####.",
    ".....##.",
    ".....#..",
    "..#####.",
    "....#...",
    "...##...",
    "...#....",
    "...#....",
};

static void check(AbreastError *error) {
    if (error) {
        fprintf(stderr, "%s\n", abreast_error_message(error));
        abreast_error_delete(error);
        exit(EXIT_FAILURE);
    }
}

static AbreastSession *open_session(const char *path, const char *device) {
    AbreastConfig *config;
    check(abreast_config_new(&config));
    if (device) {
        AbreastSelector *selector;
        check(abreast_selector_parse(device, &selector));
        check(abreast_config_add_devices(config, selector));
        abreast_selector_delete(selector);
    }

    AbreastModel *model;
    AbreastSession *session;
    check(abreast_model_load(path, &model));
    check(abreast_session_new(model, config, &session));
    abreast_model_delete(model);
    abreast_config_delete(config);
    return session;
}

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: %s MODEL [DEVICE]\n", argv[0]);
        return EXIT_FAILURE;
    }
    AbreastSession *session = open_session(argv[1], argv[2]);

    float pixels[SIDE * SIDE];
    for (int at = 0; at < SIDE * SIDE; at++) {
        pixels[at] = DRAWING[at / SIDE][at % SIDE] == '#' ? 0.0f : 1.0f;
    }
    const size_t shape[] = {1, 1, SIDE, SIDE};
    AbreastTensor *image;
    check(abreast_tensor_wrap(ABREAST_FLOAT32, shape, 4, pixels, sizeof pixels, &image));

    const AbreastInput input = {"image", image};
    AbreastOutputs *outputs;
    AbreastTensor *result;
    const AbreastTensorInfo *info;
    check(abreast_session_run(session, &input, 1, &outputs));
    check(abreast_outputs_get(outputs, "probabilities", &result));
    check(abreast_tensor_info(result, &info));

    const float *probabilities = (const float *)info->data;
    int likeliest = 0;
    for (int digit = 1; digit < DIGITS; digit++) {
        if (probabilities[digit] > probabilities[likeliest]) {
            likeliest = digit;
        }
    }
    printf("It is a %d, with probability %.2f.\n", likeliest, probabilities[likeliest]);

    abreast_tensor_delete(result);
    abreast_outputs_delete(outputs);
    abreast_tensor_delete(image);
    abreast_session_delete(session);
    return EXIT_SUCCESS;
}
