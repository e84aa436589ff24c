#pragma once

// The process's registry of custom operators.

#include <memory>
#include <string>
#include <vector>

#include "troupe/custom.hpp"

namespace troupe::ir {

/// What a factory made for some parameters. A node keeps it, whatever is registered later.
struct CustomDefinition {
  std::string name;
  /// Tells apart the factories that have had the name.
  std::uint64_t registration;
  Parameters parameters;
  CustomProperties properties;

  /// Whether something lasts from one of a node's calls to the next.
  bool is_stateful() const { return properties.create || !properties.auxiliary_states.empty(); }
  /// Whether backward reads the tensor with this number.
  bool depends_on(std::size_t tensor) const;
};

/// Calls the factory, and checks what it gives. Throws if none has the name.
std::shared_ptr<const CustomDefinition> define_custom(const std::string& name,
                                                      Parameters parameters);

/// Throws unless an operator may be registered under the name.
void check_custom_name(const std::string& name);
bool is_registered(std::string_view name);
std::vector<std::string> registered_names();

}  // namespace troupe::ir
