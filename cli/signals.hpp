#pragma once

#include <csignal>
#include <initializer_list>

namespace troupe::cli {

/// Keeps some signals until they are asked for. Make it before any thread starts, since a thread
/// that is older would get them.
class Signals {
 public:
  Signals(std::initializer_list<int> numbers) {
    sigemptyset(&set_);
    for (const int number : numbers) sigaddset(&set_, number);
    pthread_sigmask(SIG_BLOCK, &set_, nullptr);
  }

  int wait() const {
    int number = 0;
    sigwait(&set_, &number);
    return number;
  }

  /// Takes one that has come, and says whether there was one.
  bool take() const {
    const timespec at_once{};
    return sigtimedwait(&set_, nullptr, &at_once) > 0;
  }

 private:
  sigset_t set_{};
};

}  // namespace troupe::cli
