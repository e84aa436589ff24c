// Files of several tensors, told apart by how they start.

#include <zip.h>

#include "messaging/files/npy.hpp"
#include "messaging/files/params.hpp"
#include "support/fail.hpp"
#include "troupe/files.hpp"

namespace troupe {
namespace {

NamedValues read_npz(const InputFile& file) {
  int code = 0;
  const std::unique_ptr<zip_t, void (*)(zip_t*)> archive(
      zip_open(file.path().c_str(), ZIP_RDONLY, &code), zip_discard);
  require(archive != nullptr, "it is a damaged or truncated archive");
  // Deflate shrinks nothing by more than this, which bounds what the archive may claim to hold.
  constexpr std::uint64_t best_ratio = 1032;
  std::uint64_t room = file.size() * best_ratio;
  NamedValues tensors;
  for (zip_int64_t index = 0; index < zip_get_num_entries(archive.get(), 0); ++index) {
    zip_stat_t entry{};
    require(zip_stat_index(archive.get(), index, 0, &entry) == 0, "{}",
            zip_strerror(archive.get()));
    const std::string_view name = entry.name;
    try {
      require(name.ends_with(".npy"), "it is not an array");
      require(entry.size <= room, "it is larger than the archive can hold");
      room -= entry.size;
      const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> member(
          zip_fopen_index(archive.get(), index, 0), zip_fclose);
      require(member != nullptr, "{}", zip_strerror(archive.get()));
      tensors.add(std::string(name.substr(0, name.size() - 4)),
                  parse_npy(entry.size, [&](std::span<std::byte> target) {
                    require(
                        zip_fread(member.get(), target.data(), target.size()) == std::ssize(target),
                        "it is damaged");
                  }));
      // The checksum is compared when a read reaches the end.
      char spare = 0;
      require(zip_fread(member.get(), &spare, 1) >= 0, "it is damaged");
    } catch (const Error& error) {
      fail(error.code(), "{}: {}", in_quotes(name), error.what());
    }
  }
  return tensors;
}

}  // namespace

NamedValues read_tensors(const std::filesystem::path& path) {
  const InputFile file(path);
  const std::string start = file.read_up_to(0, 9);
  const bool is_safetensors = start.size() == 9 && start.back() == '{';
  if (is_safetensors || path.extension() == ".safetensors") return read_safetensors(path).tensors;
  try {
    if (start.starts_with(params_mark)) return read_params(file);
    if (start.starts_with("PK")) return read_npz(file);
    if (!start.starts_with(npy_mark)) {
      fail(ErrorCode::invalid_argument, "{}",
           file.diagnose("it is not .npy, .npz, safetensors or MXNet's .params"));
    }
  } catch (...) {
    fail_to_read(path, "tensors");
  }
  return {{"", read_npy(path)}};
}

}  // namespace troupe
