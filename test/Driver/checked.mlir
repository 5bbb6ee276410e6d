// An index beyond its table is clamped, and reported by a checked build.

// RUN: rm -rf %t && mkdir %t && cd %t
// RUN: %python -c "import numpy; numpy.save('good', [1, -1]); numpy.save('bad', [1, 4])"
// RUN: atlas-compile %s --target cpu --quiet -o plain.atlas
// RUN: atlas-compile %s --target cpu --quiet -o checked.atlas --checked

// RUN: atlas-run plain.atlas --device cpu --input bad.npy | FileCheck %s
// RUN: atlas-run checked.atlas --device cpu --input good.npy | FileCheck %s
// CHECK: 20 40

// RUN: %status 1 atlas-run checked.atlas --device cpu --input bad.npy | FileCheck %s --check-prefix CHECKED
// CHECKED: atlas-run: error: checked.atlas: {{.*}}a gather's index is out of bounds

func.func @f(%ids: tensor<2xi64>) -> tensor<2xi32> {
  %table = atlas.constant dense<[10, 20, 30, 40]> : tensor<4xi32>
  %0 = atlas.gather %table, %ids {axis = 0} : (tensor<4xi32>, tensor<2xi64>) -> tensor<2xi32> loc("lookup")
  return %0 : tensor<2xi32>
}
