//===- Passes.td - The passes, in the pipeline's order --------------------===//

#ifndef ATLAS_PASSES_TD
#define ATLAS_PASSES_TD

include "mlir/Pass/PassBase.td"

class Atlas_Pass<string name> : Pass<"atlas-" # name, "::mlir::func::FuncOp"> {
  let dependentDialects = ["::atlas::AtlasDialect"];
}

def Atlas_TargetOption : Option<"target", "target", "std::string",
    "\"sm_90\"", "The target, as atlas-compile spells it">;

def ExpandRecurrencesPass : Atlas_Pass<"expand-recurrences"> {
  let summary = "Turn recurrences into loops, where the target is faster so";
  let description = [{
    A GPU sweeps a recurrence in one launch, if the blocks of a cluster can share
    its weights. Larger ones, and all of a CPU's, become an `atlas.loop` for each
    direction. So the pipeline runs this before `atlas-outline-segments`.
  }];
  let options = [Atlas_TargetOption,
                 Option<"precision", "precision", "std::string", "\"tf32\"",
                        "What atlas-precision will be given">];
}

def InsertAssertionsPass : Atlas_Pass<"insert-assertions"> {
  let summary = "Spell out the ways in which a run can fail on its data";
  let description = [{
    Each integer division, and each gather that may not clamp, gets an
    `atlas.assert`. From then on such an op is free to move, to be computed in
    part, and to give any value for bad data.
  }];
}

def SimplifyPass : Atlas_Pass<"simplify"> {
  let summary = "Compose views, and remove ops that do nothing";
  let description = [{
    Every rewrite is exact. Elementwise ops move ahead of broadcasts, empty
    tensors vanish, equal ops merge, and wide concatenations become trees. An
    assertion goes if the ranges of its integers prove it, or if it repeats another.
  }];
}

def FoldConstantsPass : Atlas_Pass<"fold-constants"> {
  let summary = "Evaluate ops on constants";
  let description = [{
    The CPU back end does the arithmetic, so folding and kernels can't disagree.
    Views of a constant are free and stay, as does an op that would turn a little
    data into a lot.
  }];
}

def FoldScalesPass : Atlas_Pass<"fold-scales"> {
  let summary = "Move a batch norm into the convolution before it";
  let description = [{
    Constant factors for each channel go into the filter, and constant terms merge
    into one bias. A convolution stays as it is if something else needs its result
    or its filter, or if a channel's weights would leave the range of `f16`.
  }];
}

def RecognizeAttentionPass : Atlas_Pass<"recognize-attention"> {
  let summary = "Fuse matmul, softmax or elementwise ops, and matmul";
  let description = [{
    Scalar factors become the `atlas.attention`'s scale, causal masks its diagonal,
    and other elementwise ops its score region. A chain stays as it is if something
    else needs its middle matrix, if its keys or values are longer than 256, or if
    it has no softmax and that matrix is small.
  }];
}

def HoistSlicesPass : Atlas_Pass<"hoist-slices"> {
  let summary = "Compute only the part of a tensor that is used";
  let description = [{
    Where every user takes the same slice, of half the elements or fewer, the slice
    moves to the operands: through elementwise ops, views, reductions, and the rows
    of matmuls and attention.
  }];
}

def ShardPass : Atlas_Pass<"shard"> {
  let summary = "Keep one rank's share of a tensor-parallel model";
  let description = [{
    Pairs of matmuls by weights share their inner axis, with the attention heads or
    activations between them, and end in an `atlas.all_reduce`. A lone matmul whose
    weights dwarf its result shares its columns, and ends in an `atlas.all_gather`.
  }];
  let options = [Option<"rank", "rank", "int64_t", "0", "The rank to keep">,
                 Option<"ranks", "ranks", "int64_t", "2", "How many there are">];
}

def PipelineStagePass : Atlas_Pass<"pipeline-stage"> {
  let summary = "Keep one stage of a pipelined model";
  let description = [{
    The stages are balanced by estimated time and by memory. A tensor that passes
    between them becomes a result and an argument with the same `atlas.name`.
  }];
  let options = [Atlas_TargetOption,
                 Option<"stage", "stage", "int64_t", "0", "The stage to keep">,
                 Option<"stages", "stages", "int64_t", "2", "How many there are">,
                 Option<"memory", "memory", "int64_t", "0",
                        "The most bytes for a stage; 0 for no limit">];
}

def MergeMatmulsPass : Atlas_Pass<"merge-matmuls"> {
  let summary = "Merge matmuls of one input by several weights";
  let description = [{
    The weights and biases are concatenated, and the results become slices. A
    matmul with an epilogue of its own is left alone, unless it has so few rows
    that its launch is the greater cost.
  }];
}

def PrecisionPass : Atlas_Pass<"precision"> {
  let summary = "Choose each op's precision";
  let description = [{
    `tf32` keeps the model's types and allows TF32. `fp32` upcasts 16-bit floats
    and allows no approximation. `fp16` and `bf16` downcast the operands of `f32`
    contractions, for those alone; sums, statistics and masks stay `f32`, as does a
    contraction with weights out of the type's range. Outside `fp32`, functions
    whose results only reach 16-bit floats become `approximate`, except a `tanh`,
    `erf` or `gelu` in `f32` that leads to a cast of the model's own.
    The nodes that the function lists as `atlas.keep_fp32` are treated as in `fp32`.
  }];
  let options = [Option<"precision", "precision", "std::string", "\"tf32\"",
                        "tf32, fp32, fp16 or bf16">];
}

def LayOutStatePass : Atlas_Pass<"lay-out-state"> {
  let summary = "Store a growing state with its growing axis first";
  let description = [{
    This applies to a result that replaces an argument, and is that argument with
    something concatenated. It becomes an `atlas.append`, and is stored in the type
    that it is read in. Rows that aren't a multiple of 16 bytes are left alone, and
    copied on every run.
  }];
}

def LayoutPass : Atlas_Pass<"layout"> {
  let summary = "Keep tensors in the order that their producer wrote them";
  let description = [{
    Transposes sink through the ops that can work in any order, until they cancel
    or reach an op that reads them in place. So a network of convolutions is
    channels-last from end to end.
  }];
}

def PackOperandsPass : Atlas_Pass<"pack-operands"> {
  let summary = "Give contractions long, aligned runs along k";
  let description = [{
    Weights are stored with k contiguous. A convolution whose windows tile its
    input, as a 1x1's do, becomes a matmul. One of a few channels reads a padded
    copy of its input in which each block of `strides` pixels is one pixel. A
    transposed convolution gets a filter for each phase of its result, and so skips
    the zeros in its input.
  }];
}

def FoldGatesPass : Atlas_Pass<"fold-gates"> {
  let summary = "Apply squeeze-and-excitation's gates to the weights that follow";
  let description = [{
    Where a matmul's input is multiplied by a sigmoid or a hard sigmoid for each
    batch and each k, each batch gets its own scaled weights instead, if those are
    at most half its size. The pipeline runs this for GPUs alone.
  }];
}

def PairGatesPass : Atlas_Pass<"pair-gates"> {
  let summary = "Interleave the two projections of a gated linear unit";
  let description = [{
    Two projections of one input whose results are only multiplied, as in SwiGLU and
    GEGLU, become one, with their weights' columns in turn. `merge-stages` then puts
    the product in its epilogue. It does nothing on a card without `wgmma`.
  }];
  let options = [Atlas_TargetOption];
}

def SplitBatchesPass : Atlas_Pass<"split-batches"> {
  let summary = "Split a matmul's batch axis, where that spares a copy";
  let description = [{
    An operand whose batch axis was merged from two, such as samples and heads, may
    have no one stride along it. The pipeline runs this for GPUs alone.
  }];
  let options = [Atlas_TargetOption];
}

def MergeContractionsPass : Atlas_Pass<"merge-contractions"> {
  let summary = "Merge what tensor cores compute better together";
  let description = [{
    Two matmuls that are summed become one, of their inputs side by side and their
    weights joined, where the kernel can read both inputs in place. The narrow
    groups of a convolution become wider ones, with block-diagonal filters. A large
    matmul gets aligned copies of operands that can't be read in whole accesses.
  }];
  let options = [Atlas_TargetOption];
}

def PackPanelsPass : Atlas_Pass<"pack-panels"> {
  let summary = "Store weights in the order that the CPU's kernels read them";
  let description = [{
    The right operand of a matmul or a convolution is stored in panels of 16
    columns, each a run of memory, and a depthwise filter with its channels
    innermost. The pipeline runs this for the CPU alone, and then folds.
  }];
}

def LimitDimensionsPass : Atlas_Pass<"limit-dimensions"> {
  let summary = "Lower the upper bounds of named dimensions, or set their hints";
  let description = [{
    The driver fuses and tiles a limited copy of the function for each size class.
  }];
  let options = [ListOption<"limits", "limits", "std::string",
                            "Such as batch=1,seq=128, or for a hint seq=@64">];
}

def ExpandScattersPass : Atlas_Pass<"expand-scatters"> {
  let summary = "Make scatters parallel, and keep them deterministic";
  let description = [{
    The pipeline runs this for GPUs alone. Only the scatters of integers that
    commute stay. To replace, each slice finds its last update with one of those,
    and gathers it. To combine, the indices are sorted, and each slice reduces its
    segment of the updates. Long segments are reduced in chunks first, so that no
    thread is left with most of the work.
  }];
}

def ExpandSortsPass : Atlas_Pass<"expand-sorts"> {
  let summary = "Make sorts of what one kernel can do";
  let description = [{
    A selection from a few long rows selects from parts of them, and then from what
    those gave. A sort that is too long for a kernel becomes a radix sort, whose
    launches don't depend on the length. Keys of 64 bits are sorted by each half.
  }];
  let options = [Atlas_TargetOption];
}

def SplitScansPass : Atlas_Pass<"split-scans"> {
  let summary = "Scan few long lines in parts";
  let description = [{
    Each part is scanned on its own, and combined with the running total of the
    parts before it. The pipeline runs this for GPUs alone.
  }];
  let options = [Atlas_TargetOption];
}

def SplitReductionsPass : Atlas_Pass<"split-reductions"> {
  let summary = "Reduce few long rows in two steps";
  let description = [{
    A row belongs to one block, so a few long ones would leave the device idle.
    So would a matmul of a few tiles and a long k, which becomes a batch. Short
    last axes, as in a group norm, are left for the second step. Partial sums of
    16-bit floats are `f32`, and those for a variance don't wait for the mean.
  }];
  let options = [Atlas_TargetOption];
}

def StoreWeightWorkPass : Atlas_Pass<"store-weight-work"> {
  let summary = "Store what is computed from weights that are arguments";
  let description = [{
    A small tensor that is computed from `atlas.weight` arguments alone, such as a
    batch norm's scales, is not computed again in each reader. The pipeline runs
    this for GPUs alone.
  }];
}

def FusePass : Atlas_Pass<"fuse"> {
  let summary = "Group ops into fusions, one launch each";
  let description = [{
    An op joins its producer's kernel where it needs only the elements at hand
    there. Otherwise it is computed again in each consumer, or stored, whichever
    is estimated to take less time.
  }];
  let options = [Atlas_TargetOption,
                 Option<"remarks", "remarks", "bool", "false",
                        "Say why an op didn't join its producer">];
}

def FormPreludePass : Atlas_Pass<"form-prelude"> {
  let summary = "Do a run's work on weights first, in few launches";
  let description = [{
    The fusions that read only `atlas.weight` arguments, constants and each other
    move to the front, and independent ones share launches. If their results would
    take more than 128 MiB, the largest stay where they are. The pipeline runs this
    for GPUs alone.
  }];
  let options = [Atlas_TargetOption];
}

def TransposeSymmetricPass : Atlas_Pass<"transpose-symmetric"> {
  let summary = "Read a matmul's symmetric right operand as its transpose";
  let description = [{
    The two are equal, and the transpose has k contiguous. A matrix times its
    transpose is symmetric, and so are the square of a symmetric matrix and
    elementwise ops on such.
  }];
}

def MergeStagesPass : Atlas_Pass<"merge-stages"> {
  let summary = "Give several fusions one launch, where that is faster";
  let description = [{
    Among fusions that are close to each other, it proposes a producer with a
    consumer, a producer copied into each of its consumers, two independent
    fusions, and a run in which each reads an earlier one. A merge is legal if it
    makes no cycle and some kernel family accepts the stages. The one with the
    greatest estimated saving is made first, and its result may merge again.
    Independent fusions, whose launches overlap in part anyway, merge last.

    A fusion that has a schedule is left alone. The preferences of `schedule`
    (see `atlas-tile`) come before the estimates: a merge is made if it lets a
    stage have such a schedule, and refused if it takes one away. `remarks` says
    why each pair of neighbours stays apart.
  }];
  let options = [Atlas_TargetOption,
                 Option<"schedule", "schedule", "std::string", "",
                        "Schedules to prefer">,
                 Option<"remarks", "remarks", "bool", "false",
                        "Say why neighbours weren't merged">];
}

def CopyTiedOperandsPass : Atlas_Pass<"copy-tied-operands"> {
  let summary = "Copy the tied operands that can't give up their buffers";
  let description = [{
    An operand is copied if it is an argument, a constant or an output, if another
    result is tied to it, or if it would be overwritten while it is still needed.
    A state that grows in place is the one argument that needs no copy.
  }];
}

def TilePass : Atlas_Pass<"tile"> {
  let summary = "Give each fusion a schedule";
  let description = [{
    A fusion gets the schedule with the least estimated time, over all kernel
    families. One that has a schedule keeps it, provided
    that it is a candidate. `schedule` lists preferences, such as
    `wgmma:tile_n=128,split_k=2;loop`; a fusion gets its best candidate among
    those that match one. Failing that, it gets the one that the `tuning` file has
    for it.
  }];
  let options = [Atlas_TargetOption,
                 Option<"schedule", "schedule", "std::string", "",
                        "Schedules to prefer">,
                 Option<"tuning", "tuning", "std::string", "",
                        "A tuning file">];
}

def PlanPass : Atlas_Pass<"plan"> {
  let summary = "Place tensors in the workspace, and order the launches";
  let description = [{
    The function gets `atlas.workspace`, its size in bytes;
    `atlas.workspace_bound`, the peak of live, aligned bytes over the launch
    order; and `atlas.state`. Dynamic tensors get room for their largest size.
    Tied results share their operands' buffers, and a launch that overwrites a
    tensor waits for its other readers.
  }];
}

def VerifyPlanPass : Atlas_Pass<"verify-plan"> {
  let summary = "Check that no order of the launches can corrupt a tensor";
}

def OutlineSegmentsPass : Atlas_Pass<"outline-segments"> {
  let summary = "Cut a function with control flow into straight-line functions";
  let description = [{
    Each run of ops between two control ops becomes an `atlas.segment`, on whose
    function the other passes run as they do on a whole model. Views and what is
    computed from constants are copied into each segment that needs them. A
    function without control flow is left as it is.
  }];
}

def PlanSegmentsPass : Atlas_Pass<"plan-segments"> {
  let summary = "Place the tensors that pass between segments";
  let description = [{
    Segments run one after another, so their own workspaces share the start of
    the function's. The tensors between them come after that. A segment writes
    straight to the output, the branch's result or the loop's variable that its
    result becomes.
  }];
}

#endif // ATLAS_PASSES_TD
