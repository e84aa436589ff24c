#include "tests/cluster/workers.hpp"

#include <catch2/matchers/catch_matchers_string.hpp>
#include <csignal>

namespace troupe::test {
namespace {

using Catch::Matchers::ContainsSubstring;

/// A model of two nodes, and two workers that are the `troupe` command.
struct Deployment : Scratch {
  explicit Deployment(const Strings& flags = {}) : first({flags, false}), second({flags, false}) {
    write_npy(*this / "x.npy", floats({-1, 2}));
  }

  Finished command(Strings arguments) const {
    arguments.insert(arguments.begin() + 1,
                     {"--workers", first.address() + ',' + second.address(), model});
    if (arguments[0] == "run") arguments.push_back("--input=x=" + (*this / "x.npy").string());
    return troupe_command(arguments);
  }

  WorkerProcess first;
  WorkerProcess second;
  std::string model = write(
      "model.onnx", onnx_model("g (float[2] x) => (float[2] y) { [a] t = Abs(x) [b] y = Neg(t) }"));
};

}  // namespace

TEST_CASE("troupe runs, times and places a model on workers", "[cli][cluster]") {
  const Deployment here;
  for (const Strings& arguments : {Strings{"run"}, Strings{"run", "--replicate"}}) {
    const Finished finished = here.command(arguments);
    CHECK(finished.out == "y: float32[2] {-1, -2}\n");
    CHECK(finished.err.empty());
  }
  CHECK_THAT(here.command({"bench", "--json", "--in-flight=4"}).out,
             ContainsSubstring("per_second"));
  CHECK_THAT(
      here.command({"inspect", "--use-all-workers", "--pin", "a=" + here.second.address() + "/cpu"})
          .out,
      ContainsSubstring("placement:\n  portion 0 on " + here.second.address() +
                        " cpu: 1 nodes, from \"a\""));
  CHECK_THAT(here.command({"inspect", "--dot", "--use-all-workers", "--no-rebalance"}).out,
             ContainsSubstring("b\\n" + here.second.address()));
  here.command({"run", "--trace", here / "trace.json"});
  CHECK_THAT(here.read("trace.json"), ContainsSubstring("worker " + here.first.address()));

  CHECK(here.command({"run", "--pin", "a"}).status == 2);
  CHECK(here.command({"run", "--tls=x", "--insecure"}).status == 2);
  CHECK(troupe_command({"inspect", here.model, "--replicate"}).status == 2);
  CHECK_THAT(here.command({"run", "--check-finite"}).err, ContainsSubstring("cannot be monitored"));
}

TEST_CASE("troupe status shows each worker, and names one that does not answer", "[cli][cluster]") {
  Deployment here;
  const std::string first = here.first.address();
  const std::string second = here.second.address();
  const Model model = runtime().compile(adder(2), {.workers = {first}});
  const Finished both = troupe_command({"status", "--workers", first + ',' + second});
  CHECK(both.status == 0);
  CHECK(both.out.starts_with(first + "\n  version  " + std::string(version()) +
                             "\n  threads  1, at "));
  CHECK_THAT(both.out, ContainsSubstring("\n  model    \"adder\" on cpu: 7.8 KiB of weights") &&
                           ContainsSubstring("\n  models   none\n  link     from here: ") &&
                           ContainsSubstring("\n  link     from " + first + ": "));

  here.first.kill();
  const Finished one = troupe_command({"status", "--workers", first + ',' + second});
  CHECK(one.status == 1);
  CHECK(one.out.starts_with(second));
  CHECK(one.err == "error: worker " + first + ": Connection refused\n");
  CHECK(troupe_command({"status"}).status == 2);
}

TEST_CASE("troupe worker leaves on SIGTERM, and keeps to loopback", "[cli][cluster]") {
  Deployment here;
  here.second.signal(GENERATE(SIGTERM, SIGINT));
  CHECK(here.second.wait() == 0);
  const Finished finished = here.command({"run"});
  CHECK(finished.status == 1);
  CHECK(finished.err == "error: worker " + here.second.address() + ": Connection refused\n");

  const Finished open = troupe_command({"worker", "--listen", "0.0.0.0:0"});
  CHECK(open.status == 1);
  CHECK_THAT(open.err, ContainsSubstring("--tls DIR") && ContainsSubstring("--insecure"));
}

TEST_CASE("troupe certs makes what --tls needs", "[cli][cluster]") {
  const Scratch folder;
  CHECK(troupe_command({"certs", folder / "workers"}).status == 0);
  CHECK(troupe_command({"certs", folder / "client", "--authority", folder / "workers"}).status ==
        0);
  CHECK_FALSE(exists(folder / "client/ca.key"));
  const Deployment here({"--tls", folder / "workers"});
  CHECK(here.command({"run", "--tls", folder / "client"}).out == "y: float32[2] {-1, -2}\n");
  CHECK(here.command({"run"}).status == 1);
}

}  // namespace troupe::test
