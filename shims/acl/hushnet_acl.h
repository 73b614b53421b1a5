/* The interface between hushnet and the Arm Compute Library. Changing it raises the version. */
#ifndef HUSHNET_ACL_H
#define HUSHNET_ACL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

enum { HUSHNET_ACL_VERSION = 1 };

enum hushnet_acl_role { HUSHNET_INNER, HUSHNET_CONSTANT, HUSHNET_INPUT, HUSHNET_OUTPUT };

/* Floats in row order; with four axes, those are batch, channel, height and width. A constant's
   data is copied at creation. An input's is read, and an output's written, at each run. */
struct hushnet_acl_tensor {
    uint32_t rank;
    uint32_t shape[4];
    uint32_t role;
    float *data;
};

enum hushnet_acl_kind {
    HUSHNET_CONVOLUTION, /* These three take an input, weights and a bias. */
    HUSHNET_DEPTHWISE,
    HUSHNET_DENSE,
    HUSHNET_MAX_POOL,
    HUSHNET_MEAN_POOL,
    HUSHNET_MEAN_POOL_WITH_PADS,
    HUSHNET_CLAMP,
    HUSHNET_SIGMOID,
    HUSHNET_TANH,
    HUSHNET_ABS,
    HUSHNET_SUM,
    HUSHNET_MAXIMUM,
    HUSHNET_CONCATENATION
};

/* Pairs are for the height and the width. `low` and `high` also clamp a convolution's result. */
struct hushnet_acl_layer {
    uint32_t kind;
    uint32_t output;
    uint32_t axis;
    uint32_t kernel[2];
    uint32_t strides[2];
    uint32_t dilations[2];
    uint32_t pads[2][2];
    float low, high;
    const uint32_t *inputs;
    size_t input_count;
};

uint32_t hushnet_acl_version(void);

/* The next two return NULL, or a complaint that lasts until the thread's next call. The caller has
   checked all indices and shapes, and makes one call at a time. */
const char *hushnet_acl_create(const struct hushnet_acl_tensor *tensors, size_t tensor_count,
                               const struct hushnet_acl_layer *layers, size_t layer_count,
                               void **network);
const char *hushnet_acl_run(void *network, uint32_t threads);
void hushnet_acl_destroy(void *network);

#ifdef __cplusplus
}
#endif
#endif
