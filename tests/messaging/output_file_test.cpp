#include "support/output_file.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <ostream>

#include "tests/support/support.hpp"
#include "troupe/tools.hpp"

namespace troupe::test {
namespace {

namespace fs = std::filesystem;

std::ptrdiff_t entries_in(const Scratch& folder) {
  return std::distance(fs::directory_iterator(folder / ""), {});
}

void replace_with(const fs::path& path, const std::string& text) {
  replace_file(path, [&](std::ostream& file) { file << text; });
}

}  // namespace

TEST_CASE("Every writer keeps the permissions of the file that it replaces", "[files]") {
  const auto mode = static_cast<fs::perms>(GENERATE(0600, 0640, 0444, 0666));
  const Scratch folder;
  const auto check = [&](const std::string& name, const auto& write) {
    CAPTURE(name, static_cast<int>(mode));
    const fs::path path = folder.write(name, "old");
    permissions(path, mode);
    write(path);
    CHECK(folder.read(name) != "old");
    CHECK(status(path).permissions() == mode);
  };
  const OneNode node(ops::Neg{}, {floats({1})});
  check("m.onnx", [&](const fs::path& path) { node.graph.save(path); });
  check("m.troupe", [&](const fs::path& path) { node.graph.save(path); });
  check("t.npy", [](const fs::path& path) { write_npy(path, floats({1})); });
  check("t.safetensors", [](const fs::path& path) { write_safetensors(path, {}); });
  check("trace.json", [](const fs::path& path) { Trace().write(path); });
  CHECK(entries_in(folder) == 5);
}

TEST_CASE("A process that is killed while it saves leaves the old file and no other", "[files]") {
  const Scratch folder;
  const fs::path path = folder.write("model", "old");
  const pid_t child = fork();
  if (child == 0) {
    replace_file(path, [](std::ostream& file) {
      file << "half" << std::flush;
      std::raise(SIGKILL);
    });
    _exit(0);
  }
  int status = 0;
  waitpid(child, &status, 0);
  REQUIRE(WIFSIGNALED(status));
  CHECK(folder.read("model") == "old");
  CHECK(entries_in(folder) == 1);
}

TEST_CASE("A save follows a link, but not into a download cache", "[files]") {
  const Scratch folder;
  fs::create_symlink(folder.write("versions/1", "old"), folder / "current");
  replace_with(folder / "current", "new");
  CHECK(is_symlink(folder / "current"));
  CHECK(folder.read("versions/1") == "new");

  const std::string blob = GENERATE("models--a--b/blobs/1f00", "blobs/1f/1f00");
  fs::create_symlink(folder.write(blob, "shared"), folder / "cached");
  replace_with(folder / "cached", "new");
  CHECK(folder.read("cached") == "new");
  CHECK(folder.read(blob) == "shared");
}

TEST_CASE("A file with the longest name can be replaced", "[files]") {
  const Scratch folder;
  const std::string name(255, 'n');
  replace_with(folder.write(name, "old"), "new");
  CHECK(folder.read(name) == "new");
}

}  // namespace troupe::test
