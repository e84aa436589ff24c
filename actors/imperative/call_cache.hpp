#pragma once

#include <list>
#include <memory>
#include <string>
#include <unordered_map>

namespace troupe::actors {

class Site;

/// The sites that were used last. Its user guards it.
class SiteCache {
 public:
  static constexpr std::size_t most_sites = 1024;

  /// Null if there is none.
  const std::shared_ptr<Site>* find(const std::string& key);
  /// Returns the site that has had to make room, if any, for the caller to destroy.
  std::shared_ptr<Site> add(const std::string& key, std::shared_ptr<Site> site);

 private:
  struct Entry {
    std::string key;
    std::shared_ptr<Site> site;
  };

  /// The latest first.
  std::list<Entry> entries_;
  std::unordered_map<std::string_view, std::list<Entry>::iterator> by_key_;
};

}  // namespace troupe::actors
