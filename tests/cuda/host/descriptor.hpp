#pragma once

#include <cudnn.h>

#include <cstring>
#include <functional>
#include <map>
#include <memory>
#include <vector>

namespace troupe::test::host {

/// What has been set on one of cuDNN's descriptors.
struct Descriptor {
  using Ptr = std::shared_ptr<const Descriptor>;
  using Name = cudnnBackendAttributeName_t;

  struct Attribute {
    cudnnBackendAttributeType_t type;
    std::int64_t count;
    std::vector<std::byte> bytes{};
    std::vector<Ptr> children{};
  };

  bool has(Name name) const { return attributes.contains(name); }
  const Descriptor& child(Name name) const { return *attributes.at(name).children.front(); }

  template <class T = std::int64_t>
  std::vector<T> list(Name name) const {
    const std::vector<std::byte>& bytes = attributes.at(name).bytes;
    std::vector<T> values(bytes.size() / sizeof(T));
    std::memcpy(static_cast<void*>(values.data()), bytes.data(), bytes.size());
    return values;
  }
  template <class T = std::int64_t>
  T value(Name name) const {
    return list<T>(name).front();
  }
  bool is_set(Name flag) const { return has(flag) && value<std::uint8_t>(flag) != 0; }

  cudnnBackendDescriptorType_t type;
  std::map<Name, Attribute> attributes{};
};

/// The tensor that an operation writes.
const Descriptor::Ptr& output_of(const Descriptor& operation);

/// A command that computes an operation graph by its definition, in float32.
std::function<void()> interpret(const Descriptor& graph, const Descriptor& variant_pack);

}  // namespace troupe::test::host
