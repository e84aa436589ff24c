#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>

namespace troupe::actors {

class CompiledCall;

/// The compiled calls that were used last. Its user guards it.
class CallCache {
 public:
  static constexpr std::size_t most_calls = 1024;

  /// Null if there is none.
  const std::shared_ptr<CompiledCall>* find(const std::string& key);
  /// Returns the compiled call that has had to make room, if any, for the caller to destroy.
  std::shared_ptr<CompiledCall> add(const std::string& key, std::shared_ptr<CompiledCall> compiled);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<CompiledCall> compiled;
  };

  /// The latest first.
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
};

}  // namespace troupe::actors
