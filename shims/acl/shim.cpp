// Builds and runs a network of the Arm Compute Library's NEON functions.
#include "hushnet_acl.h"

#include <arm_compute/runtime/Allocator.h>
#include <arm_compute/runtime/BlobLifetimeManager.h>
#include <arm_compute/runtime/MemoryManagerOnDemand.h>
#include <arm_compute/runtime/NEON/NEFunctions.h>
#include <arm_compute/runtime/NEON/NEScheduler.h>
#include <arm_compute/runtime/PoolManager.h>
#include <arm_compute/runtime/Tensor.h>

#include <cfloat>
#include <cstring>
#include <stdexcept>
#include <string>
#include <vector>

namespace {
using namespace arm_compute;
using Activation = ActivationLayerInfo::ActivationFunction;

// The library's axes run from the innermost out, and its kernels are fastest with channels there.
size_t library_axis(uint32_t rank, uint32_t axis) {
    static const size_t of_image[] = {3, 0, 2, 1};
    return rank == 4 ? of_image[axis] : rank - 1 - axis;
}

TensorInfo describe(const hushnet_acl_tensor &tensor) {
    size_t lengths[] = {1, 1, 1, 1};
    for (uint32_t axis = 0; axis < tensor.rank; ++axis)
        lengths[library_axis(tensor.rank, axis)] = tensor.shape[axis];
    TensorInfo info(TensorShape(lengths[0], lengths[1], lengths[2], lengths[3]), 1, DataType::F32);
    info.set_data_layout(tensor.rank == 4 ? DataLayout::NHWC : DataLayout::NCHW);
    return info;
}

// The library may pad a tensor, so each element is found by its strides.
void transfer(const hushnet_acl_tensor &ours, Tensor &theirs) {
    size_t strides[] = {0, 0, 0, 0};
    for (uint32_t axis = 0; axis < ours.rank; ++axis)
        strides[axis] = theirs.info()->strides_in_bytes()[library_axis(ours.rank, axis)];
    uint8_t *first = theirs.buffer() + theirs.info()->offset_first_element_in_bytes();
    float *next = ours.data;
    for (size_t i = 0; i < ours.shape[0]; ++i)
        for (size_t j = 0; j < ours.shape[1]; ++j)
            for (size_t k = 0; k < ours.shape[2]; ++k)
                for (size_t l = 0; l < ours.shape[3]; ++l, ++next) {
                    auto *place = first + i * strides[0] + j * strides[1] + k * strides[2] + l * strides[3];
                    if (ours.role == HUSHNET_OUTPUT)
                        std::memcpy(next, place, sizeof(float));
                    else
                        std::memcpy(place, next, sizeof(float));
                }
}

void require(const Status &status) {
    if (!status) throw std::runtime_error(status.error_description());
}

ActivationLayerInfo activation(const hushnet_acl_layer &layer) {
    switch (layer.kind) {
    case HUSHNET_SIGMOID: return {Activation::LOGISTIC};
    case HUSHNET_TANH: return {Activation::TANH, 1, 1};
    case HUSHNET_ABS: return {Activation::ABS};
    }
    if (layer.low == 0 && layer.high == FLT_MAX) return {Activation::RELU};
    return {Activation::LU_BOUNDED_RELU, layer.high, layer.low};
}

std::shared_ptr<MemoryManagerOnDemand> new_memory() {
    return std::make_shared<MemoryManagerOnDemand>(std::make_shared<BlobLifetimeManager>(),
                                                   std::make_shared<PoolManager>());
}

class Network {
  public:
    Network(std::vector<hushnet_acl_tensor> described, const std::vector<hushnet_acl_layer> &layers)
        : described_(std::move(described)), tensors_(described_.size()) {
        std::vector<size_t> last_use(tensors_.size());
        for (size_t i = 0; i < layers.size(); ++i) {
            last_use[layers[i].output] = i;
            for (size_t j = 0; j < layers[i].input_count; ++j) last_use[layers[i].inputs[j]] = i;
        }
        std::vector<std::vector<size_t>> dying(layers.size());
        for (size_t i = 0; i < tensors_.size(); ++i) {
            tensors_[i].allocator()->init(describe(described_[i]));
            if (described_[i].role == HUSHNET_INNER) dying[last_use[i]].push_back(i);
        }
        // A managed tensor lives from `manage` to `allocate`. The group must never be empty
        // in between, or the library closes it; this one tensor holds it open.
        anchor_.allocator()->init(TensorInfo(TensorShape(1U), 1, DataType::F32));
        group_.manage(&anchor_);
        for (size_t i = 0; i < layers.size(); ++i) {
            if (described_[layers[i].output].role == HUSHNET_INNER) group_.manage(&tensors_[layers[i].output]);
            add(layers[i]);
            for (size_t number : dying[i]) tensors_[number].allocator()->allocate();
        }
        anchor_.allocator()->allocate();
        for (size_t i = 0; i < tensors_.size(); ++i)
            if (described_[i].role != HUSHNET_INNER) tensors_[i].allocator()->allocate();
        values_->populate(allocator_, 1);
        workspace_->populate(allocator_, 1);
        transfer_all(HUSHNET_CONSTANT);
    }

    void run() {
        transfer_all(HUSHNET_INPUT);
        MemoryGroupResourceScope scope(group_);
        for (auto &function : functions_) function->run();
        transfer_all(HUSHNET_OUTPUT);
    }

  private:
    void transfer_all(uint32_t role) {
        for (size_t i = 0; i < tensors_.size(); ++i)
            if (described_[i].role == role) transfer(described_[i], tensors_[i]);
    }

    template <class Function, class... Arguments> Function &make(Arguments... arguments) {
        auto function = std::make_unique<Function>(arguments...);
        Function &made = *function;
        functions_.push_back(std::move(function));
        return made;
    }

    void add(const hushnet_acl_layer &layer) {
        auto in = [&](size_t i) { return &tensors_[layer.inputs[i]]; };
        Tensor *x = in(0), *out = &tensors_[layer.output];
        const PadStrideInfo window(layer.strides[1], layer.strides[0], layer.pads[1][0], layer.pads[1][1],
                                   layer.pads[0][0], layer.pads[0][1], DimensionRoundingType::FLOOR);
        const Size2D dilation(layer.dilations[1], layer.dilations[0]);
        const bool clamps = layer.low > -FLT_MAX || layer.high < FLT_MAX;
        const auto ending = clamps ? activation(layer) : ActivationLayerInfo();
        switch (layer.kind) {
        case HUSHNET_CONVOLUTION:
            require(NEConvolutionLayer::validate(x->info(), in(1)->info(), in(2)->info(), out->info(), window, {}, dilation, ending));
            return make<NEConvolutionLayer>(workspace_).configure(x, in(1), in(2), out, window, {}, dilation, ending);
        case HUSHNET_DEPTHWISE: {
            const unsigned copies = out->info()->dimension(0) / x->info()->dimension(0);
            require(NEDepthwiseConvolutionLayer::validate(x->info(), in(1)->info(), in(2)->info(), out->info(), window, copies, ending, dilation));
            return make<NEDepthwiseConvolutionLayer>(workspace_).configure(x, in(1), in(2), out, window, copies, ending, dilation);
        }
        case HUSHNET_DENSE:
            require(NEFullyConnectedLayer::validate(x->info(), in(1)->info(), in(2)->info(), out->info()));
            return make<NEFullyConnectedLayer>(workspace_).configure(x, in(1), in(2), out);
        case HUSHNET_MAX_POOL:
        case HUSHNET_MEAN_POOL:
        case HUSHNET_MEAN_POOL_WITH_PADS: {
            const PoolingLayerInfo pool(layer.kind == HUSHNET_MAX_POOL ? PoolingType::MAX : PoolingType::AVG,
                                        Size2D(layer.kernel[1], layer.kernel[0]), DataLayout::NHWC, window,
                                        layer.kind != HUSHNET_MEAN_POOL_WITH_PADS);
            require(NEPoolingLayer::validate(x->info(), out->info(), pool));
            return make<NEPoolingLayer>().configure(x, out, pool);
        }
        case HUSHNET_SUM:
            require(NEArithmeticAddition::validate(x->info(), in(1)->info(), out->info(), ConvertPolicy::SATURATE));
            return make<NEArithmeticAddition>().configure(x, in(1), out, ConvertPolicy::SATURATE);
        case HUSHNET_MAXIMUM:
            require(NEElementwiseMax::validate(x->info(), in(1)->info(), out->info()));
            return make<NEElementwiseMax>().configure(x, in(1), out);
        case HUSHNET_CONCATENATION: {
            std::vector<const ITensor *> parts;
            std::vector<const ITensorInfo *> infos;
            for (size_t i = 0; i < layer.input_count; ++i) {
                parts.push_back(in(i));
                infos.push_back(in(i)->info());
            }
            const size_t axis = library_axis(described_[layer.output].rank, layer.axis);
            require(NEConcatenateLayer::validate(infos, out->info(), axis));
            return make<NEConcatenateLayer>().configure(parts, out, axis);
        }
        default:
            require(NEActivationLayer::validate(x->info(), out->info(), activation(layer)));
            return make<NEActivationLayer>().configure(x, out, activation(layer));
        }
    }

    Allocator allocator_;
    std::shared_ptr<MemoryManagerOnDemand> values_ = new_memory(), workspace_ = new_memory();
    MemoryGroup group_{values_};
    std::vector<hushnet_acl_tensor> described_;
    std::vector<Tensor> tensors_;
    Tensor anchor_;
    std::vector<std::unique_ptr<IFunction>> functions_;
};

// No exception may cross the C interface.
template <class Work> const char *guarded(Work work) noexcept {
    thread_local char complaint[300];
    try {
        work();
        return nullptr;
    } catch (const std::exception &error) {
        return std::strncpy(complaint, error.what(), sizeof complaint - 1);
    } catch (...) {
        return "an unknown failure";
    }
}
} // namespace

uint32_t hushnet_acl_version() { return HUSHNET_ACL_VERSION; }

const char *hushnet_acl_create(const hushnet_acl_tensor *tensors, size_t tensor_count,
                               const hushnet_acl_layer *layers, size_t layer_count, void **network) {
    return guarded([&] { *network = new Network({tensors, tensors + tensor_count}, {layers, layers + layer_count}); });
}

const char *hushnet_acl_run(void *network, uint32_t threads) {
    return guarded([&] {
        if (NEScheduler::get().num_threads() != threads) NEScheduler::get().set_num_threads(threads);
        static_cast<Network *>(network)->run();
    });
}

void hushnet_acl_destroy(void *network) { delete static_cast<Network *>(network); }
