#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace troupe::test {

/// A folder that is removed with the object.
class Scratch {
 public:
  Scratch();
  Scratch(const Scratch&) = delete;
  Scratch& operator=(const Scratch&) = delete;
  ~Scratch();

  std::filesystem::path operator/(const std::string& name) const { return path_ / name; }
  /// Makes the folders that `name` needs.
  std::filesystem::path write(const std::string& name, std::string_view contents) const;
  std::string read(const std::string& name) const;

 private:
  std::filesystem::path path_;
};

}  // namespace troupe::test
