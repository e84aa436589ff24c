#pragma once

// From HOST:PORT to a socket. CAF's own calls for this wait minutes for a silent host, and do not
// say why they failed.

#include <cstdint>
#include <memory>
#include <string>

#include "troupe/cluster.hpp"

namespace troupe::actors {

struct Address {
  /// An IPv6 host is in brackets, and one that is left out is 127.0.0.1.
  static Address parse(std::string_view text);

  std::string text() const;

  std::string host;
  std::uint16_t port;
};

/// A socket that is closed with the object, unless it has been released.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor();

  int get() const { return number_; }
  int release();

 private:
  int number_;
};

// Both may block, and throw an error that has only the cause. They refuse an address that `options`
// does not allow.
std::shared_ptr<Descriptor> connect_to(const Address& address, const NetworkOptions& options);
std::shared_ptr<Descriptor> listen_on(const Address& address, const NetworkOptions& options);

}  // namespace troupe::actors
