cmake_minimum_required(VERSION 3.22)
project(Application CXX)

find_package(Troupe REQUIRED)
add_executable(application main.cpp)
target_link_libraries(application PRIVATE Troupe::troupe)
