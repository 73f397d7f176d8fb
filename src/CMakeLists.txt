# Shared, so that the Python extension and loadable back ends see one cache and one registry.
add_library(rowkit SHARED
  core/async_ops.cpp
  core/backend.cpp
  core/device.cpp
  core/layout.cpp
  core/memory.cpp
  core/modules.cpp
  core/parallel.cpp
  core/sweep.cpp
  core/tensor.cpp
  backends/cpu/backend.cpp
  backends/cpu/block_copy.cpp
  backends/cpu/block_terms.cpp
  backends/cpu/blocks.cpp
  backends/cpu/copy_plan.cpp
  backends/cpu/distinct.cpp
  backends/cpu/gather.cpp
  backends/cpu/group.cpp
  backends/cpu/id_ranges.cpp
  backends/cpu/map.cpp
  backends/cpu/panel.cpp
  backends/cpu/pool.cpp
  backends/cpu/pool_dots.cpp
  backends/cpu/reduce.cpp
  backends/cpu/row_grads.cpp
  backends/cpu/row_sums.cpp
  backends/cpu/row_totals.cpp
  backends/cpu/stage.cpp
  backends/cpu/sum_by_sorting.cpp
  backends/cpu/sum_by_tally.cpp
  backends/cpu/table_rows.cpp
  backends/cpu/term_list.cpp
  backends/cpu/update.cpp
  backends/cpu/simd/binary.cpp
  backends/cpu/simd/keys.cpp
  backends/cpu/simd/move.cpp
  backends/cpu/simd/pool.cpp
  backends/cpu/simd/rearrange.cpp
  backends/cpu/simd/sum.cpp
  backends/cpu/simd/sum_terms.cpp
  backends/cpu/simd/targets.cpp
  backends/cpu/simd/update.cpp
  ops/bags.cpp
  ops/binary.cpp
  ops/call.cpp
  ops/epmap.cpp
  ops/exchange.cpp
  ops/key_index.cpp
  ops/lookup.cpp
  ops/named_ops.cpp
  ops/node.cpp
  ops/optim.cpp
  ops/partial_bags.cpp
  ops/pooled.cpp
  ops/ragged.cpp
  ops/registry.cpp
  ops/remote_table.cpp
  ops/routing.cpp
  ops/rows.cpp
  ops/served_rows.cpp
  ops/sparse_rows.cpp
  ops/sum.cpp
  ops/table_grad.cpp
  ops/tile.cpp)
add_library(rowkit::rowkit ALIAS rowkit)

target_compile_features(rowkit PUBLIC cxx_std_20)
target_include_directories(rowkit
  PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
  PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_link_libraries(rowkit PRIVATE
  hwy::hwy pthreadpool Threads::Threads ${CMAKE_DL_LIBS} $<BUILD_INTERFACE:rowkit_warnings>)

# A fused multiply-add in one loop and not in another would give different bits for the same values.
target_compile_options(rowkit PRIVATE -ffp-contract=off -fno-semantic-interposition)
target_link_options(rowkit PRIVATE -Wl,-Bsymbolic-functions)
set_target_properties(rowkit PROPERTIES VISIBILITY_INLINES_HIDDEN ON)

# The kernels need vectors of a fixed size, and gain nothing from the targets between these.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  target_compile_definitions(rowkit PRIVATE
    HWY_WANT_SSSE3 "HWY_DISABLED_TARGETS=~(HWY_AVX3|HWY_AVX2|HWY_SSSE3)")
  # Prefetches for writing, which every such processor either has or ignores.
  target_compile_options(rowkit PRIVATE -mprfchw)
else()
  target_compile_definitions(rowkit PRIVATE HWY_COMPILE_ONLY_STATIC)
endif()

add_subdirectory(backends/cuda)
add_subdirectory(remote)

# Tracking the scope of each inlined lambda's captures makes these two very slow to compile.
if(ROWKIT_SANITIZE MATCHES address)
  set_source_files_properties(backends/cpu/simd/pool.cpp backends/cpu/simd/sum_terms.cpp
    PROPERTIES COMPILE_OPTIONS -fno-sanitize-address-use-after-scope)
endif()
