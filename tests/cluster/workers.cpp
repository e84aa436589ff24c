#include "tests/cluster/workers.hpp"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <csignal>
#include <set>
#include <sstream>
#include <thread>

#include "tests/cluster/operators.hpp"

namespace troupe::test {
namespace {

constexpr std::int64_t adder_width = 1000;

int current_namespace() { return open("/proc/thread-self/ns/net", O_RDONLY | O_CLOEXEC); }

bool shell(const std::string& commands) {
  // NOLINTNEXTLINE(bugprone-command-processor): the commands are the constants below.
  return std::system(("PATH=$PATH:/usr/sbin:/sbin; set -e; " + commands).c_str()) == 0;
}

Tensor filled(float value) {
  return Tensor::of<float>({adder_width}, std::vector(adder_width, value));
}

}  // namespace

Lan::Lan() : home_(current_namespace()) {}

std::unique_ptr<Lan> Lan::make(std::size_t machines) {
  std::unique_ptr<Lan> lan(new Lan);
  while (lan->machines_.size() < machines) {
    if (unshare(CLONE_NEWNET) != 0) return nullptr;
    lan->machines_.push_back(current_namespace());
  }
  if (unshare(CLONE_NEWNET) != 0 ||
      !shell("ip link add switch up type bridge; ip address add 10.0.0.1/24 dev switch")) {
    return nullptr;
  }
  for (std::size_t machine = 0; machine < machines; ++machine) {
    const std::string place = fmt::format("/proc/{}/fd/{}", getpid(), lan->machines_[machine]);
    if (!shell(fmt::format(
            "ip link add port{0} up master switch type veth peer name cable netns {1}; "
            "nsenter --net={1} sh -ec 'ip address add {2}/24 dev cable; ip link set cable up'",
            machine, place, host_of(machine)))) {
      return nullptr;
    }
  }
  return lan;
}

Lan::~Lan() {
  setns(home_, CLONE_NEWNET);
  close(home_);
  for (const int machine : machines_) close(machine);
}

void Lan::cut_off(std::size_t machine, bool is_cut_off) {
  REQUIRE(shell(
      fmt::format("ip link set port{} {}", machine, is_cut_off ? "nomaster" : "master switch")));
}

void Lan::slow_down(std::size_t machine) {
  REQUIRE(shell(fmt::format("tc qdisc add dev port{} root tbf rate 16mbit burst 32kb latency 50ms",
                            machine)));
}

void Lan::isolate(std::size_t machine, bool is_isolated) {
  REQUIRE(shell(
      fmt::format("bridge link set dev port{} isolated {}", machine, is_isolated ? "on" : "off")));
}

Process::Process(const std::string& program, Strings arguments, int network_namespace) {
  arguments.insert(arguments.begin(),
                   std::filesystem::read_symlink("/proc/self/exe").replace_filename(program));
  std::vector<char*> argv(arguments.size() + 1);
  std::ranges::transform(arguments, argv.begin(), [](std::string& word) { return word.data(); });

  std::array<int, 2> ends{};
  REQUIRE(pipe2(ends.data(), O_CLOEXEC) == 0);
  pid_ = fork();
  if (pid_ == 0) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    dup2(ends[1], STDOUT_FILENO);
    if (network_namespace < 0 || setns(network_namespace, CLONE_NEWNET) == 0)
      execv(argv[0], argv.data());
    _exit(1);
  }
  close(ends[1]);
  output_ = fdopen(ends[0], "r");
}

Process::~Process() {
  signal(SIGKILL);
  wait();
  std::fclose(output_);
}

std::string Process::read_line() const {
  std::array<char, 256> line{};
  const std::string text =
      std::fgets(line.data(), line.size(), output_) != nullptr ? line.data() : "";
  return text.substr(0, text.find('\n'));
}

void Process::signal(int number) const {
  if (pid_ <= 0) return;
  kill(pid_, number);
  // Its threads go on until one of them has taken the signal.
  siginfo_t stopped{};
  if (number == SIGSTOP) waitid(P_PID, pid_, &stopped, WSTOPPED);
}

int Process::wait() {
  int status = 0;
  if (pid_ <= 0 || waitpid(std::exchange(pid_, 0), &status, 0) < 0) return -1;
  return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

WorkerProcess::WorkerProcess(Options options)
    : options_(std::move(options)), address_(options_.host + ":0") {
  register_cluster_operators();
  restart();
}

void WorkerProcess::restart() {
  kill();
  Strings words = options_.flags;
  words.push_back("--listen=" + address_);
  if (!options_.is_application) words.insert(words.begin(), {"worker", "--threads=1"});
  process_ = std::make_unique<Process>(options_.is_application ? "test_worker" : "troupe", words,
                                       options_.network_namespace);
  const std::string line = process_->read_line();
  const std::string_view start = "listening on ";
  REQUIRE(line.starts_with(start));
  address_ = line.substr(start.size());
}

WorkerCounters WorkerProcess::counters() const {
  signal(SIGUSR1);
  WorkerCounters now;
  if (!(std::istringstream(process_->read_line()) >> now.connections >> now.parts >> now.running >>
        now.weight_bytes >> now.cached_bytes >> now.requests >> now.received_weight_bytes >>
        now.received_bytes >> now.sent_bytes >> now.resident_bytes)) {
    FAIL("the worker has died");
  }
  return now;
}

Workers::Workers(std::size_t count, const Strings& flags) : Workers(nullptr, count, flags) {}

Workers::Workers(const Lan* lan, std::size_t count, Strings flags) {
  if (lan != nullptr) flags.emplace_back("--insecure");
  for (std::size_t machine = 0; machine < count; ++machine) {
    emplace_back(lan != nullptr ? WorkerProcess::Options{flags, true, Lan::host_of(machine),
                                                         lan->namespace_of(machine)}
                                : WorkerProcess::Options{flags});
  }
}

Strings Workers::addresses() const {
  Strings all;
  for (const WorkerProcess& worker : *this) all.push_back(worker.address());
  return all;
}

CompileOptions Workers::all(bool replicate) const {
  return {.workers = addresses(), .replicate = replicate, .use_all_workers = true};
}

std::uint64_t Workers::traffic() const {
  std::uint64_t bytes = 0;
  for (const WorkerProcess& worker : *this) {
    const WorkerCounters counters = worker.counters();
    bytes += counters.received_bytes + counters.sent_bytes;
  }
  return bytes;
}

std::size_t Workers::resident_bytes() const {
  std::size_t bytes = 0;
  for (const WorkerProcess& worker : *this)
    bytes += worker.pid() != 0 ? worker.counters().resident_bytes : 0;
  return bytes;
}

WorkerProcess& Workers::keeper() {
  const auto resident_bytes = [](const WorkerProcess& worker) {
    return worker.pid() != 0 ? worker.counters().resident_bytes : 0;
  };
  return *std::ranges::max_element(*this, {}, resident_bytes);
}

WorkerProcess& Workers::with_pid(std::int64_t pid) {
  const auto found = std::ranges::find(*this, pid, &WorkerProcess::pid);
  REQUIRE(found != end());
  return *found;
}

Runtime impatient_runtime(bool insecure) {
  return Runtime(
      {.threads = 2, .network = {.insecure = insecure, .patience = std::chrono::seconds(1)}});
}

Strings workers_in_use(const Model& model) {
  std::set<std::string> used;
  for (const ModelPart& part : model.placement()) used.insert(part.worker);
  return {used.begin(), used.end()};
}

Strings sorted(Strings texts) {
  std::ranges::sort(texts);
  return texts;
}

void wait_until(const std::function<bool()>& condition) {
  const auto limit = std::chrono::steady_clock::now() + std::chrono::minutes(1);
  while (!condition()) {
    if (std::chrono::steady_clock::now() > limit) FAIL("what the test waits for has not happened");
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

Graph adder(int layers, float first) {
  Graph graph("adder");
  Symbol value = graph.input("x", DType::float32, {1});
  for (int layer = 0; layer < layers; ++layer) {
    const Symbol weight = graph.constant(filled(first + static_cast<float>(layer)));
    value = graph.add_node(ops::Add{}, {value, weight}, {.name = "add" + std::to_string(layer)})
                .front();
  }
  graph.output("y", value);
  return graph;
}

Tensor added(int layers, float x) {
  return filled(x + static_cast<float>(layers * (layers + 1)) / 2);
}

ops::Custom shared_op(const std::string& name, Parameters parameters) {
  register_cluster_operators();
  return {"test." + name, std::move(parameters)};
}

}  // namespace troupe::test
