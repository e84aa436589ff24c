#pragma once

#include <string>

namespace examples {

/// Another copy of this program, which is a worker on this machine. It ends with the object.
class LocalWorker {
 public:
  LocalWorker() { start(); }
  LocalWorker(const LocalWorker&) = delete;
  LocalWorker& operator=(const LocalWorker&) = delete;
  ~LocalWorker() { kill(); }

  const std::string& address() const { return address_; }

  /// As a crash would, with no word to its clients.
  void kill();
  /// At the address that it had, if it has had one.
  void start();

 private:
  std::string address_ = "127.0.0.1:0";
  int process_ = 0;
};

}  // namespace examples
