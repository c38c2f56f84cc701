add_library(weft_test_cluster STATIC cluster.cpp)
target_link_libraries(weft_test_cluster PUBLIC weft_test_program)

# Each case has hosts of its own, so the locks only limit the load.
weft_add_test(launch_test launch_test.cpp mpi_family_test.cpp USES weft_test_cluster)
weft_add_test(cluster_test batch_test.cpp hosts_test.cpp USES weft_test_cluster LABELS cluster LOCK cluster TIMEOUT 600)
weft_add_test(link_test link_test.cpp USES weft_test_cluster LABELS cluster LOCK cluster)
weft_add_test(pbs_test pbs_test.cpp USES weft_test_cluster LABELS cluster LOCK pbs)
# The time is for tests/soak.sh. Each wait has a limit of its own.
weft_add_test(recovery_test recovery_test.cpp USES weft_test_cluster weft_health LABELS cluster LOCK cluster TIMEOUT 1800)
target_compile_definitions(recovery_test PRIVATE WEFT_FAULTY_PROGRAM="$<TARGET_FILE:faulty_weft>")
add_dependencies(recovery_test faulty_weft)
weft_add_test(nfs_test nfs_test.cpp USES weft_test_cluster weft_test_saved_files LABELS cluster LOCK nfs TIMEOUT 1100)
if(WEFT_CUDA_MODE STREQUAL "EMULATED")
  weft_add_test(cluster_gpu_test gpu_test.cpp USES weft_test_cluster LABELS cluster emulated LOCK cluster TIMEOUT 600)
endif()
weft_add_test(guide_test guide_test.cpp USES weft_test_cluster PkgConfig::archive LABELS cluster LOCK cluster)
