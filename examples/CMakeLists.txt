# Builds two of the examples against an installed lipv:
#   cmake -S examples -B build/examples -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build/examples
cmake_minimum_required(VERSION 3.13)
project(lipv_examples C CXX)
find_package(lipv 0.2 REQUIRED)

add_executable(sampler sampler.cpp)
target_link_libraries(sampler lipv::lipv)

add_executable(variance variance.c)
target_link_libraries(variance lipv::lipv_static)
