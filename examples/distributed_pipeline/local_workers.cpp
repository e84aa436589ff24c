#include "examples/distributed_pipeline/local_workers.hpp"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <system_error>
#include <utility>

namespace examples {

void LocalWorker::start() {
  std::array<int, 2> pipe{};
  if (pipe2(pipe.data(), O_CLOEXEC) != 0)
    throw std::system_error(errno, std::generic_category(), "pipe");
  process_ = fork();
  if (process_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(pipe[1], STDOUT_FILENO);
    execl("/proc/self/exe", "distributed_pipeline", "--serve", address_.c_str(), nullptr);
    _exit(1);
  }
  close(pipe[1]);
  // It prints its address once it listens.
  std::array<char, 64> line{};
  const ssize_t length = read(pipe[0], line.data(), line.size());
  close(pipe[0]);
  if (length <= 1) throw std::runtime_error("a worker did not start");
  address_.assign(line.data(), length - 1);
}

void LocalWorker::kill() {
  if (process_ <= 0) return;
  ::kill(process_, SIGKILL);
  waitpid(std::exchange(process_, 0), nullptr, 0);
}

}  // namespace examples
