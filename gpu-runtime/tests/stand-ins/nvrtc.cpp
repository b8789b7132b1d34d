// libnvrtc, whose "CUBIN" is a shared library that g++ makes of the same source.

#include <unistd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <sstream>

#include "gpu.h"

namespace {

struct Program {
  std::string source, log, image;
};

constexpr int COMPILATION_FAILED = 6;

std::string contents(const std::string& path) { return (std::stringstream() << std::ifstream(path).rdbuf()).str(); }

// The definitions through which the driver finds each kernel.
std::string signatures(const std::string& source) {
  std::string text = "extern \"C\" {\nchar* shared_memory_range[] = {__start_shared_memory, __stop_shared_memory};\n";
  const std::string marker = "__launch_bounds__(";
  for (size_t at = 0; (at = source.find(marker, at)) != std::string::npos;) {
    const size_t limit = at + marker.size(), name = source.find(' ', limit) + 1, open = source.find('(', name);
    at = source.find("{\n", open);
    std::string kinds;
    for (size_t next = open; next < at; next++) {
      if (source[next] == ' ' && strchr("pn", source[next + 1])) kinds += source[next + 1] == 'p' ? '*' : 'n';
    }
    const std::string kernel = source.substr(name, open - name);
    text += "Signature signature_of_" + kernel + " = {(void (*)())" + kernel + ", " + std::to_string(atoi(&source[limit])) + ", \"" + kinds + "\"};\n";
  }
  return text + "}\n";
}

}  // namespace

extern "C" {

const char* nvrtcGetErrorString(int) { return "the stand-in compiler refused"; }
int nvrtcVersion(int* major, int* minor) { return *major = 13, *minor = 0; }
int nvrtcDestroyProgram(Program** program) { return delete *program, 0; }
int nvrtcGetProgramLogSize(Program* program, size_t* size) { return *size = program->log.size() + 1, 0; }
int nvrtcGetProgramLog(Program* program, char* log) { return strcpy(log, program->log.c_str()), 0; }
int nvrtcGetCUBINSize(Program* program, size_t* size) { return *size = program->image.size(), 0; }
int nvrtcGetCUBIN(Program* program, char* image) { return program->image.copy(image, std::string::npos), 0; }

int nvrtcCreateProgram(Program** program, const char* source, const char*, int, const char* const*, const char* const*) {
  return *program = new Program{source, "", ""}, 0;
}

int nvrtcCompileProgram(Program* program, int, const char* const*) {
  std::string folder = std::filesystem::temp_directory_path() / "stand-in-XXXXXX";
  require(mkdtemp(folder.data()), "a folder for compiling could not be made");
  note("compile");
  std::ofstream(folder + "/kernels.cpp") << program->source << signatures(program->source);
  // A GPU faults on an unaligned access. These traps stand for that, and for arithmetic that C leaves undefined.
  const std::string command = "cd '" + folder + "' && g++ -std=c++17 -O0 -w -pipe -fPIC -shared -fno-exceptions -nostdlib"
                              " -fsanitize=alignment,bounds,shift-exponent,integer-divide-by-zero -fsanitize-undefined-trap-on-error"
                              " -include '" OUT_FOLDER "/kernel.h' kernels.cpp '" OUT_FOLDER "/libstand-ins.so' -lgcc -o kernels.so 2>log";
  const bool failed = system(command.c_str());
  const std::string library = contents(folder + "/kernels.so");
  const uint64_t size = library.size();
  program->log = contents(folder + "/log");
  program->image = std::string((const char*)&size, 8) + library;
  std::filesystem::remove_all(folder);
  return failed ? COMPILATION_FAILED : 0;
}

}  // extern "C"
