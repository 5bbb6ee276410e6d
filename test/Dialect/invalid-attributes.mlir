// One case for each rule about the atlas.* attributes.
// RUN: atlas-opt %s --split-input-file --verify-diagnostics

func.func @claims_symmetry(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{the dialect has no attribute 'atlas.symmetric'}}
  %y = atlas.matmul %x, %x {atlas.symmetric} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

// expected-error @+1 {{the dialect has no attribute 'atlas.nmae'}}
func.func @unknown_on_an_argument(%x: tensor<4xf32> {atlas.nmae = "x"}) -> (tensor<4xf32>) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{the dialect has no attribute 'atlas.Name'}}
func.func @unknown_on_a_result(%x: tensor<4xf32>) -> (tensor<4xf32> {atlas.Name = "y"}) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.replaces' is not allowed on 'argument'; it is for: result}}
func.func @misplaced(%x: tensor<4xf32> {atlas.replaces = 0}) -> (tensor<4xf32>) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.contract' is not allowed on 'func.func'; it is for: atlas.binary}}
func.func @on_another_op(%x: tensor<4xf32>) -> (tensor<4xf32>) attributes {atlas.contract} {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.name' has a bad value; expected: string attribute}}
func.func @ill_typed(%x: tensor<4xf32> {atlas.name = 1}) -> (tensor<4xf32>) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.workspace' has a bad value}}
func.func @negative(%x: tensor<4xf32>) -> (tensor<4xf32>) attributes {atlas.workspace = -1} {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.keep_fp32' has a bad value}}
func.func @mixed_list(%x: tensor<4xf32>) -> (tensor<4xf32>) attributes {atlas.keep_fp32 = ["a", 1]} {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.guards' has a bad value}}
func.func @short_guard(%x: tensor<4xf32>) -> (tensor<4xf32>) attributes {atlas.guards = [{node = "a", sizes = #atlas.sizes<"1, 2">}]} {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.files' has a bad value}}
module attributes {atlas.files = "a"} {}

// -----

// expected-error @+1 {{'atlas.initial' must have its argument's type}}
func.func @initial(%x: tensor<4xf32> {atlas.initial = dense<1.0> : tensor<2xf32>}) -> (tensor<4xf32>) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.weight' needs a static shape}}
func.func @open_weight(%x: tensor<?xf32, #atlas.sizes<"n[1:4]">> {atlas.weight}) {
  return
}

// -----

// expected-error @+1 {{a state cannot have 'atlas.weight'}}
func.func @weight_as_state(%x: tensor<4xf32> {atlas.weight}) -> (tensor<4xf32> {atlas.replaces = 0}) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.replaces' names argument 1, but there is none}}
func.func @replaces_nothing(%x: tensor<4xf32>) -> (tensor<4xf32> {atlas.replaces = 1}) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.replaces' names argument 0 twice}}
func.func @replaces_twice(%x: tensor<4xf32>) -> (tensor<4xf32> {atlas.replaces = 0}, tensor<4xf32> {atlas.replaces = 0}) {
  return %x, %x : tensor<4xf32>, tensor<4xf32>
}

// -----

// expected-error @+1 {{'atlas.growing_axis' must be an axis of its result}}
func.func @no_such_axis(%x: tensor<4xf32>) -> (tensor<4xf32> {atlas.replaces = 0, atlas.growing_axis = 1}) {
  return %x : tensor<4xf32>
}

// -----

// expected-error @+1 {{must be an atlas.append to the argument that it replaces}}
func.func @does_not_grow(%x: tensor<4xf32>) -> (tensor<4xf32> {atlas.replaces = 0, atlas.growing_axis = 0}) {
  return %x : tensor<4xf32>
}
