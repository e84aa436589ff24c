"""Tests sources.py on a made-up project, with a stand-in for clang-tidy that finds the word BAD."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

SCRIPT = Path(__file__).resolve().with_name("sources.py")
STAND_IN = '#!/bin/sh\n[ "$1" = --version ] && echo 1 || ! grep -r BAD ../lib\n'
PROJECT = {
    "lib/a.hpp": "#pragma once\n#include <cstddef>\nstd::size_t a();\n",
    "lib/a.cpp": '#include "lib/a.hpp"\nstd::size_t a() { return 1; }\n',
    "lib/b.cpp": '#include <cstddef>\n#include "lib/c.hpp"\nstd::size_t b() { return c; }\n',
    "lib/c.hpp": "#pragma once\nconstexpr int c = 2;\n",
    "bin/clang-tidy": STAND_IN,
    ".clang-tidy": "Checks: a\n",
}


class Sources(unittest.TestCase):
    def setUp(self) -> None:
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.root = Path(folder.name).resolve()
        for name, text in PROJECT.items():
            self.write(name, text)
        (self.root / "bin/clang-tidy").chmod(0o755)
        self.configure("-Wall")

    def write(self, name: str, text: str) -> Path:
        file = self.root / name
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text)
        return file

    def configure(self, flag: str) -> None:
        lines = (f'#include "{self.root}/lib/{name}.cpp"\n' for name in "ab")
        batch = self.write("build/Unity/batch.cxx", "".join(lines))
        entry = {"file": str(batch), "command": f"g++ -I{self.root} {flag} -o batch.o -c {batch}"}
        self.write("build/compile_commands.json", json.dumps([entry]))

    def expect(self, arguments: str, passed: int = 0, unchanged: int = 0, failed: int = 0) -> str:
        environment = os.environ | {
            "PATH": f"{self.root}/bin:{os.environ['PATH']}",
            "CCACHE_DIR": str(self.root / "cache"),
            # Or else it would not trust files that were written this very second.
            "CCACHE_SLOPPINESS": "include_file_ctime,include_file_mtime",
        }
        command = [sys.executable, str(SCRIPT), *arguments.split()]
        ended = subprocess.run(
            command, cwd=self.root, env=environment, capture_output=True, text=True
        )
        summary = f": {passed} passed, {unchanged} unchanged, {failed} failed"
        self.assertIn(summary, ended.stdout + ended.stderr)
        self.assertEqual(ended.returncode, 1 if failed else 0)
        return ended.stdout

    def test_every_file_that_leans_on_its_batch_is_reported_each_time(self) -> None:
        self.write("lib/b.cpp", '#include <climits>\n#include "lib/c.hpp"\nint b = a();\n')
        self.write("lib/c.hpp", "#pragma once\nconstexpr int c = INT_MAX;\n")
        for _ in range(2):
            report = self.expect("alone", failed=2)
            self.assertIn("FAILED: lib/b.cpp", report)
            self.assertIn("FAILED: lib/c.hpp", report)

    def test_only_files_that_a_change_reaches_are_compiled_again(self) -> None:
        self.expect("alone", passed=2)
        self.expect("alone", unchanged=2)
        self.write("lib/b.cpp", PROJECT["lib/b.cpp"] + "int d;\n")
        self.expect("alone", passed=1, unchanged=1)
        self.write("lib/c.hpp", PROJECT["lib/c.hpp"] + "// A comment.\n")
        self.expect("alone", passed=2)

    def test_paths_limit_the_check(self) -> None:
        self.write("lib/a.hpp", "#pragma once\nstd::size_t a();\n")
        self.expect("alone lib/c.hpp", passed=1)
        self.expect("alone lib/a.hpp", failed=1)
        self.expect("tidy bin")

    def test_tidy_runs_again_after_any_change_that_could_alter_its_findings(self) -> None:
        self.expect("tidy", passed=1)
        for name, addition in (
            ("lib/c.hpp", "// NOLINT\n"),
            ("lib/c.hpp", "#define UNUSED 1\n"),
            (".clang-tidy", "WarningsAsErrors: a\n"),
        ):
            self.expect("tidy", unchanged=1)
            self.write(name, (self.root / name).read_text() + addition)
            self.expect("tidy", passed=1)
        self.write("lib/.clang-tidy", "Checks: b\n")
        self.expect("tidy", passed=1)
        self.write("bin/clang-tidy", STAND_IN.replace("echo 1", "echo 2"))
        self.expect("tidy", passed=1)
        self.configure("-DOTHER")
        self.expect("tidy", passed=1)

    def test_a_finding_is_never_remembered_as_a_pass(self) -> None:
        self.expect("tidy", passed=1)
        self.write("lib/c.hpp", PROJECT["lib/c.hpp"] + "// BAD\n")
        for _ in range(2):
            self.assertIn("c.hpp:// BAD", self.expect("tidy", failed=1))


if __name__ == "__main__":
    unittest.main()
