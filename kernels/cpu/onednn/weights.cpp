#include "kernels/cpu/onednn/weights.hpp"

#include <string_view>

namespace troupe::kernels::cpu::onednn {

Packed Packed::from(const Context& context, BufferPool& pool, const void* data, const Layout& from,
                    const Layout& to) {
  Packed packed{to, pool.allocate(to.get_size())};
  Primitive(context, reorder(context, from, to))
      .run({{DNNL_ARG_FROM, data}, {DNNL_ARG_TO, packed.buffer->data()}});
  return packed;
}

SharedWeights::SharedWeights(const Context& context, const Tensor& weights, const Layout& from,
                             const Layout& to)
    : first_(std::make_shared<Packed>(
          Packed::from(context, BufferPool::uncached(), data_of(weights), from, to))) {}

SharedWeights::Choice SharedWeights::choose(const Context& context, Describe describe) {
  const dnnl::primitive_desc best = describe(
      {first_->layout.get_dims(), dnnl::memory::data_type::f32, dnnl::memory::format_tag::any});
  if (!best) throw dnnl::error(dnnl_unimplemented, "oneDNN has no primitive for this shape");
  const Layout wanted = best.weights_desc(0);
  if (wanted == first_->layout) return {best, first_};
  const dnnl::primitive_desc same = describe(first_->layout);
  if (same && std::string_view(same.impl_info_str()) == best.impl_info_str()) return {same, first_};

  const std::scoped_lock lock(mutex_);
  std::erase_if(others_, [](const auto& other) { return other.expired(); });
  for (const auto& other : others_) {
    if (const auto packed = other.lock(); packed && packed->layout == wanted) return {best, packed};
  }
  const auto packed = std::make_shared<const Packed>(Packed::from(
      context, BufferPool::uncached(), first_->buffer->data(), first_->layout, wanted));
  others_.push_back(packed);
  return {best, packed};
}

}  // namespace troupe::kernels::cpu::onednn
