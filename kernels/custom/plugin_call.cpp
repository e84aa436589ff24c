#include "kernels/custom/plugin_call.hpp"

#include <algorithm>
#include <deque>

#include "messaging/tensor/dtypes.hpp"
#include "support/fail.hpp"

namespace troupe::plugin {
namespace {

static_assert(TROUPE_MAX_RANK == Shape::max_rank && TROUPE_UNKNOWN == dynamic);
static_assert(TROUPE_REQUEST_ADD == static_cast<int>(WriteRequest::add));

Shape shape_from(std::int32_t rank, const std::int64_t* dims) {
  require(rank >= 0 && rank <= TROUPE_MAX_RANK, "it gives a rank of {}", rank);
  return Shape(std::span(dims, static_cast<std::size_t>(rank)));
}

/// A call, and what its pointers lead to.
class OpenCall : public TroupeCall, public std::enable_shared_from_this<OpenCall> {
 public:
  OpenCall(const Counts& counts, const CustomCall& call) : TroupeCall{}, call_(call) {
    arguments = list(counts.arguments, [&](std::size_t at) { return read(call.argument(at)); });
    states = list(counts.states, [&](std::size_t at) { return write(call.state(at)); });
    is_training = static_cast<std::int32_t>(call.is_training());
    cuda_device = cuda_index(call.device());
    stream = call.stream();
    allocate = [](TroupeCall* self, std::size_t output, std::int32_t rank,
                  const std::int64_t* shape) noexcept {
      return static_cast<OpenCall*>(self)->settle(output, rank, shape);
    };
    is_stopped = [](const TroupeCall* self) noexcept {
      return static_cast<std::int32_t>(static_cast<const OpenCall*>(self)->call_.is_stopped());
    };
    finish_later = [](TroupeCall* self) noexcept { static_cast<OpenCall*>(self)->keep_open(); };
    finish = [](TroupeCall* self, const char* failure) noexcept {
      static_cast<OpenCall*>(self)->close(failure);
    };
  }

  void add(const Counts& counts, const ForwardCall& call) {
    forward_ = &call;
    outputs = list(counts.outputs, [&](std::size_t at) { return write(call.output(at)); });
  }

  void add(const Counts& counts, const BackwardCall& call) {
    outputs = list(counts.outputs, [&](std::size_t at) { return read(call.output(at)); });
    output_gradients =
        list(counts.outputs, [&](std::size_t at) { return read(call.output_gradient(at)); });
    gradients = list(counts.arguments, [&](std::size_t at) { return write(call.gradient(at)); });
  }

  /// The call is open from the start, so that keeping it open cannot fail.
  void run(Function function, void* self) {
    done_ = call_.finish_later();
    const char* const failure = function(self, this);
    if (failure != nullptr || !is_deferred_) close(failure);
  }

 private:
  template <class Make>
  const TroupeTensor* list(std::size_t count, const Make& make) {
    std::vector<TroupeTensor>& tensors = lists_.emplace_back();
    for (std::size_t index = 0; index < count; ++index) tensors.push_back(make(index));
    return tensors.data();
  }

  TroupeTensor read(const Tensor& tensor) {
    if (!tensor) return {to_c({}), 0, nullptr, TROUPE_REQUEST_NULL};
    const void* data = tensor.address();
    if (tensor.dtype() == DType::string) {
      std::vector<TroupeText>& texts = texts_.emplace_back();
      for (const std::string& text : tensor.values<std::string>()) {
        texts.push_back({text.c_str(), text.size()});
      }
      data = texts.data();
    }
    return {to_c(Type::of(tensor)), tensor.size(), const_cast<void*>(data), TROUPE_REQUEST_NULL};
  }

  static TroupeTensor write(Destination& place) {
    require(place.dtype() != DType::string, "an operator of a plugin cannot write strings");
    const auto request = static_cast<std::int32_t>(place.request());
    if (!place.has_shape()) return {to_c({place.dtype()}), 0, nullptr, request};
    return {to_c({place.dtype(), place.shape()}), place.shape().element_count(), place.address(),
            request};
  }

  const char* settle(std::size_t output, std::int32_t rank, const std::int64_t* shape) noexcept
      try {
    require(forward_ != nullptr, "only a forward call can allocate");
    Destination& place = forward_->output(output);
    place.allocate(shape_from(rank, shape));
    lists_.back()[output] = write(place);
    return nullptr;
  } catch (...) {
    return refusal_.emplace(current_error()).what();
  }

  void keep_open() {
    is_deferred_ = true;
    self_ = weak_from_this().lock();
  }

  void close(const char* failure) noexcept try {
    const std::shared_ptr<OpenCall> self = std::move(self_);
    if (const std::optional<Event> done = std::exchange(done_, std::nullopt)) {
      done->finish(failure != nullptr ? std::optional<std::string>(failure) : std::nullopt);
    }
  } catch (...) {  // NOLINT(bugprone-empty-catch): dropping the event has failed the call.
  }

  const CustomCall& call_;
  const ForwardCall* forward_ = nullptr;
  std::deque<std::vector<TroupeTensor>> lists_;
  std::deque<std::vector<TroupeText>> texts_;
  std::optional<Error> refusal_;
  std::optional<Event> done_;
  bool is_deferred_ = false;
  std::shared_ptr<OpenCall> self_;
};

}  // namespace

TroupeType to_c(const Type& type) {
  TroupeType plain{static_cast<std::int32_t>(type.dtype), TROUPE_UNKNOWN, {}};
  if (!type.shape) return plain;
  plain.rank = static_cast<std::int32_t>(type.shape->rank());
  std::ranges::copy(*type.shape, std::begin(plain.shape));
  return plain;
}

Type from_c(const TroupeType& type) {
  require(type.dtype >= 0 && type.dtype < dtype_count, "it gives {} for a dtype", type.dtype);
  if (type.rank == TROUPE_UNKNOWN) return {static_cast<DType>(type.dtype)};
  return {static_cast<DType>(type.dtype), shape_from(type.rank, std::begin(type.shape))};
}

void check(const char* failure) {
  if (failure != nullptr) throw Error(ErrorCode::custom_failed, failure);
}

template <class Call>
void run(Function function, void* self, const Counts& counts, Call& call) {
  if (function == nullptr) return;
  const auto open = std::make_shared<OpenCall>(counts, call);
  open->add(counts, call);
  open->run(function, self);
}
template void run(Function, void*, const Counts&, ForwardCall&);
template void run(Function, void*, const Counts&, BackwardCall&);

}  // namespace troupe::plugin
