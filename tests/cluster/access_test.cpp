#include <netinet/in.h>
#include <openssl/ssl.h>
#include <sys/fsuid.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <catch2/catch_get_random_seed.hpp>
#include <csignal>
#include <ctime>
#include <random>
#include <thread>

#include "actors/cluster/transport/address.hpp"
#include "actors/cluster/transport/link.hpp"
#include "tests/cluster/workers.hpp"

namespace troupe::test {
namespace {

using actors::LinkFrame;
using Connection = std::shared_ptr<actors::Descriptor>;

std::string frame(LinkFrame::Kind kind, std::uint64_t number) {
  const LinkFrame header{kind, number};
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

std::string greeting(std::uint64_t version = actors::protocol_version) {
  return frame(LinkFrame::Kind::greeting, version);
}
std::string chunk(const std::string& bytes) {
  return frame(LinkFrame::Kind::chunk, bytes.size()) + bytes;
}

std::string bytes_of(const actors::protocol::Message& message) {
  actors::Departure departure(message);
  std::string bytes;
  while (departure.bytes_left() > 0) bytes += departure.take(departure.bytes_left());
  return bytes;
}

/// The head of a message that announces one tensor.
std::string announcing(DType dtype, const Shape& shape) {
  wire::Writer rest;
  rest(false, std::vector<actors::TensorLabel>{{dtype, shape}});
  wire::Writer length;
  length(static_cast<std::uint32_t>(sizeof(std::uint32_t) + rest.parcel.head.size()));
  return length.parcel.head + rest.parcel.head;
}

void send_all(const Connection& connection, const std::string& bytes) {
  send(connection->get(), bytes.data(), bytes.size(), MSG_NOSIGNAL);
}

Connection connect_raw(const WorkerProcess& worker) {
  return connect_to(actors::Address::parse(worker.address()), {});
}

/// Returns when the other end closes.
void read_to_end(const Connection& connection) {
  for (std::array<char, 4096> bytes{};
       recv(connection->get(), bytes.data(), bytes.size(), 0) > 0;) {
  }
}

/// Whether a TLS client that shows no certificate gets so much as a greeting.
bool is_greeted_without_certificate(const Connection& connection) {
  const std::unique_ptr<SSL_CTX, decltype(&SSL_CTX_free)> context(SSL_CTX_new(TLS_client_method()),
                                                                  &SSL_CTX_free);
  const std::unique_ptr<SSL, decltype(&SSL_free)> session(SSL_new(context.get()), &SSL_free);
  SSL_set_fd(session.get(), connection->get());
  std::signal(SIGPIPE, SIG_IGN);
  char first = 0;
  return SSL_connect(session.get()) == 1 && SSL_read(session.get(), &first, 1) == 1;
}

/// A server that says `answer` to its first client.
class Impostor {
 public:
  explicit Impostor(const std::string& answer)
      : thread_([this, answer] {
          const auto client =
              std::make_shared<actors::Descriptor>(accept(listening_->get(), nullptr, nullptr));
          send_all(client, answer);
          read_to_end(client);
        }) {}

  std::string address() const {
    sockaddr_in own{};
    socklen_t size = sizeof own;
    getsockname(listening_->get(), reinterpret_cast<sockaddr*>(&own), &size);
    return "127.0.0.1:" + std::to_string(ntohs(own.sin_port));
  }

 private:
  Connection listening_ = listen_on(actors::Address::parse(":0"), {});
  std::jthread thread_;
};

/// While it lasts, the sockets that this thread makes are another user's.
struct AnotherUser {
  AnotherUser() { setfsuid(number); }
  AnotherUser(const AnotherUser&) = delete;
  AnotherUser& operator=(const AnotherUser&) = delete;
  ~AnotherUser() { setfsuid(geteuid()); }

  static bool is_possible() {
    const AnotherUser trial;
    return geteuid() != number && std::cmp_equal(setfsuid(number), number);
  }

  static constexpr uid_t number = 12345;
};

Model adder_on(const Runtime& on, const std::string& address) {
  return on.compile(adder(1), {.workers = {address}});
}

}  // namespace

TEST_CASE("A worker that cannot be used is named, with the cause", "[cluster]") {
  const Runtime own = impatient_runtime();
  const auto check_refusal = [&](const std::string& address, const std::string& cause) {
    CHECK_FAILS(adder_on(own, address), no_worker, "worker " + address + ": " + cause);
  };
  WorkerProcess gone;
  gone.kill();
  check_refusal(gone.address(), "Connection refused");
  check_refusal(Impostor(greeting(99)).address(),
                "it speaks version 99 of the protocol, and we speak 4");
  check_refusal(Impostor("HTTP/1.1 400 Bad Request\r\n\r\n").address(),
                "it does not speak Troupe's protocol");
  check_refusal(Impostor("").address(), "it did not answer for 1 s");
  check_refusal(Impostor(greeting() + frame(LinkFrame::Kind::chunk, 1ULL << 40)).address(),
                "it broke the protocol: a chunk has 1099511627776 bytes");

  const WorkerProcess plain(WorkerProcess::Options{.is_application = false});
  CHECK_FAILS(own.compile(graph_of(shared_op("Pid")), {.workers = {plain.address()}}),
              invalid_argument,
              "worker " + plain.address() + ": no custom operator \"test.Pid\" is registered");
  CHECK_FAILS(
      own.compile(adder(1), {.device = {Device::Kind::cuda, 99}, .workers = {plain.address()}}),
      no_device, "worker " + plain.address() + ": ");
  CHECK_FAILS(own.compile(adder(1), {.workers = {plain.address(), plain.address()}}),
              invalid_argument, "are the same worker");
  CHECK(y_for(adder_on(own, plain.address()), floats({1})) == added(1, 1));
}

TEST_CASE("Options for workers are checked before anything is sent", "[cluster]") {
  const auto compile = [](const CompileOptions& options) {
    return runtime().compile(adder(2), options);
  };
  for (const char* const address :
       {"", "localhost", "localhost:", "localhost:65536", "::1:80", " localhost:1"}) {
    CHECK_FAILS(compile({.workers = {address}}), invalid_argument, "is not an address");
  }
  const Strings at{"127.0.0.1:1"};
  CHECK_FAILS(compile({.replicate = true}), invalid_argument, "for a model that has workers");
  CHECK_FAILS(compile({.workers = at, .pins = {{"add2", at[0]}}}), invalid_argument,
              "there is no node to pin \"add2\"");
  CHECK_FAILS(compile({.workers = at, .pins = {{"add1", "127.0.0.1:2"}}}), invalid_argument,
              "not among the workers");
  CHECK_FAILS(compile({.workers = at, .spread = {"add1"}}), invalid_argument,
              "there is no loop to spread");
  CHECK_FAILS(compile({.workers = at, .samples = {{"x", integers({1})}}}), invalid_argument,
              "input \"x\" is int64[1]");
}

TEST_CASE("Any address but loopback needs TLS or a word from the user", "[cluster]") {
  CHECK_FAILS(Worker(runtime(), "0.0.0.0:0"), invalid_argument,
              "cannot listen on 0.0.0.0:0: it is not a loopback address");
  const Worker first(runtime(), ":0");
  CHECK(first.address().starts_with("127.0.0.1:"));
  CHECK_FAILS(Worker(runtime(), first.address()), io, "Address already in use");

  const std::unique_ptr<Lan> lan = Lan::make(1);
  if (!lan) SKIP("the client's half needs a network namespace, which this process may not make");
  const Workers workers(lan.get(), 1, {});
  CHECK_FAILS(adder_on(Runtime(), workers[0].address()), invalid_argument,
              "worker " + workers[0].address() + ": it is not a loopback address");
  CHECK(workers[0].counters().connections == 0);
}

TEST_CASE("A loopback worker serves only its own user, unless it is insecure", "[cluster]") {
  if (!AnotherUser::is_possible()) SKIP("this process may not act as another user");
  const bool insecure = GENERATE(false, true);
  const Runtime own = impatient_runtime(insecure);
  const Worker worker(own, "127.0.0.1:0");
  const Connection connection = [&] {
    const AnotherUser stranger;
    return connect_to(actors::Address::parse(worker.address()), {.insecure = true});
  }();
  char first = 0;
  const bool is_greeted = recv(connection->get(), &first, 1, 0) == 1;
  CHECK(is_greeted == insecure);
  CHECK(y_for(adder_on(runtime(), worker.address()), floats({1})) == added(1, 1));
}

TEST_CASE("Nothing is sent to another user's worker, by a client or by a worker", "[cluster]") {
  if (!AnotherUser::is_possible()) SKIP("this process may not act as another user");
  const Runtime trusting = impatient_runtime(true);
  // This starts the network's threads, which would otherwise take after the other user.
  const Worker native(trusting, "127.0.0.1:0");
  const Worker foreign = [&] {
    const AnotherUser stranger;
    return Worker(trusting, "127.0.0.1:0");
  }();
  CHECK_FAILS(adder_on(runtime(), foreign.address()), no_worker, "it belongs to user 12345");
  const WorkerProcess wary;
  CHECK_FAILS(trusting.compile(adder(4), {.workers = {wary.address(), foreign.address()}}),
              no_worker, "cannot reach it: it belongs to user 12345");
  CHECK(y_for(adder_on(trusting, foreign.address()), floats({1})) == added(1, 1));
}

TEST_CASE("Only a client with a certificate of the worker's authority gets anything run",
          "[cluster]") {
  const Scratch folder;
  make_certificates(folder / "ours");
  make_certificates(folder / "member", {folder / "ours"});
  make_certificates(folder / "expired", {folder / "ours", -std::chrono::hours(1)});
  make_certificates(folder / "theirs");
  // It trusts our authority, so only the worker can refuse it.
  make_certificates(folder / "forged");
  folder.write("forged/ca.pem", folder.read("ours/ca.pem"));
  const auto with = [&](const char* name) { return Runtime({.network = {.tls = folder / name}}); };

  const Workers workers(2, {"--tls", folder / "ours"});
  const std::string& address = workers[0].address();
  const Runtime member = with("member");
  const Model model = member.compile(adder(4), {.workers = workers.addresses()});
  const WorkerCounters before = workers[0].counters();

  const std::string blame = "worker " + address + ": ";
  CHECK_FAILS(adder_on(runtime(), address), no_worker, blame);
  CHECK_FAILS(adder_on(runtime(), address), no_worker, "TLS");
  CHECK_FAILS(adder_on(with("theirs"), address), no_worker,
              blame + "its certificate has expired, or is from another authority");
  CHECK_FAILS(adder_on(with("forged"), address), no_worker,
              blame + "it refused our certificate, which is from another authority");
  CHECK_FAILS(adder_on(with("expired"), address), no_worker,
              blame + "it refused our certificate, which has expired");
  CHECK_FALSE(is_greeted_without_certificate(connect_raw(workers[0])));
  CHECK(workers[0].counters().requests == before.requests);
  CHECK(workers[0].counters().parts == before.parts);

  // None of that has harmed the connections that were there.
  const Warnings warnings;
  CHECK(y_for(model, floats({1})) == added(4, 1));
  const Tensor large = random({3'000'000});
  CHECK(y_for(member.compile(graph_of(ops::Neg{}), {.workers = {address}}), large) ==
        times(large, -1));
  CHECK(warnings.take().empty());

  CHECK_FAILS(adder_on(member, WorkerProcess({"--tls", folder / "expired"}).address()), no_worker,
              "its certificate has expired");
  CHECK_FAILS(adder_on(member, WorkerProcess().address()), no_worker, "TLS");
}

TEST_CASE("A folder for TLS is checked, and never overwritten", "[cluster]") {
  const Scratch folder;
  make_certificates(folder / "a");
  make_certificates(folder / "b");
  const std::string key = folder.read("a/key.pem");
  CHECK_FAILS(make_certificates(folder / "a"), io, "cert.pem exists already");
  CHECK(folder.read("a/key.pem") == key);
  using std::filesystem::perms;
  CHECK(status(folder / "a/ca.key").permissions() == (perms::owner_read | perms::owner_write));

  const auto serve = [&](const char* name) {
    Worker(Runtime({.network = {.tls = folder / name}}), ":0");
  };
  CHECK_FAILS(serve("none"), io, "none/cert.pem: No such file");
  folder.write("b/key.pem", key);
  CHECK_FAILS(serve("b"), invalid_argument, "key.pem is not the key of");
  folder.write("a/ca.pem", "hello");
  CHECK_FAILS(serve("a"), invalid_argument, "ca.pem does not hold a certificate");
}

TEST_CASE("Garbage or anything oversized closes its connection, and the worker goes on",
          "[cluster]") {
  // So patient that only what is sent can close a connection.
  const WorkerProcess worker({"--patience=3600"});
  const Model model = adder_on(runtime(), worker.address());
  using Kind = LinkFrame::Kind;
  for (const std::string& bytes : {
           std::string("GET / HTTP/1.1\r\nHost: localhost\r\n\r\n"),
           greeting(actors::protocol_version + 1),
           greeting() + frame(Kind::chunk, actors::largest_chunk + 1),
           greeting() + frame(Kind::credit, actors::link_window),
           greeting() + frame(Kind{77}, 0),
           greeting() + chunk("\xff\xff\xff\xff"),
           greeting() + chunk(std::string(4, '\0')),
           greeting() + chunk(announcing(DType::uint8, {1LL << 35})),
           greeting() + chunk(announcing(DType::float64, {1LL << 40, 1LL << 40})),
           greeting() + chunk(announcing(DType::string, {1LL << 28})),
           greeting() + chunk(bytes_of(actors::protocol::Loaded{1})),
       }) {
    const Connection connection = connect_raw(worker);
    send_all(connection, bytes);
    read_to_end(connection);
  }
  wait_until([&] { return worker.counters().connections == 1; });
  CHECK(y_for(model, floats({1})) == added(1, 1));
}

TEST_CASE("A worker outlives messages that are damaged at random", "[cluster]") {
  const WorkerProcess worker;
  const std::string message = bytes_of(actors::protocol::Feed{
      1,
      2,
      {{0, floats({1, 2})}, {1, Value::sequence_of({Tensor::of<std::string>({2}, {"a", "bc"})})}}});
  const std::string load = bytes_of(
      actors::protocol::Load{.shard = 1, .weights = {{{}, DType::float32, {100}}}, .senders = 1});
  const std::string holding =
      bytes_of(actors::protocol::Hold{1, {{0, floats({1, 2})}, {1, floats({3})}}}) +
      bytes_of(actors::protocol::Read{1, 1, {0, 1}}) +
      bytes_of(actors::protocol::Deposit{1, 2, 1, {{2, floats({4})}}}) +
      bytes_of(actors::protocol::Release{{2}}) + bytes_of(actors::protocol::Probe{floats({0})});
  const std::array kinds{message, load, holding};
  std::mt19937 random(Catch::getSeed());
  for (std::size_t round = 0; round < 600; ++round) {
    std::string bytes = kinds[round % kinds.size()];
    bytes[random() % bytes.size()] = static_cast<char>(random());
    const Connection connection = connect_raw(worker);
    send_all(connection, greeting() + chunk(bytes));
    shutdown(connection->get(), SHUT_WR);
    read_to_end(connection);
  }
  wait_until([&] { return worker.counters().connections == 0; });
  CHECK(worker.counters().weight_bytes == 0);
  CHECK(worker.counters().resident_bytes == 0);
  CHECK(y_for(adder_on(runtime(), worker.address()), floats({1})) == added(1, 1));
}

TEST_CASE("Silent connections take a worker's places only for a while", "[cluster]") {
  const WorkerProcess worker({"--max-connections=1", "--patience=2"});
  const Connection silent = connect_raw(worker);
  CHECK_FAILS(adder_on(runtime(), worker.address()), no_worker, "it may be full");
  read_to_end(silent);
  wait_until([&] { return worker.counters().connections == 0; });
  CHECK(y_for(adder_on(runtime(), worker.address()), floats({1})) == added(1, 1));
}

TEST_CASE("A worker that is out of descriptors rests, and accepts again when it has some",
          "[cluster]") {
#ifdef __SANITIZE_ADDRESS__
  SKIP("UndefinedBehaviorSanitizer needs a pipe to check the type of an object");
#endif
  using namespace std::chrono_literals;
  const WorkerProcess worker({"--patience=1"});
  const auto pid = static_cast<pid_t>(worker.pid());
  clockid_t clock{};
  REQUIRE(clock_getcpuclockid(pid, &clock) == 0);
  const auto time_used = [&] {
    timespec time{};
    clock_gettime(clock, &time);
    return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
  };
  rlimit usual{};
  REQUIRE(prlimit(pid, RLIMIT_NOFILE, nullptr, &usual) == 0);
  const rlimit none{0, usual.rlim_max};
  REQUIRE(prlimit(pid, RLIMIT_NOFILE, &none, nullptr) == 0);

  const auto before = time_used();
  const Connection waiting = connect_raw(worker);
  std::this_thread::sleep_for(500ms);
  CHECK(time_used() - before < 100ms);

  REQUIRE(prlimit(pid, RLIMIT_NOFILE, &usual, nullptr) == 0);
  CHECK(y_for(adder_on(runtime(), worker.address()), floats({1})) == added(1, 1));
}

}  // namespace troupe::test
