//===- Ranks.cpp - This process as one rank of several --------------------===//

#include "runtime/parallel/Ranks.h"

#include "runtime/parallel/Mpi.h"
#include "runtime/parallel/Nccl.h"
#include "runtime/support/File.h"
#include "runtime/support/System.h"

#include <charconv>
#include <cstring>
#include <unistd.h>

namespace atlas::rt {
namespace {

/// The variables in which a launcher tells a process its place.
struct Launcher {
  const char *rank, *ranks, *localRank;
};

constexpr Launcher mpirun{"OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE",
                          "OMPI_COMM_WORLD_LOCAL_RANK"};
constexpr Launcher torchrun{"RANK", "WORLD_SIZE", "LOCAL_RANK"};
constexpr Launcher slurm{"SLURM_PROCID", "SLURM_NTASKS", "SLURM_LOCALID"};

struct Place {
  int rank = 0, ranks = 0, localRank = 0;
  const Launcher *launcher = nullptr;
};

template <typename Number>
Result<Number> readNumber(const char *variable, Number absent) {
  std::string text = environment(variable);
  Number value = absent;
  const char *last = text.data() + text.size();
  if (auto [end, error] = std::from_chars(text.data(), last, value);
      !text.empty() && (error != std::errc() || end != last || !(value >= 0)))
    return failure(Code::InvalidArgument, variable, " must be a number, not '",
                   text, "'");
  return value;
}

Result<Place> findPlace(const atlas_rank_options &options) {
  Place place{options.rank, options.ranks, options.rank};
  for (const Launcher *launcher : {&mpirun, &torchrun, &slurm})
    if (place.ranks == 0 && !environment(launcher->ranks).empty()) {
      place.launcher = launcher;
      ATLAS_ASSIGN(place.rank, readNumber(launcher->rank, -1));
      ATLAS_ASSIGN(place.ranks, readNumber(launcher->ranks, 0));
      ATLAS_ASSIGN(place.localRank,
                   readNumber(launcher->localRank, place.rank));
    }
  if (place.ranks == 0)
    return failure(Code::InvalidArgument,
                   "this process is not one of several ranks: start it with "
                   "mpirun or torchrun, or set RANK and WORLD_SIZE");
  if (place.rank < 0 || place.rank >= place.ranks)
    return failure(Code::InvalidArgument, "there is no rank ", place.rank,
                   " among ", place.ranks);
  return place;
}

/// The ranks of one torchrun on one machine share a parent and a port.
Result<std::string> findIdFile(const atlas_rank_options &options,
                               const Place &place) {
  std::string path =
      options.id_file ? options.id_file : environment("ATLAS_RANK_ID_FILE");
  if (!path.empty() || place.launcher == &mpirun)
    return path;
  if (environment("LOCAL_WORLD_SIZE") != concat(place.ranks))
    return failure(Code::InvalidArgument,
                   "the ranks need a file that all of them can reach, to share "
                   "NCCL's id: name one in ATLAS_RANK_ID_FILE");
  std::string folder = environment("TMPDIR");
  return concat(folder.empty() ? "/tmp" : folder, "/atlas-ranks-", getppid(),
                "-", environment("MASTER_PORT"));
}

Result<NcclId> readIdFile(const std::string &path, Seconds timeout) {
  ATLAS_TRY(Deadline(timeout).poll(concat("rank 0 did not write ", path), [&] {
    return access(path.c_str(), F_OK) == 0;
  }));
  ATLAS_ASSIGN(Mapping file, Mapping::ofFile(path));
  NcclId id{};
  if (file.bytes().size() != id.size())
    return failure(Code::InvalidArgument, path, " does not hold an NCCL id");
  std::ranges::copy(file.bytes(), id.begin());
  return id;
}

Result<std::unique_ptr<Communicator>>
joinOnGpu(const atlas_rank_options &options, const Place &place, int gpu,
          Seconds timeout) {
  NcclId id{};
  auto join = [&] {
    return joinNccl(id, place.rank, place.ranks, gpu, timeout,
                    /*spansProcesses=*/true);
  };
  if (options.nccl_id) {
    std::memcpy(id.data(), options.nccl_id, id.size());
    return join();
  }
  ATLAS_ASSIGN(std::string path, findIdFile(options, place));
  if (place.rank == 0) {
    ATLAS_ASSIGN(id, createNcclId());
  }
  if (path.empty()) {
    ATLAS_TRY(broadcastThroughMpi(id, timeout));
    return join();
  }
  if (place.rank != 0) {
    ATLAS_ASSIGN(id, readIdFile(path, timeout));
    return join();
  }
  // An old id would send the other ranks to a process that has gone.
  if (access(path.c_str(), F_OK) == 0)
    return failure(Code::InvalidArgument, path,
                   " exists already; if an earlier run left it, remove it");
  Bytes bytes = id;
  ATLAS_TRY(writeFileAtomically(path, {&bytes, 1}));
  auto joined = join();
  unlink(path.c_str());
  return joined;
}

/// A child of fork is no rank.
struct Membership {
  std::mutex mutex;
  std::shared_ptr<Ranks> ranks;
};

} // namespace

Result<Seconds> defaultRankTimeout() {
  ATLAS_ASSIGN(double seconds, readNumber("ATLAS_RANK_TIMEOUT", 60.0));
  return Seconds(seconds);
}

Result<std::shared_ptr<Ranks>> Ranks::join(const atlas_rank_options &options) {
  auto &[mutex, currentRanks] = perProcess<Membership>();
  std::scoped_lock lock(mutex);
  if (currentRanks)
    return failure(Code::InvalidArgument, "this process is a rank already");
  ATLAS_ASSIGN(Place place, findPlace(options));
  ATLAS_ASSIGN(Seconds timeout, defaultRankTimeout());
  if (options.timeout_seconds > 0)
    timeout = Seconds(options.timeout_seconds);

  auto ranks = std::make_shared<Ranks>();
  std::string_view device = options.device ? options.device : "cuda";
  ATLAS_ASSIGN(ranks->device, DeviceName::parse(device));
  if (device == "cuda")
    ranks->device.gpu = place.localRank;
  if (!ranks->device.gpu && place.launcher && place.launcher != &mpirun)
    return failure(Code::InvalidArgument,
                   "ranks on the CPU talk through MPI: start them with mpirun");
  // Check the card first, so that a missing one is reported as that, and not as
  // a time-out.
  ATLAS_TRY(queryProperties(ranks->device).status());
  auto joined = ranks->device.gpu
                    ? joinOnGpu(options, place, *ranks->device.gpu, timeout)
                    : joinMpi(timeout);
  ATLAS_TRY(joined.status().within("rank ", place.rank, " of ", place.ranks));
  ranks->communicator = std::move(*joined);
  return currentRanks = ranks;
}

std::shared_ptr<Ranks> Ranks::current() {
  auto &[mutex, currentRanks] = perProcess<Membership>();
  std::scoped_lock lock(mutex);
  return currentRanks;
}

void Ranks::leave() {
  auto &[mutex, currentRanks] = perProcess<Membership>();
  std::scoped_lock lock(mutex);
  currentRanks.reset();
}

} // namespace atlas::rt
