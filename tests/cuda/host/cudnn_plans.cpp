// The real cuDNN makes each plan, for an H100 that is only described to it. The stand-in notes the
// descriptors on the way, so that it can run the plan itself and say which engine it got.

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "tests/cuda/host/descriptor.hpp"
#include "tests/cuda/host/device.hpp"

namespace troupe::test::host {
namespace {

using Handle = cudnnBackendDescriptor_t;

constexpr std::string_view h100 = R"({"deviceName": "NVIDIA H100 80GB HBM3", "deviceVer": 900,
  "driverVer": 13000, "cudaDeviceId": 0, "pciDeviceId": 0, "isTccDriver": 0, "supportCoopLaunch": 1,
  "multiProcessorCount": 132, "warpSize": 32, "maxCtasPerSM": 32, "maxThreadsPerBlock": 1024,
  "maxThreadsPerSM": 2048, "maxGridSize": [2147483647, 65535, 65535], "maxBlockSize": [1024, 1024, 64],
  "regsPerBlock": 65536, "maxRegistersPerSM": 65536, "maxSharedMemoryPerBlock": 49152,
  "maxSharedMemoryPerBlockOptin": 232448, "reservedSharedMemoryPerBlock": 1024,
  "totalGlobalMem": 85017493504, "l2CacheSize": 52428800, "smClockRateKHz": 1980000,
  "memClockRateKHz": 2619000})";

/// Whether this thread is inside the real library, whose own calls are only passed on.
thread_local bool is_inside_cudnn = false;

template <class Function>
class RealCall {
 public:
  explicit RealCall(const char* name)
      : function_(reinterpret_cast<Function*>(real_function(CUDNN_LIBRARY, name))) {}

  cudnnStatus_t operator()(auto... arguments) const {
    const bool before = std::exchange(is_inside_cudnn, true);
    const cudnnStatus_t status = function_(arguments...);
    is_inside_cudnn = before;
    return status;
  }

 private:
  Function* function_;
};

struct Cudnn {
  static const Cudnn& get() {
    static const Cudnn cudnn;
    return cudnn;
  }

  /// cuDNN wants a driver, even if that has no device.
  void* driver = dlopen(DRIVER_STUB, RTLD_NOW);
  RealCall<decltype(cudnnBackendCreateDescriptor)> create{"cudnnBackendCreateDescriptor"};
  RealCall<decltype(cudnnBackendDestroyDescriptor)> destroy{"cudnnBackendDestroyDescriptor"};
  RealCall<decltype(cudnnBackendSetAttribute)> set{"cudnnBackendSetAttribute"};
  RealCall<decltype(cudnnBackendGetAttribute)> read{"cudnnBackendGetAttribute"};
  RealCall<decltype(cudnnBackendFinalize)> finalize{"cudnnBackendFinalize"};
};

/// A real descriptor of the stand-in's own.
using Owned = std::shared_ptr<void>;

Owned make_real(cudnnBackendDescriptorType_t type) {
  Handle handle = nullptr;
  Cudnn::get().create(type, &handle);
  return {handle, Cudnn::get().destroy};
}

/// Gives it the described device, if it needs one.
cudnnStatus_t finalize_for_h100(Handle handle, cudnnBackendDescriptorType_t type) {
  const Cudnn& cudnn = Cudnn::get();
  static const Owned& device = *new Owned([&] {
    Owned made = make_real(CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR);
    cudnn.set(made.get(), CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION, CUDNN_TYPE_CHAR,
              std::ssize(h100), h100.data());
    demand(cudnn.finalize(made.get()) == CUDNN_STATUS_SUCCESS,
           "cuDNN refuses the described device");
    return made;
  }());
  const auto describe = [&, described = device.get()](Descriptor::Name name) {
    cudnn.set(handle, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, static_cast<const void*>(&described));
  };
  if (type == CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR) describe(CUDNN_ATTR_ENGINEHEUR_DEVICEPROP);
  if (type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR)
    describe(CUDNN_ATTR_EXECUTION_PLAN_DEVICEPROP);
  return cudnn.finalize(handle);
}

/// `all` keeps the real descriptors, of which the last is the one that is asked for.
Handle realize(const Descriptor& noted, std::vector<Owned>& all) {
  const Owned own = make_real(noted.type);
  for (const auto& [name, attribute] : noted.attributes) {
    std::vector<Handle> children;
    for (const Descriptor::Ptr& child : attribute.children)
      children.push_back(realize(*child, all));
    Cudnn::get().set(own.get(), name, attribute.type, attribute.count,
                     children.empty() ? static_cast<const void*>(attribute.bytes.data())
                                      : static_cast<const void*>(children.data()));
  }
  demand(finalize_for_h100(own.get(), noted.type) == CUDNN_STATUS_SUCCESS,
         "cuDNN refuses a copy of a descriptor");
  return all.emplace_back(own).get();
}

/// Reads an attribute that is a descriptor. Null if there is none.
Owned first_of(Handle holder, Descriptor::Name name, cudnnBackendDescriptorType_t type) {
  const Owned result = make_real(type);
  Handle handle = result.get();
  std::int64_t count = 0;
  Cudnn::get().read(holder, name, CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, &count,
                    static_cast<void*>(&handle));
  return count > 0 ? result : nullptr;
}

bool has_tensor_cores(Handle configuration) {
  const Owned engine =
      first_of(configuration, CUDNN_ATTR_ENGINECFG_ENGINE, CUDNN_BACKEND_ENGINE_DESCRIPTOR);
  std::array<cudnnBackendNumericalNote_t, CUDNN_NUMERICAL_NOTE_TYPE_COUNT> notes{};
  std::int64_t count = 0;
  Cudnn::get().read(engine.get(), CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, CUDNN_TYPE_NUMERICAL_NOTE,
                    std::ssize(notes), &count, notes.data());
  return std::count(notes.begin(), notes.begin() + count, CUDNN_NUMERICAL_NOTE_TENSOR_CORE) > 0;
}

/// Whether cuDNN's first choice for a graph's convolution alone has tensor cores.
bool has_tensor_cores_unfused(Descriptor graph) {
  Descriptor::Attribute& operations = graph.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  if (operations.count > 1) {
    auto alone = std::make_shared<Descriptor>(*operations.children.front());
    alone->attributes.at(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y).children = {
        output_of(*operations.children.back())};
    operations = {operations.type, 1, {}, {alone}};
  }
  const auto mode =
      std::bit_cast<std::array<std::byte, sizeof CUDNN_HEUR_MODE_A>>(CUDNN_HEUR_MODE_A);
  const Descriptor heuristic{
      CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR,
      {{CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH,
        {CUDNN_TYPE_BACKEND_DESCRIPTOR, 1, {}, {std::make_shared<Descriptor>(graph)}}},
       {CUDNN_ATTR_ENGINEHEUR_MODE, {CUDNN_TYPE_HEUR_MODE, 1, {mode.begin(), mode.end()}}}}};
  std::vector<Owned> all;
  const Owned best = first_of(realize(heuristic, all), CUDNN_ATTR_ENGINEHEUR_RESULTS,
                              CUDNN_BACKEND_ENGINECFG_DESCRIPTOR);
  return best && has_tensor_cores(best.get());
}

const Descriptor& graph_of_plan(const Descriptor& plan) {
  return plan.child(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG)
      .child(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
}

void tally_plan(const Descriptor& plan) {
  const Descriptor& graph = graph_of_plan(plan);
  const std::vector<Descriptor::Ptr>& operations =
      graph.attributes.at(CUDNN_ATTR_OPERATIONGRAPH_OPS).children;
  const Descriptor& first = *operations.front();
  const bool attends = first.type == CUDNN_BACKEND_OPERATION_SDPA_FWD_DESCRIPTOR ||
                       std::ranges::count(operations, CUDNN_BACKEND_OPERATION_MATMUL_DESCRIPTOR,
                                          &Descriptor::type) > 0;
  tally(attends ? "attention plans" : "convolution plans");
  const Descriptor& output = *output_of(*operations.back());
  if (output.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) == CUDNN_DATA_FLOAT) return;
  if (has_tensor_cores(plan.value<Handle>(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG))) {
    tally("plans with tensor cores");
  } else if (attends || has_tensor_cores_unfused(graph)) {
    tally(fmt::format("lost tensor cores: {} operations that give {}", operations.size(),
                      output.list(CUDNN_ATTR_TENSOR_DIMENSIONS)));
  }
}

/// The notes on the plugin's descriptors.
class Notes {
 public:
  static Notes& get() {
    static Notes& notes = *new Notes;
    return notes;
  }

  std::shared_ptr<Descriptor>& operator[](Handle handle) {
    const std::scoped_lock lock(mutex_);
    return all_[handle];
  }
  void erase(Handle handle) {
    const std::scoped_lock lock(mutex_);
    all_.erase(handle);
  }

 private:
  std::mutex mutex_;
  std::map<Handle, std::shared_ptr<Descriptor>> all_;
};

std::size_t bytes_in_attribute(cudnnBackendAttributeType_t type) {
  switch (type) {
    case CUDNN_TYPE_BOOLEAN:
    case CUDNN_TYPE_CHAR: return 1;
    case CUDNN_TYPE_BACKEND_DESCRIPTOR:
    case CUDNN_TYPE_DOUBLE:
    case CUDNN_TYPE_INT64:
    case CUDNN_TYPE_VOID_PTR: return 8;
    default: return 4;
  }
}

cudaStream_t& stream_of(cudnnHandle_t handle) { return *reinterpret_cast<cudaStream_t*>(handle); }

}  // namespace

extern "C" {

cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) {
  *handle = reinterpret_cast<cudnnHandle_t>(new cudaStream_t());
  return CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId) {
  return stream_of(handle) = streamId, CUDNN_STATUS_SUCCESS;
}
cudnnStatus_t cudnnGetStream(cudnnHandle_t handle, cudaStream_t* streamId) {
  return *streamId = stream_of(handle), CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           Handle* descriptor) {
  const cudnnStatus_t status = Cudnn::get().create(descriptorType, descriptor);
  if (!is_inside_cudnn) Notes::get()[*descriptor] = std::make_shared<Descriptor>(descriptorType);
  return status;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(Handle descriptor) {
  Notes::get().erase(descriptor);
  return Cudnn::get().destroy(descriptor);
}

cudnnStatus_t cudnnBackendSetAttribute(Handle descriptor, Descriptor::Name attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       std::int64_t elementCount, const void* arrayOfElements) {
  if (attributeType == CUDNN_TYPE_HANDLE) return CUDNN_STATUS_SUCCESS;
  if (!is_inside_cudnn) {
    const auto* const first = static_cast<const std::byte*>(arrayOfElements);
    Descriptor::Attribute attribute{
        attributeType,
        elementCount,
        {first, first + elementCount * bytes_in_attribute(attributeType)}};
    for (std::int64_t index = 0;
         attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR && index < elementCount; ++index)
      attribute.children.push_back(
          Notes::get()[static_cast<const Handle*>(arrayOfElements)[index]]);
    Notes::get()[descriptor]->attributes[attributeName] = std::move(attribute);
  }
  return Cudnn::get().set(descriptor, attributeName, attributeType, elementCount, arrayOfElements);
}

cudnnStatus_t cudnnBackendGetAttribute(Handle descriptor, Descriptor::Name attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       std::int64_t requestedElementCount,
                                       std::int64_t* elementCount, void* arrayOfElements) {
  if (attributeName == CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE && !is_inside_cudnn)
    return *static_cast<std::int64_t*>(arrayOfElements) = 0, CUDNN_STATUS_SUCCESS;
  // So that a plan can find its graph.
  if (attributeName == CUDNN_ATTR_ENGINEHEUR_RESULTS && !is_inside_cudnn) {
    for (std::int64_t index = 0; index < requestedElementCount; ++index)
      Notes::get()[static_cast<Handle*>(arrayOfElements)[index]]->attributes =
          Notes::get()[descriptor]->attributes;
  }
  return Cudnn::get().read(descriptor, attributeName, attributeType, requestedElementCount,
                           elementCount, arrayOfElements);
}

cudnnStatus_t cudnnBackendFinalize(Handle descriptor) {
  if (is_inside_cudnn) return Cudnn::get().finalize(descriptor);
  const Descriptor& noted = *Notes::get()[descriptor];
  const bool is_plan = noted.type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR;
  if (is_plan && is_to_fail("plans")) return CUDNN_STATUS_INTERNAL_ERROR_HOST_ALLOCATION_FAILED;
  const cudnnStatus_t status = finalize_for_h100(descriptor, noted.type);
  // A kernel that cuDNN has compiled for the plan cannot be loaded, since there is no device.
  const bool is_made =
      status == CUDNN_STATUS_SUCCESS || status == CUDNN_STATUS_EXECUTION_FAILED_CUDA_DRIVER;
  if (!is_plan || !is_made) return status;
  tally_plan(noted);
  return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, Handle executionPlan, Handle variantPack) {
  Stream::of(stream_of(handle))
      .submit("kernel launches",
              interpret(graph_of_plan(*Notes::get()[executionPlan]), *Notes::get()[variantPack]));
  return CUDNN_STATUS_SUCCESS;
}

}  // extern "C"
}  // namespace troupe::test::host
