#include "kernels/cpu/onednn/statics.hpp"

#include <oneapi/dnnl/dnnl.hpp>

namespace troupe::kernels::cpu::onednn {

void construct_caches() {
  // This reaches the cache of kernels as well as that of primitives.
  dnnl::set_primitive_cache_capacity(dnnl::get_primitive_cache_capacity());
}

}  // namespace troupe::kernels::cpu::onednn
