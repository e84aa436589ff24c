#include "examples/common/hub.hpp"

#include <arpa/inet.h>
#include <fmt/format.h>
#include <unistd.h>

#include <catch2/matchers/catch_matchers_string.hpp>
#include <thread>

#include "tests/support/support.hpp"

namespace troupe::test {
namespace {

using Catch::Matchers::ContainsSubstring;

std::string http_reply(int status, const std::string& body, const std::string& headers = "") {
  return fmt::format("HTTP/1.1 {} X\r\nConnection: close\r\nContent-Length: {}\r\n{}\r\n{}", status,
                     body.size(), headers, body);
}

/// A server on loopback that gives these replies, one to a connection.
class ScriptedServer {
 public:
  explicit ScriptedServer(const Strings& replies) {
    sockaddr_in address{
        .sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
    socklen_t size = sizeof address;
    REQUIRE(bind(listener_, reinterpret_cast<sockaddr*>(&address), size) == 0);
    REQUIRE(listen(listener_, 1) == 0);
    getsockname(listener_, reinterpret_cast<sockaddr*>(&address), &size);
    url = fmt::format("http://127.0.0.1:{}", ntohs(address.sin_port));
    thread_ = std::thread([this, replies] {
      for (const std::string& reply : replies) answer(reply);
    });
  }
  ScriptedServer(const ScriptedServer&) = delete;
  ScriptedServer& operator=(const ScriptedServer&) = delete;
  ~ScriptedServer() {
    stop();
    close(listener_);
  }

  /// Returns the requests that it had.
  const Strings& stop() {
    shutdown(listener_, SHUT_RDWR);
    if (thread_.joinable()) thread_.join();
    return requests_;
  }

  std::string url;

 private:
  void answer(const std::string& reply) {
    const int client = accept(listener_, nullptr, nullptr);
    if (client < 0) return;
    std::string& request = requests_.emplace_back();
    for (char next = 0; !request.ends_with("\r\n\r\n") && read(client, &next, 1) == 1;)
      request += next;
    send(client, reply.data(), reply.size(), MSG_NOSIGNAL);
    close(client);
  }

  int listener_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  Strings requests_;
  std::thread thread_;
};

/// While it lasts, the examples use this server and a cache of their own.
class MockHub : public ScriptedServer {
 public:
  explicit MockHub(const Strings& replies) : ScriptedServer(replies) {
    set("HF_ENDPOINT", url);
    set("HF_TOKEN", "hf_made_up\n");
    set("XDG_CACHE_HOME", cache / "");
    set("no_proxy", "*");
  }
  MockHub(const MockHub&) = delete;
  MockHub& operator=(const MockHub&) = delete;
  ~MockHub() {
    for (const auto& [name, value] : before_)
      value ? setenv(name, value->c_str(), 1) : unsetenv(name);
  }

  std::string fetch() const {
    examples::fetch_from_hub("owner/name", "vocab.txt");
    return cache.read("troupe/owner/name/vocab.txt");
  }

  Scratch cache;

 private:
  void set(const char* name, const std::string& value) {
    const char* const old = std::getenv(name);
    before_.emplace_back(name, old != nullptr ? std::optional<std::string>(old) : std::nullopt);
    setenv(name, value.c_str(), 1);
  }

  std::vector<std::pair<const char*, std::optional<std::string>>> before_;
};

}  // namespace

TEST_CASE("A web page is never kept as a download", "[examples]") {
  const std::string page = "\n<!DOCTYPE html><html>Sign in</html>";
  MockHub hub({http_reply(200, page), http_reply(200, "<s>\n"), http_reply(200, "<unk>\n")});
  CHECK_THROWS_WITH(hub.fetch(), ContainsSubstring("the server sent a web page"));
  CHECK(is_empty(hub.cache / "troupe/owner/name"));
  CHECK(hub.fetch() == "<s>\n");
  CHECK(hub.fetch() == "<s>\n");
  hub.cache.write("troupe/owner/name/vocab.txt", page);
  CHECK(hub.fetch() == "<unk>\n");
  CHECK(hub.stop().size() == 3);
}

TEST_CASE("A download is tried again only if its failure may pass", "[examples]") {
  std::string cut = http_reply(200, "a longer body that is cut short");
  cut.pop_back();
  MockHub hub({http_reply(404, ""), http_reply(503, ""), cut, http_reply(200, "whole")});
  CHECK_THROWS_WITH(hub.fetch(), ContainsSubstring("404"));
  CHECK(hub.fetch() == "whole");
  CHECK(hub.stop().size() == 4);
}

TEST_CASE("The token goes to the hub, and not to where that redirects", "[examples]") {
  ScriptedServer store({http_reply(200, "words")});
  MockHub hub({http_reply(307, "", "Location: /moved\r\n"),
               http_reply(302, "", "Location: " + store.url + "/blob\r\n")});
  CHECK(hub.fetch() == "words");
  REQUIRE(hub.stop().size() == 2);
  for (const std::string& request : hub.stop()) {
    CHECK_THAT(request, ContainsSubstring("Authorization: Bearer hf_made_up\r\n"));
  }
  CHECK_THAT(store.stop().at(0), !ContainsSubstring("hf_made_up"));
}

}  // namespace troupe::test
