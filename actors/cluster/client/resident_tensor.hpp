#pragma once

#include "actors/cluster/client/holding.hpp"
#include "messaging/tensor/resident.hpp"

namespace troupe::actors {

class Cluster;

/// What graphs and applications hold in place of a tensor that has stayed on workers. It keeps the
/// model there too, which may have to compute it again.
class ResidentTensor final : public ResidentBuffer {
 public:
  /// `cluster` is leased.
  static Tensor make(std::shared_ptr<Cluster> cluster, std::shared_ptr<Claim> claim,
                     std::uint32_t number, const Shape& shape);
  /// Null unless the value is one.
  static const ResidentTensor* of(const Value& value);

  const Tensor& fetch() const override;
  Tensor corner(const Shape& shape) const override;

  const std::shared_ptr<Cluster> cluster;
  const std::shared_ptr<Claim> claim;
  const Resident resident;

 private:
  ResidentTensor(std::shared_ptr<Cluster> owner, std::shared_ptr<Claim> own, Resident place)
      : cluster(std::move(owner)), claim(std::move(own)), resident(std::move(place)) {}

  Tensor read() const;

  mutable std::mutex mutex_;
  mutable Tensor copy_;
};

}  // namespace troupe::actors
