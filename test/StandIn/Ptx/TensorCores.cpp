//===- TensorCores.cpp - ldmatrix, stmatrix, mma and wgmma ----------------===//
//
// A warp gathers its operands into plain matrices, multiplies those, and
// scatters the product. With g = lane / 4 and t = lane % 4, and with k counted
// in 32-bit words, the PTX ISA gives a lane these registers:
//
//   a[r] = A[g + 8 (r % 2)][t + 4 (r / 2)]
//   b[r] = B[t + 4 r][g]
//   d[r] = D[g + 8 (r / 2 % 2)][8 (r / 4) + 2 t + r % 2]
//
// Warp w of a warp group computes rows 16 w to 16 w + 15 of a wgmma by itself.
//
//===----------------------------------------------------------------------===//

#include "../TensorMap.h"
#include "Interpreter.h"

#include <bit>

namespace standin::ptx {
namespace {

constexpr unsigned warpRows = 16;
constexpr unsigned chunkBytes = 16;
/// What a wgmma takes of each row of A.
constexpr unsigned depthBytes = 32;

//===----------------------------------------------------------------------===//
// ldmatrix and stmatrix
//===----------------------------------------------------------------------===//

/// Where a lane's two halves of a register lie in shared memory. Lane 8 m + r
/// names row r of matrix m, in its argument `addressArgument`.
class Matrices {
public:
  static constexpr unsigned count = 4, side = 8;

  Matrices(Call::Lanes lanes, size_t addressArgument)
      : isTransposed(lanes[0]->has(".trans")) {
    for (unsigned lane = 0; lane < warpThreads; ++lane)
      rows[lane] = lanes[lane]->block.shared(lanes[lane]->word(addressArgument),
                                             chunkBytes, chunkBytes);
  }

  uint16_t &element(unsigned matrix, unsigned lane, unsigned half) const {
    unsigned row = lane / 4, column = lane % 4 * 2 + half;
    if (isTransposed)
      std::swap(row, column);
    return reinterpret_cast<uint16_t *>(rows[matrix * side + row])[column];
  }

private:
  bool isTransposed;
  std::array<std::byte *, warpThreads> rows;
};

void loadMatrices(Call::Lanes lanes) {
  Matrices matrices(lanes, 1);
  for (unsigned lane = 0; lane < warpThreads; ++lane)
    for (unsigned m = 0; m < Matrices::count; ++m)
      lanes[lane]->set(0, m,
                       matrices.element(m, lane, 0) |
                           uint32_t{matrices.element(m, lane, 1)} << 16);
}

void storeMatrices(Call::Lanes lanes) {
  Matrices matrices(lanes, 0);
  for (unsigned lane = 0; lane < warpThreads; ++lane)
    for (unsigned m = 0; m < Matrices::count; ++m)
      for (unsigned half = 0; half < 2; ++half)
        matrices.element(m, lane, half) = lanes[lane]->word(1, m) >> 16 * half;
}

//===----------------------------------------------------------------------===//
// Elements and matrices
//===----------------------------------------------------------------------===//

/// A table, as the host may have no instruction for it.
float fromF16(uint16_t bits) {
  static const std::vector<float> values = [] {
    std::vector<float> all(1 << 16);
    for (size_t i = 0; i < all.size(); ++i)
      all[i] = std::bit_cast<_Float16>(static_cast<uint16_t>(i));
    return all;
  }();
  return values[bits];
}

/// The type of A and B. A float holds any of their values, and the exact sum of
/// one instruction's integer products.
class Element {
public:
  explicit Element(const Call &call)
      : kind(call.has(".tf32")   ? Kind::Tf32
             : call.has(".bf16") ? Kind::Bf16
             : call.has(".s8")   ? Kind::S8
                                 : Kind::F16) {}

  bool isInteger() const { return kind == Kind::S8; }
  unsigned bytes() const {
    return kind == Kind::Tf32 ? 4 : isInteger() ? 1 : 2;
  }
  unsigned perWord() const { return sizeof(uint32_t) / bytes(); }

  /// The element at `index` of those that are packed in `words`.
  float get(const uint32_t *words, unsigned index) const {
    switch (kind) {
    case Kind::F16:
      return fromF16(words[index / 2] >> index % 2 * 16);
    case Kind::Bf16:
      return std::bit_cast<float>(words[index / 2] >> index % 2 * 16 << 16);
    case Kind::S8:
      return static_cast<int8_t>(words[index / 4] >> index % 4 * 8);
    case Kind::Tf32:
      break;
    }
    // The tensor cores ignore the low bits.
    return std::bit_cast<float>(words[index] >> 13 << 13);
  }

private:
  enum class Kind : unsigned char { F16, Bf16, Tf32, S8 } kind;
};

/// A has a column for each of its rows here, so both operands have a row for
/// each k.
struct Matrix {
  Matrix(unsigned rows, unsigned columns)
      : rows(rows), columns(columns), values(rows * columns) {}

  float &at(unsigned row, unsigned column) {
    return values[row * columns + column];
  }
  float at(unsigned row, unsigned column) const {
    return values[row * columns + column];
  }

  unsigned rows, columns;
  std::vector<float> values;
};

/// A (`lines` is 16) or B (`lines` is 8), from the registers of an argument.
Matrix gather(Call::Lanes lanes, size_t argument, unsigned lines,
              Element element) {
  unsigned registers = lanes[0]->count(argument), halves = lines / 8;
  unsigned perWord = element.perWord();
  Matrix operand(registers / halves * 4 * perWord, lines);
  for (unsigned lane = 0; lane < warpThreads; ++lane) {
    for (unsigned r = 0; r < registers; ++r) {
      uint32_t word = lanes[lane]->word(argument, r);
      for (unsigned i = 0; i < perWord; ++i)
        operand.at((lane % 4 + 4 * (r / halves)) * perWord + i,
                   lane / 4 + 8 * (r % halves)) = element.get(&word, i);
    }
  }
  return operand;
}

Matrix multiply(const Matrix &a, const Matrix &b) {
  Matrix product(a.columns, b.columns);
  for (size_t m = 0; m < a.columns; ++m) {
    float *sums = &product.values[m * b.columns];
    for (size_t k = 0; k < a.rows; ++k) {
      float factor = a.at(k, m);
      const float *row = &b.values[k * b.columns];
      for (size_t n = 0; n < b.columns; ++n)
        sums[n] += factor * row[n];
    }
  }
  return product;
}

/// The element of a product that belongs to a lane's accumulator `r`.
float shareOf(const Matrix &product, unsigned lane, unsigned r) {
  return product.at(lane / 4 + 8 * (r / 2 % 2),
                    8 * (r / 4) + 2 * (lane % 4) + r % 2);
}

/// The number after `letter` in an opcode's shape, such as m16n8k16.
unsigned extent(const Call &call, char letter) {
  const std::string &opcode = call.instruction.opcode;
  return std::atoi(&opcode[opcode.find(letter, opcode.rfind(".m")) + 1]);
}

//===----------------------------------------------------------------------===//
// mma
//===----------------------------------------------------------------------===//

void mma(Call::Lanes lanes) {
  Element element(*lanes[0]);
  Matrix a = gather(lanes, 1, warpRows, element);
  Matrix b = gather(lanes, 2, 8, element);
  require(a.rows == extent(*lanes[0], 'k') && b.rows == a.rows,
          "its registers do not match its shape");
  Matrix product = multiply(a, b);
  for (unsigned lane = 0; lane < warpThreads; ++lane) {
    for (unsigned r = 0; r < 4; ++r) {
      float term = shareOf(product, lane, r);
      uint32_t c = lanes[lane]->word(3, r);
      lanes[lane]->set(
          0, r,
          element.isInteger()
              ? c + static_cast<int32_t>(term)
              : std::bit_cast<uint32_t>(std::bit_cast<float>(c) + term));
    }
  }
}

/// For k = 4, where the layouts above hold with k counted in elements.
void mmaOfF64(Call::Lanes lanes) {
  auto real = [&](unsigned lane, size_t argument, unsigned r) {
    return std::bit_cast<double>(lanes[lane]->get(argument, r));
  };
  unsigned halves = extent(*lanes[0], 'm') / 8;
  require(lanes[0]->count(1) == halves && lanes[0]->count(0) == 2 * halves,
          "its registers do not match its shape");
  for (unsigned lane = 0; lane < warpThreads; ++lane) {
    for (unsigned r = 0; r < 2 * halves; ++r) {
      unsigned row = lane / 4, column = 2 * (lane % 4) + r % 2;
      double sum = real(lane, 3, r);
      for (unsigned k = 0; k < 4; ++k)
        sum += real(4 * row + k, 1, r / 2) * real(4 * column + k, 2, 0);
      lanes[lane]->set(0, r, std::bit_cast<uint64_t>(sum));
    }
  }
}

//===----------------------------------------------------------------------===//
// wgmma
//===----------------------------------------------------------------------===//

/// An operand in shared memory, as a matrix descriptor gives it.
class SharedOperand {
public:
  SharedOperand(const Block &block, uint64_t descriptor, bool isKMajor)
      : block(&block), isKMajor(isKMajor) {
    auto field = [&](unsigned first) {
      return static_cast<uint32_t>(descriptor >> first & 0x3fff) * chunkBytes;
    };
    start = block.counterpart(field(0));
    leadingOffset = field(16);
    strideOffset = field(32);
    unsigned mode = descriptor >> 62, baseOffset = descriptor >> 49 & 7;
    require(mode != 0 && baseOffset == 0,
            "the stand-in lacks unswizzled operands, and base offsets");
    swizzleBytes = 256 >> mode;
  }

  /// Reads `lines` rows of A or columns of B, from the line `first` on.
  Matrix read(Element element, unsigned first, unsigned lines) const {
    unsigned size = element.bytes(), perChunk = chunkBytes / size;
    Matrix operand(depthBytes / size, lines);
    for (unsigned k = 0; k < operand.rows; k += isKMajor ? perChunk : 1) {
      for (unsigned line = 0; line < lines; line += isKMajor ? 1 : perChunk) {
        const uint32_t *words = isKMajor ? chunk(first + line, k * size)
                                         : chunk(k, (first + line) * size);
        for (unsigned i = 0; i < perChunk; ++i)
          (isKMajor ? operand.at(k + i, line) : operand.at(k, line + i)) =
              element.get(words, i);
      }
    }
    return operand;
  }

private:
  /// The 16 bytes at `byte` of a contiguous row. Eight rows of one swizzle's
  /// width make an atom; the offsets lead down and across to the next atoms.
  const uint32_t *chunk(unsigned row, unsigned byte) const {
    uint32_t address = start + row / 8 * strideOffset + row % 8 * swizzleBytes +
                       byte / swizzleBytes * leadingOffset +
                       byte % swizzleBytes;
    return reinterpret_cast<const uint32_t *>(
        block->shared(swizzled(address, swizzleBytes), chunkBytes, chunkBytes));
  }

  const Block *block;
  bool isKMajor;
  uint32_t start, leadingOffset, strideOffset, swizzleBytes;
};

/// A warp's part of a wgmma, from its issue until it is waited for. The
/// arguments are d, a, b, scale-d, scale-a, scale-b, and for 16-bit types
/// whether each operand that is in shared memory is MN-major.
class Wgmma {
public:
  explicit Wgmma(Call::Lanes lanes);
  void operator()() const;

private:
  Element element;
  unsigned firstRow, columns;
  bool accumulates;
  std::optional<Matrix> aInRegisters;
  std::optional<SharedOperand> a, b;
  /// Lane by lane.
  std::vector<float *> accumulators;
};

Wgmma::Wgmma(Call::Lanes lanes)
    : element(*lanes[0]),
      firstRow(lanes[0]->thread.index / warpThreads % 4 * warpRows),
      columns(extent(*lanes[0], 'n')), accumulates(lanes[0]->get(3)) {
  const Call &call = *lanes[0];
  require(call.count(0) * 2 == columns &&
              extent(call, 'k') * element.bytes() == depthBytes,
          "its registers or its type do not match its shape");
  require(call.get(4) == 1 && call.get(5) == 1,
          "the stand-in lacks negated operands");
  size_t layoutArgument = 6;
  auto describe = [&](size_t argument) {
    for (const Call *lane : lanes)
      require(lane->get(argument) == call.get(argument),
              "the lanes have different descriptors");
    bool isMNMajor = element.bytes() == 2 && call.get(layoutArgument++);
    return SharedOperand(call.block, call.get(argument), !isMNMajor);
  };
  if (call.count(1) == 4)
    aInRegisters = gather(lanes, 1, warpRows, element);
  else
    a = describe(1);
  b = describe(2);

  accumulators.reserve(warpRows * columns);
  for (const Call *lane : lanes)
    for (unsigned r = 0; r < columns / 2; ++r)
      accumulators.push_back(static_cast<float *>(lane->variable(0, r)));
}

void Wgmma::operator()() const {
  Matrix product =
      multiply(a ? a->read(element, firstRow, warpRows) : *aInRegisters,
               b->read(element, 0, columns));
  auto accumulator = accumulators.begin();
  for (unsigned lane = 0; lane < warpThreads; ++lane) {
    for (unsigned r = 0; r < columns / 2; ++r) {
      float &sum = **accumulator++;
      sum = (accumulates ? sum : 0) + shareOf(product, lane, r);
    }
  }
}

AsyncGroups &wgmmasOf(Call::Lanes lanes) {
  return lanes[0]->thread.warp().wgmmas;
}

void issueWgmma(Call::Lanes lanes) { wgmmasOf(lanes).add(Wgmma(lanes)); }

void commitWgmmas(Call::Lanes lanes) { wgmmasOf(lanes).commit(); }

void waitForWgmmas(Call::Lanes lanes) {
  wgmmasOf(lanes).wait(lanes[0]->get(0));
}

template <void (*Action)(Call::Lanes)>
void byWarp(const Call &call) {
  call.withWarp(Action);
}

constexpr Definition definitions[] = {
    {"ldmatrix.sync.aligned.m8n8.x4?(.trans).shared.b16", byWarp<loadMatrices>},
    {"stmatrix.sync.aligned.m8n8.x4?(.trans).shared.b16",
     byWarp<storeMatrices>},
    {"mma.sync.aligned.m16n8k@(8|16).row.col.f32.@(f16.f16|bf16.bf16).f32",
     byWarp<mma>},
    {"mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32", byWarp<mma>},
    {"mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32", byWarp<mma>},
    {"mma.sync.aligned.m@(8|16)n8k4.row.col.f64.f64.f64.f64", byWarp<mmaOfF64>},
    {"wgmma.mma_async.sync.aligned.m64n+([0-9])k@(8|16).f32"
     ".@(f16.f16|bf16.bf16|tf32.tf32)",
     byWarp<issueWgmma>},
    {"wgmma.commit_group.sync.aligned", byWarp<commitWgmmas>},
    {"wgmma.wait_group.sync.aligned", byWarp<waitForWgmmas>},
};

} // namespace

std::span<const Definition> tensorCoreInstructions() { return definitions; }

} // namespace standin::ptx
