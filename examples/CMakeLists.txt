find_package(CURL REQUIRED)
find_package(indicators CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_package(PkgConfig REQUIRED)
pkg_check_modules(vips REQUIRED IMPORTED_TARGET GLOBAL vips-cpp>=8.13)
pkg_check_modules(sound REQUIRED IMPORTED_TARGET GLOBAL sndfile soxr)
pkg_check_modules(espeak REQUIRED IMPORTED_TARGET espeak-ng)
pkg_check_modules(ffmpeg REQUIRED IMPORTED_TARGET GLOBAL libavcodec libavformat libavutil libswscale)

# Their own code is not hot, and compiles in half the time like this.
add_compile_options(-O1)

troupe_sources(sources common)
add_library(troupe_examples_common STATIC ${sources})
troupe_target(troupe_examples_common)
target_link_libraries(troupe_examples_common
  PUBLIC troupe::text fmt::fmt nlohmann_json::nlohmann_json
  PRIVATE CURL::libcurl indicators::indicators)

# What the voice assistant and the tests use too.
troupe_sources(sources speech_pipeline EXCEPT main)
add_library(speech_parts STATIC ${sources})
troupe_target(speech_parts)
target_link_libraries(speech_parts PUBLIC troupe_examples_common PkgConfig::sound PRIVATE PkgConfig::zip)

add_library(video_parts STATIC video_pipeline/video_reader.cpp video_pipeline/video_writer.cpp)
troupe_target(video_parts)
target_link_libraries(video_parts PUBLIC troupe fmt::fmt PkgConfig::ffmpeg PkgConfig::vips)

foreach(example IN ITEMS distributed_pipeline embedding_server image_pipeline semantic_search
    speech_pipeline text_generation train_character_lstm train_embeddings train_fashion_mnist
    video_pipeline voice_assistant)
  troupe_sources(sources ${example} EXCEPT "speech_pipeline/[^m]|video_pipeline/video_")
  add_executable(${example} ${sources})
  troupe_target(${example})
  target_link_libraries(${example} PRIVATE troupe_examples_common troupe_cli11)
  add_dependencies(${example} troupe_onnx)
endforeach()
target_link_libraries(image_pipeline PRIVATE PkgConfig::vips)
target_link_libraries(speech_pipeline PRIVATE speech_parts)
target_link_libraries(voice_assistant PRIVATE speech_parts PkgConfig::espeak)
target_link_libraries(train_fashion_mnist PRIVATE ZLIB::ZLIB)
target_link_libraries(video_pipeline PRIVATE video_parts)

add_executable(caf_actors caf_actors/main.cpp)
troupe_target(caf_actors)
target_link_libraries(caf_actors PRIVATE troupe::caf)

add_executable(c_api c_api/main.c)
troupe_target(c_api)
target_link_libraries(c_api PRIVATE troupe::troupe)
add_dependencies(c_api troupe_onnx)

# A plugin needs one header, and links to nothing.
add_library(scale MODULE plugin/scale.c)
troupe_target(scale)
