//===- Scalars.cpp - Instructions on a thread's registers -----------------===//

#include "Interpreter.h"

#include <bit>
#include <cmath>

namespace standin::ptx {

uint32_t roundToTf32(uint32_t bits) {
  constexpr uint32_t unit = 1 << 13;
  return std::isnan(std::bit_cast<float>(bits)) ? 0x7fffffff & -unit
                                                : (bits + unit / 2) & -unit;
}

namespace {

void move(const Call &call) { call.set(0, 0, call.get(1)); }

void select(const Call &call) { call.set(0, 0, call.get(call.get(3) ? 1 : 2)); }

void setIfUnequal(const Call &call) {
  call.set(0, 0, call.word(1) != call.word(2));
}

void convertToTf32(const Call &call) {
  call.set(0, 0, roundToTf32(call.word(1)));
}

/// Elects the mask's first lane.
void elect(const Call &call) {
  uint32_t mask = call.word(1);
  unsigned leader = std::countr_zero(mask);
  call.thread.meetWarp(mask, leader, {});
  call.set(0, 0, leader);
  call.set(0, 1, call.thread.lane() == leader);
}

void mapToBlock(const Call &call) {
  call.set(0, 0,
           call.block.cluster->block(call.word(2)).counterpart(call.word(1)));
}

void loadVector(const Call &call) {
  std::array<uint32_t, 4> words;
  std::span bytes = std::as_writable_bytes(std::span(words));
  readGlobal(bytes, call.get(1), bytes.size());
  for (size_t i = 0; i < words.size(); ++i)
    call.set(0, i, words[i]);
}

void ignore(const Call &) {}

void onlyConverge(const Call &call) {
  call.withWarp([](Call::Lanes) {});
}

constexpr Definition definitions[] = {
    {"mov.[bu]32", move},
    {"selp.[bu]32", select},
    {"setp.ne.[bu]32", setIfUnequal},
    {"cvt.rna.tf32.f32", convertToTf32},
    {"elect.sync", elect},
    {"mapa.shared::cluster.u32", mapToBlock},
    {"ld.global?(.L1::no_allocate).v4.[bu]32", loadVector},
    // There are no caches, and no limit on registers.
    {"fence.*", ignore},
    {"prefetch.*", ignore},
    {"cp.async.bulk.prefetch.*", ignore},
    {"setmaxnreg.@(inc|dec).sync.aligned.u32", onlyConverge},
    {"wgmma.fence.sync.aligned", onlyConverge},
};

} // namespace

std::span<const Definition> scalarInstructions() { return definitions; }

} // namespace standin::ptx
