#include "serving/http/encodings.hpp"

#include <openssl/evp.h>
#include <openssl/sha.h>
#include <utf8proc.h>
#include <zlib.h>

#include <array>
#include <charconv>

#include "serving/http/body_charge.hpp"

namespace troupe::serving {

std::string percent_decoded(std::string_view text) {
  std::string decoded;
  while (!text.empty()) {
    auto byte = static_cast<unsigned char>(text[0]);
    const std::string_view digits = text.substr(1, 2);
    const bool is_escape =
        byte == '%' && digits.size() == 2 &&
        std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end();
    decoded += is_escape ? static_cast<char>(byte) : text[0];
    text.remove_prefix(is_escape ? 3 : 1);
  }
  return decoded;
}

std::string to_base64(std::span<const std::byte> bytes) {
  // It also writes a null, which a string has room for.
  std::string text((bytes.size() + 2) / 3 * 4, '\0');
  EVP_EncodeBlock(reinterpret_cast<unsigned char*>(text.data()),
                  reinterpret_cast<const unsigned char*>(bytes.data()),
                  static_cast<int>(bytes.size()));
  return text;
}

std::string digest_of(std::string_view text) {
  std::array<unsigned char, SHA256_DIGEST_LENGTH> digest{};
  if (SHA256(reinterpret_cast<const unsigned char*>(text.data()), text.size(), digest.data()) ==
      nullptr) {
    throw std::bad_alloc();
  }
  return to_base64(std::as_bytes(std::span(digest)));
}

std::string as_utf8(std::string_view text) {
  std::string valid;
  while (!text.empty()) {
    utf8proc_int32_t character = 0;
    const utf8proc_ssize_t length = utf8proc_iterate(
        reinterpret_cast<const utf8proc_uint8_t*>(text.data()), std::ssize(text), &character);
    valid += length > 0 ? text.substr(0, length) : "\uFFFD";
    text.remove_prefix(length > 0 ? length : 1);
  }
  return valid;
}

void decompress(HttpRequest& request, std::size_t limit) {
  const std::string_view encoding = request.header("content-encoding");
  if (encoding.empty() || encoding == "identity") return;
  if (encoding != "gzip" && encoding != "deflate") {
    refuse(Status::unsupported_media_type,
           "the Content-Encoding is {}, but must be gzip or deflate", in_quotes(encoding));
  }
  z_stream stream{};
  constexpr int either_format = 32 + MAX_WBITS;
  if (inflateInit2(&stream, either_format) != Z_OK) throw std::bad_alloc();
  const std::unique_ptr<z_stream, int (*)(z_stream*)> ending(&stream, inflateEnd);
  stream.next_in = reinterpret_cast<Bytef*>(request.body.data());
  stream.avail_in = request.body.size();

  std::string plain;
  std::vector<char> piece(64 << 10);
  for (int status = Z_OK; status != Z_STREAM_END;) {
    stream.next_out = reinterpret_cast<Bytef*>(piece.data());
    stream.avail_out = piece.size();
    status = inflate(&stream, Z_NO_FLUSH);
    if ((status != Z_OK && status != Z_STREAM_END) ||
        (status == Z_STREAM_END && stream.avail_in > 0)) {
      refuse(Status::bad_request, "the body is not in {}, as its Content-Encoding says", encoding);
    }
    if (stream.total_out > limit) {
      refuse(Status::too_large, "decompressed, the body is larger than the limit of {} bytes",
             limit);
    }
    if (const auto charge = request.charge.lock()) charge->raise_to(stream.total_out);
    plain.append(piece.data(), piece.size() - stream.avail_out);
  }
  request.body = std::move(plain);
}

}  // namespace troupe::serving
