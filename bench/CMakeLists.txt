add_executable(responsiveness responsiveness.cpp)
troupe_target(responsiveness)
target_link_libraries(responsiveness PRIVATE Troupe::troupe fmt::fmt)
