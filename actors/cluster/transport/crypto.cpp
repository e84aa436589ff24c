#include "actors/cluster/transport/crypto.hpp"

#include <openssl/err.h>
#include <openssl/evp.h>
#include <openssl/pem.h>
#include <openssl/rand.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>

#include <map>
#include <memory>
#include <ostream>

#include "messaging/wire/wire.hpp"
#include "support/fail.hpp"
#include "support/function_ref.hpp"
#include "support/output_file.hpp"
#include "troupe/cluster.hpp"

namespace troupe::actors {
namespace {

template <auto release>
struct Releaser {
  void operator()(auto* object) const { release(object); }
};
template <class T, auto release>
using Owned = std::unique_ptr<T, Releaser<release>>;

using Certificate = Owned<X509, X509_free>;
using PrivateKey = Owned<EVP_PKEY, EVP_PKEY_free>;
using PemFile = Owned<BIO, BIO_free>;

void expect_success(bool succeeded) {
  if (!succeeded) fail(ErrorCode::internal, "OpenSSL failed: {}", take_tls_failure());
}

[[noreturn]] void refuse_file(const std::filesystem::path& path) {
  const std::string cause = std::generic_category().message(errno);
  ERR_clear_error();
  fail(ErrorCode::io, "cannot read {}: {}", path.string(), cause);
}

template <class Object, class Parse>
Object read_pem(const std::filesystem::path& path, std::string_view kind, Parse parse) {
  const PemFile file(BIO_new_file(path.c_str(), "re"));
  if (!file) refuse_file(path);
  // Without a function to ask, OpenSSL would prompt for a passphrase at the terminal.
  Object object(parse(file.get(), nullptr, [](char*, int, int, void*) { return -1; }, nullptr));
  ERR_clear_error();
  require(object != nullptr, "{} does not hold {} in PEM", path.string(), kind);
  return object;
}

Certificate read_certificate(const std::filesystem::path& path) {
  return read_pem<Certificate>(path, "a certificate", PEM_read_bio_X509);
}

/// A certificate and its key.
struct Identity {
  static Identity read(const std::filesystem::path& certificate, const std::filesystem::path& key) {
    Identity read{read_certificate(certificate),
                  read_pem<PrivateKey>(key, "a key without a passphrase", PEM_read_bio_PrivateKey)};
    const bool matches = X509_check_private_key(read.certificate.get(), read.key.get()) == 1;
    ERR_clear_error();
    require(matches, "{} is not the key of {}", key.string(), certificate.string());
    return read;
  }

  Certificate certificate;
  PrivateKey key;
};

/// With no `signer`, it makes an authority.
Identity issue(const Identity* signer, std::chrono::seconds lifetime) {
  Identity fresh{Certificate(X509_new()), PrivateKey(EVP_EC_gen("P-256"))};
  X509* const subject = fresh.certificate.get();
  expect_success(subject != nullptr && fresh.key != nullptr);
  const Identity& issuer = signer != nullptr ? *signer : fresh;

  const std::uint64_t serial = random_id();
  const std::string name =
      fmt::format("Troupe {} {:016x}", signer != nullptr ? "member" : "authority", serial);
  const Owned<X509_EXTENSION, X509_EXTENSION_free> role(
      X509V3_EXT_conf_nid(nullptr, nullptr, NID_basic_constraints,
                          signer != nullptr ? "critical,CA:FALSE" : "critical,CA:TRUE,pathlen:0"));
  // The clocks of other machines may be behind.
  constexpr std::chrono::seconds head_start = std::chrono::days(1);
  expect_success(
      role != nullptr && X509_set_version(subject, X509_VERSION_3) == 1 &&
      ASN1_INTEGER_set_uint64(X509_get_serialNumber(subject), serial) == 1 &&
      X509_gmtime_adj(X509_getm_notBefore(subject), -head_start.count()) != nullptr &&
      X509_gmtime_adj(X509_getm_notAfter(subject), lifetime.count()) != nullptr &&
      X509_NAME_add_entry_by_NID(X509_get_subject_name(subject), NID_commonName, MBSTRING_ASC,
                                 reinterpret_cast<const unsigned char*>(name.c_str()), -1, -1,
                                 0) == 1 &&
      X509_set_issuer_name(subject, X509_get_subject_name(issuer.certificate.get())) == 1 &&
      X509_set_pubkey(subject, fresh.key.get()) == 1 &&
      X509_add_ext(subject, role.get(), -1) == 1 &&
      X509_sign(subject, issuer.key.get(), EVP_sha256()) > 0);
  return fresh;
}

void write_pem(std::ostream& file, FunctionRef<int(BIO*)> write) {
  const PemFile text(BIO_new(BIO_s_mem()));
  expect_success(text && write(text.get()) == 1);
  char* bytes = nullptr;
  const std::streamsize size = BIO_get_mem_data(text.get(), &bytes);
  file.write(bytes, size);
}

/// New files that get their names together, so that a folder is never left half made.
class PemFiles {
 public:
  void add_certificate(const std::filesystem::path& path, const Identity& identity) {
    add(path, 0644,
        [&](BIO* text) { return PEM_write_bio_X509(text, identity.certificate.get()); });
  }

  void add_key(const std::filesystem::path& path, const Identity& identity) {
    add(path, 0600, [&](BIO* text) {
      return PEM_write_bio_PrivateKey(text, identity.key.get(), nullptr, nullptr, 0, nullptr,
                                      nullptr);
    });
  }

  void create() {
    for (auto& [path, file] : files_) {
      if (!file.create(path)) fail(ErrorCode::io, "{} exists already", path.string());
    }
  }

 private:
  void add(const std::filesystem::path& path, mode_t mode, FunctionRef<int(BIO*)> write) {
    files_.try_emplace(path, path, [&](std::ostream& file) { write_pem(file, write); }, mode);
  }

  DeferredInterrupts interrupts_;
  std::map<std::filesystem::path, OutputFile> files_;
};

}  // namespace

void start_openssl() { expect_success(OPENSSL_init_crypto(OPENSSL_INIT_NO_ATEXIT, nullptr) == 1); }

Digest digest_of(const Tensor& tensor) {
  wire::Writer type;
  type(tensor.dtype(), tensor.shape());
  const Owned<EVP_MD_CTX, EVP_MD_CTX_free> hash(EVP_MD_CTX_new());
  Digest digest{};
  expect_success(hash != nullptr && EVP_DigestInit(hash.get(), EVP_sha256()) == 1 &&
                 EVP_DigestUpdate(hash.get(), type.parcel.head.data(), type.parcel.head.size()) ==
                     1 &&
                 EVP_DigestUpdate(hash.get(), tensor.bytes().data(), tensor.bytes().size()) == 1 &&
                 EVP_DigestFinal(hash.get(), digest.data(), nullptr) == 1);
  return digest;
}

std::uint64_t random_id() {
  std::uint64_t id = 0;
  expect_success(RAND_bytes(reinterpret_cast<unsigned char*>(&id), sizeof id) == 1);
  return id;
}

void Credentials::check() const {
  Identity::read(certificate, key);
  read_certificate(authority);
}

std::string take_tls_failure() {
  const unsigned long error = ERR_peek_last_error();
  ERR_clear_error();
  switch (ERR_GET_LIB(error) == ERR_LIB_SSL ? ERR_GET_REASON(error) : 0) {
    case SSL_R_UNEXPECTED_EOF_WHILE_READING: return "";
    case SSL_R_CERTIFICATE_VERIFY_FAILED:
      return "its certificate has expired, or is from another authority than ours";
    case SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED:
      return "it refused our certificate, which has expired";
    case SSL_R_TLSV1_ALERT_UNKNOWN_CA:
      return "it refused our certificate, which is from another authority than its own";
    case SSL_R_WRONG_VERSION_NUMBER: return "it does not use TLS, and we do";
    default: {
      const char* const reason = ERR_reason_error_string(error);
      return error == 0 || reason == nullptr ? "" : fmt::format("TLS failed: {}", reason);
    }
  }
}

}  // namespace troupe::actors

namespace troupe {

void make_certificates(const std::filesystem::path& folder, const CertificateOptions& options) {
  using actors::Identity;
  constexpr std::chrono::seconds longest = std::chrono::years(100);
  constexpr std::chrono::seconds least_for_authority = std::chrono::years(10);
  require(options.lifetime <= longest && options.lifetime >= -longest,
          "a certificate may last at most 100 years");
  actors::start_openssl();
  const bool founds = options.authority.empty();
  const actors::Credentials signing(options.authority);
  const Identity authority =
      founds ? actors::issue(nullptr, std::max(options.lifetime, least_for_authority))
             : Identity::read(signing.authority, signing.authority_key);
  const Identity member = actors::issue(&authority, options.lifetime);

  const actors::Credentials made(folder);
  std::error_code error;
  for (const auto& path : {made.certificate, made.key, made.authority, made.authority_key}) {
    if (exists(path, error)) fail(ErrorCode::io, "{} exists already", path.string());
  }
  create_directories(folder, error);
  if (error) fail(ErrorCode::io, "cannot make the folder {}: {}", folder.string(), error.message());
  actors::PemFiles files;
  if (founds) files.add_key(made.authority_key, authority);
  files.add_certificate(made.authority, authority);
  files.add_key(made.key, member);
  files.add_certificate(made.certificate, member);
  files.create();
}

}  // namespace troupe
